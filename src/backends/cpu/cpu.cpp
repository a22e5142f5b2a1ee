#include "backends/cpu/cpu.hpp"

#include "backends/cpu/denormals.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/length_ranges.hpp"
#include "backends/cpu/precisions.hpp"
#include "backends/reference/reference.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace fractile {
namespace {

class SimdProvider final : public Provider {
 public:
  std::string_view name() const override { return "simd"; }

  void offer(const Node& node, Offers& offers) const override {
    const size_t first = offers.signatures.size();
#define FRACTILE_FAMILY(name) cpu::offer_##name(node, offers);
#include "backends/cpu/families.inc"
#undef FRACTILE_FAMILY
    cpu::let_small_kernels_serve_ranges(node, std::span(offers.signatures).subspan(first));
    cpu::let_products_flush_denormals(node, std::span(offers.signatures).subspan(first));
  }
};

class PlainProducts final : public Provider {
 public:
  std::string_view name() const override { return "simd"; }

  void offer(const Node& node, Offers& offers) const override {
    cpu::offer_conv(node, offers);
    cpu::offer_matmul(node, offers);
    if (node.input(0) != nullptr && is_integer(node.input(0)->dtype())) cpu::offer_integer_products(node, offers);
    std::erase_if(offers.signatures, [](const Signature& offer) {
      return offer.name.starts_with("conv.winograd") || offer.name.ends_with(".paired");
    });
  }
};

}  // namespace

Target cpu_target() {
  Target target = generic_target();
  target.name = "cpu";
  target.tuned_precisions = cpu::fastest_precisions();
  target.providers.insert(target.providers.begin(), simd_provider());
  target.add_pass_after("attention", {"quantized_products", on_any_target<dequantize_integer_products>});
  target.add_pass_after("conv_prologues", {"code_movement", move_codes});
  target.add_pass_after("code_movement", {"code_tables", on_any_target<tabulate_codes>});
  target.add_pass_after("code_tables", {"code_arithmetic", fuse_code_arithmetic});
  target.passes.push_back({"conv_chains", fuse_conv_chains});
  target.passes.push_back({"roundings", on_any_target<mark_roundings>});
  return target;
}

std::shared_ptr<const Provider> simd_provider() { return std::make_shared<SimdProvider>(); }

std::shared_ptr<const Provider> plain_products_provider() { return std::make_shared<PlainProducts>(); }

}  // namespace fractile
