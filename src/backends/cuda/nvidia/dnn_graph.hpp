#pragma once

#include <optional>

#include "backends/cuda/nvidia/runtime.hpp"

// Operations in the terms of cuDNN's graph interface.
namespace fractile::cuda {

// One of its descriptors. It keeps alive those that it refers to. Copies share it.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value) {
    return set_array(name, type, 1, &value);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Shape& values);
  Descriptor& set(cudnnBackendAttributeName_t name, std::span<const Descriptor> others);
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& other) { return set(name, {&other, 1}); }
  Descriptor& set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t count,
                        const void* values);
  // Throws if cuDNN does not support what it describes.
  Descriptor& finalize();
  // Returns how many values there are.
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t room, void* values) const;

  cudnnBackendDescriptor_t handle() const { return state_->handle.get(); }

 private:
  struct State {
    std::vector<Descriptor> parts;
    Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle;
  };
  std::shared_ptr<State> state_;
};

// A tensor's identifier is its position in LibraryCall::Tensors.
struct DnnGraph {
  std::vector<Descriptor> operations;
  std::vector<int64_t> tensors;  // Those that it uses.
  bool is_single = false;        // Whether its operands are float32.
  bool may_compile = false;      // Whether kernels that take half a second to compile are worth it.
  std::optional<float> scale;    // Passed by value, as tensor kScale.

  static constexpr int64_t kScale = std::tuple_size_v<LibraryCall::Tensors>;
};

DnnGraph dnn_graph(const DnnConvolution& convolution);
DnnGraph dnn_graph(const DnnAttention& attention);

}  // namespace fractile::cuda
