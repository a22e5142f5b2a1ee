#pragma once

#include <mutex>
#include <variant>

#include "backends/cuda/nvidia/dnn_graph.hpp"

namespace fractile::cuda {

// The GPU that kernels are for: that of a handle, or else one that cuDNN is only told the properties of.
using DnnDevice = std::variant<cudnnHandle_t, Descriptor>;

// Calls `take` with each engine configuration that suits the graph, the best first by cuDNN's heuristics, until it
// returns without throwing. If it never does, this throws the first error.
void take_best_engine(DnnGraph& graph, const DnnDevice& device, FunctionRef<void(const Descriptor&)> take);

// Picks cuDNN's kernels without timing any. It keeps its latest answers, since some kernels have to be compiled.
class DnnPlanner {
 public:
  Planned plan(const DnnConvolution& convolution);
  Planned plan(const DnnAttention& attention);

 private:
  Planned plan(const std::string& key, FunctionRef<DnnGraph()> describe);

  std::mutex mutex_;
  DnnHandle handle_ = create_dnn_handle();
  std::vector<std::pair<std::string, Planned>> answers_;  // The latest first.
};

}  // namespace fractile::cuda
