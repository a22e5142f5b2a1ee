#include "providers/simd/simd.hpp"

#include "providers/simd/families.hpp"

namespace fractile {
namespace {

class SimdProvider final : public Provider {
 public:
  std::string_view name() const override { return "simd"; }

  void offer(const Node& node, Offers& offers) const override {
#define FRACTILE_FAMILY(name) simd::offer_##name(node, offers);
#include "providers/simd/families.inc"
#undef FRACTILE_FAMILY
  }
};

}  // namespace

std::shared_ptr<const Provider> simd_provider() { return std::make_shared<SimdProvider>(); }

}  // namespace fractile
