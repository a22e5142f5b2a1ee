#include "backends/cuda/nvidia/dnn_graph.hpp"

#include "backends/cuda/operands.hpp"

namespace fractile::cuda {
namespace {

enum TensorId : int64_t { kFirst, kSecond, kThird, kResidual, kResult, kFirstVirtual };

cudnnDataType_t dnn_dtype(DType dtype) {
  return dtype == DType::kFloat32 ? CUDNN_DATA_FLOAT : dtype == DType::kFloat16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

Descriptor unfinished_tensor(const Array& array, int64_t id) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, dnn_dtype(array.dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, array.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, array.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{kVectorBytes});
}

Descriptor add_tensor(DnnGraph& graph, const Array& array, int64_t id) {
  graph.tensors.push_back(id);
  return unfinished_tensor(array, id).finalize();
}

// [1, channels, 1...], in the layout of y.
Array bias_array(const Array& y) {
  const int64_t channels = y.shape[1];
  Array bias{y.dtype, Shape::filled(y.shape.size(), 1),
             Shape::filled(y.shape.size(), y.strides[1] == 1 ? channels : 1)};
  bias.shape[1] = bias.strides[0] = channels;
  bias.strides[1] = 1;
  return bias;
}

Descriptor addition(const Descriptor& x, const Descriptor& addend, const Descriptor& y) {
  const Descriptor function = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                  .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_ADD)
                                  .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                  .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, addend)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y)
      .finalize();
}

Descriptor window_of(const DnnConvolution& call) {
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, static_cast<int64_t>(call.strides.size()))
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, call.pads_begin)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, call.pads_end)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, call.dilations)
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, call.strides)
      .finalize();
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  cudnnBackendDescriptor_t created = nullptr;
  check(cudnnBackendCreateDescriptor(type, &created), "create a descriptor");
  state_->handle.reset(created);
}

Descriptor& Descriptor::set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t count,
                                  const void* values) {
  if (cudnnBackendSetAttribute(handle(), name, type, static_cast<int64_t>(count), values) != CUDNN_STATUS_SUCCESS)
    throw Refusal();
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Shape& values) {
  return set_array(name, CUDNN_TYPE_INT64, values.size(), values.data());
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, std::span<const Descriptor> others) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const Descriptor& other : others) handles.push_back(state_->parts.emplace_back(other).handle());
  return set_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.size(), handles.data());
}

Descriptor& Descriptor::finalize() {
  if (cudnnBackendFinalize(handle()) != CUDNN_STATUS_SUCCESS) throw Refusal();
  return *this;
}

int64_t Descriptor::get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t room,
                        void* values) const {
  int64_t count = 0;
  if (cudnnBackendGetAttribute(handle(), name, type, static_cast<int64_t>(room), &count, values) !=
      CUDNN_STATUS_SUCCESS)
    throw Refusal();
  return count;
}

// The order of the epilogue is the one that cuDNN's precompiled kernels have.
DnnGraph dnn_graph(const DnnConvolution& call) {
  DnnGraph graph{.is_single = call.x.dtype == DType::kFloat32};
  const auto [has_bias, has_residual, activation] = call.epilogue;
  FRACTILE_ASSERT(activation == kernels::Activation::Kind::kNone);
  int steps_left = int{has_bias} + int{has_residual};
  const auto next_result = [&] {
    if (steps_left == 0) return add_tensor(graph, call.y, kResult);
    return unfinished_tensor({DType::kFloat32, call.y.shape, call.y.strides}, kFirstVirtual + --steps_left)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true)
        .finalize();
  };
  Descriptor result = next_result();
  graph.operations.push_back(Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                                 .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, add_tensor(graph, call.x, kFirst))
                                 .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, add_tensor(graph, call.w, kSecond))
                                 .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result)
                                 .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window_of(call))
                                 .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
                                 .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
                                 .finalize());
  const auto add = [&](const Array& addend, int64_t id) {
    const Descriptor sum = next_result();
    graph.operations.push_back(addition(result, add_tensor(graph, addend, id), sum));
    result = sum;
  };
  if (has_residual) add(call.y, kResidual);
  if (has_bias) add(bias_array(call.y), kThird);
  return graph;
}

DnnGraph dnn_graph(const DnnAttention& call) {
  DnnGraph graph{.tensors = {DnnGraph::kScale}, .may_compile = true, .scale = call.scale};
  const Descriptor scale = unfinished_tensor(dense_array(DType::kFloat32, {1, 1, 1, 1}), DnnGraph::kScale)
                               .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
                               .finalize();
  graph.operations.push_back(Descriptor(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
                                 .set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, add_tensor(graph, call.query, kFirst))
                                 .set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, add_tensor(graph, call.key, kSecond))
                                 .set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, add_tensor(graph, call.value, kThird))
                                 .set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, add_tensor(graph, call.y, kResult))
                                 .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, scale)
                                 .finalize());
  return graph;
}

}  // namespace fractile::cuda
