#include "backends/reference/reference.hpp"

#include "passes/rewrite.hpp"

namespace fractile {
namespace {

class GenericProvider final : public Provider {
 public:
  std::string_view name() const override { return "generic"; }

  void offer(const Node& node, Offers& offers) const override {
    const Traits::Kind kind = node.op().traits().kind;
    if (kind == Traits::Kind::kView) offers.add(view_signature(node));
    if (kind == Traits::Kind::kPlain) offers.add(reference_signature(node));
  }
};

}  // namespace

std::shared_ptr<const Provider> generic_provider() { return std::make_shared<GenericProvider>(); }

Target generic_target() {
  return {.name = "generic", .providers = {generic_provider()}, .passes = common_passes(), .emulates_half = true};
}

}  // namespace fractile
