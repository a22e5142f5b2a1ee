#pragma once

#include <map>
#include <mutex>

#include "backends/cuda/nvidia/dnn_graph.hpp"

namespace fractile::cuda {

// Picks cuDNN's kernels by its heuristics, without timing any. Equal layers share a plan while one of them lives.
class DnnPlanner {
 public:
  // Null if cuDNN has no kernel for it.
  std::shared_ptr<const LibraryCall> plan(const DnnConvolution& convolution);
  std::shared_ptr<const LibraryCall> plan(const DnnAttention& attention);

 private:
  std::shared_ptr<const LibraryCall> plan(const std::string& key, FunctionRef<DnnGraph()> describe);

  std::mutex mutex_;
  DnnHandle handle_ = create_dnn_handle();
  std::map<std::string, std::weak_ptr<const LibraryCall>> plans_;
};

}  // namespace fractile::cuda
