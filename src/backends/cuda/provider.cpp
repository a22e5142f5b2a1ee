#include "backends/cuda/offering.hpp"

namespace fractile::cuda {
namespace {

class CudaProvider final : public Provider {
 public:
  explicit CudaProvider(Gpu& gpu) : gpu_(gpu) {}

  std::string_view name() const override { return "cuda"; }

  // There are no int8 kernels. A recipe that names a node for one is refused later.
  void prepare(Graph& graph) const override {
    for (Node& node : graph.nodes()) {
      if (node.precision == Precision::kInt8) node.precision = Precision::kFloat32;
      for (const std::unique_ptr<Graph>& subgraph : node.subgraphs) prepare(*subgraph);
    }
  }

  void offer(const Node& node, Offers& offers) const override {
    for (auto family : {offer_chain, offer_movement, offer_lines, offer_windows, offer_product, offer_attention})
      family({gpu_, node, offers});
  }

 private:
  Gpu& gpu_;
};

}  // namespace

Target target_on(std::shared_ptr<Gpu> gpu) { return {"cuda", {std::make_shared<CudaProvider>(*gpu)}, gpu}; }

}  // namespace fractile::cuda
