#include <algorithm>

#include "backends/cpu/cpu.hpp"
#include "backends/cuda/offering.hpp"

namespace fractile::cuda {
namespace {

bool borders_another_precision(const Node& node) {
  const auto differs = [&](const Node* other) { return other != nullptr && other->precision != node.precision; };
  const auto comes_from_one = [&](const Value* input) { return input != nullptr && differs(input->producer()); };
  const auto goes_to_one = [&](const Value* output) {
    return std::ranges::any_of(output->uses(), differs, &Use::node);
  };
  return std::ranges::any_of(node.inputs(), comes_from_one) || std::ranges::any_of(node.outputs(), goes_to_one);
}

class CudaProvider final : public Provider {
 public:
  explicit CudaProvider(Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "cuda"; }

  void prepare(Graph& graph) const override {
    for (Node& node : graph.nodes()) {
      // There are no integer kernels. A recipe that names a node for one is refused later.
      if (rounds_to_bytes(node.precision) || node.precision == Precision::kInt16) node.precision = Precision::kFloat32;
      // Float16 nodes are fused for speed, but never with a node that a recipe keeps in another precision.
      node.rounds_results = node.precision == Precision::kFloat16 && borders_another_precision(node);
      for (const std::unique_ptr<Graph>& subgraph : node.subgraphs) prepare(*subgraph);
    }
  }

  void offer(const Node& node, Offers& offers) const override {
    for (auto family :
         {offer_chain, offer_movement, offer_resampling, offer_lines, offer_windows, offer_product, offer_attention})
      family({gpu_, node, offers});
  }

 private:
  Gpu& gpu_;
};

}  // namespace

// The CPU runs what the GPU cannot, so the target has the CPU's providers and passes too.
Target target_on(std::shared_ptr<Gpu> gpu) {
  Target cpu = cpu_target();
  cpu.providers.insert(cpu.providers.begin(), std::make_shared<CudaProvider>(*gpu));
  return {gpu->name(), cpu.providers, cpu.passes, gpu};
}

}  // namespace fractile::cuda
