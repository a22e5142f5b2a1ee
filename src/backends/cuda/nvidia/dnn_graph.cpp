#include "backends/cuda/nvidia/dnn_graph.hpp"

#include "backends/cuda/operands.hpp"

namespace fractile::cuda {
namespace {

enum TensorId : int64_t { kFirst, kSecond, kThird, kFourth, kResult, kLogSums, kFirstVirtual = DnnGraph::kScale + 1 };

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

// Adds tensors and operations to a graph. Each operation writes `y` and gives it back.
class GraphWriter {
 public:
  explicit GraphWriter(DnnGraph& graph) : graph_(graph) {}

  Descriptor tensor(const Array& array, int64_t id) {
    graph_.tensors.push_back(id);
    Descriptor tensor = unfinished_tensor(array, id);
    if (id == DnnGraph::kScale) tensor.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true);
    return tensor.finalize();
  }

  // One that stays inside the kernel.
  Descriptor inner(const Array& array) {
    return unfinished_tensor(array, next_virtual_++)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true)
        .finalize();
  }

  // It takes one operand or two.
  Descriptor pointwise(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& operands, const Descriptor& y) {
    const Descriptor function = Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                                    .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                                    .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                    .finalize();
    Descriptor operation = Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                               .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
                               .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, operands[0]);
    if (operands.size() > 1) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, operands[1]);
    return add(operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
  }

  Descriptor reduction(cudnnReduceTensorOp_t fold, const Descriptor& x, const Descriptor& y) {
    const Descriptor function = Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                    .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, fold)
                                    .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                    .finalize();
    return add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, function)
                   .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x),
               CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y);
  }

  Descriptor product(const Descriptor& a, const Descriptor& b, const Descriptor& y) {
    const Descriptor function = Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                                    .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                    .finalize();
    return add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, function)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a)
                   .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b),
               CUDNN_ATTR_OPERATION_MATMUL_CDESC, y);
  }

  Descriptor convolution(const Descriptor& window, const Descriptor& x, const Descriptor& w, const Descriptor& y) {
    return add(Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F),
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y);
  }

  // cuDNN knows it as the gradient of a convolution's input.
  Descriptor transposed_convolution(const Descriptor& window, const Descriptor& x, const Descriptor& w,
                                    const Descriptor& y) {
    return add(Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, window)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, x)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, w)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
                   .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_TYPE_FLOAT, 0.0F),
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, y);
  }

 private:
  Descriptor add(Descriptor operation, cudnnBackendAttributeName_t result, const Descriptor& y) {
    graph_.operations.push_back(operation.set(result, y).finalize());
    return y;
  }

  DnnGraph& graph_;
  int64_t next_virtual_ = kFirstVirtual;
};

// [1, channels, 1...], in the layout of y.
Array bias_array(const Array& y) {
  const int64_t channels = y.shape[1];
  Array bias{y.dtype, Shape::filled(y.shape.size(), 1),
             Shape::filled(y.shape.size(), y.strides[1] == 1 ? channels : 1)};
  bias.shape[1] = bias.strides[0] = channels;
  bias.strides[1] = 1;
  return bias;
}

// With strides of zero where it repeats along the batch or the queries, which is the form that PyTorch gives cuDNN.
Array expanded_bias(const DnnAttention& call) {
  Array bias = *call.bias;
  for (size_t axis : {0, 2}) {
    if (bias.shape[axis] != call.query.shape[axis]) bias.strides[axis] = 0;
    bias.shape[axis] = call.query.shape[axis];
  }
  return bias;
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
  check(cudnnBackendSetAttribute(handle(), name, type, static_cast<int64_t>(count), values), "take a description");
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
  check(cudnnBackendFinalize(handle()), "prepare a kernel");
  return *this;
}

int64_t Descriptor::get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t room,
                        void* values) const {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(handle(), name, type, static_cast<int64_t>(room), &count, values),
        "describe a kernel");
  return count;
}

// The order of the epilogue is the one that cuDNN's precompiled kernels have. None of them widens its result. A last
// step that does nothing leads to the kernels that are compiled on demand, which do.
DnnGraph dnn_graph(const DnnConvolution& call) {
  const bool widens = call.x.dtype != call.y.dtype;
  DnnGraph graph{.is_single = call.x.dtype == DType::kFloat32, .may_compile = widens};
  GraphWriter add(graph);
  const auto [has_bias, has_residual, activation] = call.epilogue;
  FRACTILE_ASSERT(activation == kernels::Activation::Kind::kNone);
  int steps_left = int{has_bias} + int{has_residual} + int{widens};
  const auto next = [&] {
    return steps_left-- == 0 ? add.tensor(call.y, kResult) : add.inner({DType::kFloat32, call.y.shape, call.y.strides});
  };
  const Descriptor x = add.tensor(call.x, kFirst);
  const Descriptor w = add.tensor(call.w, kSecond);
  Descriptor y = call.is_transposed ? add.transposed_convolution(window_of(call), x, w, next())
                                    : add.convolution(window_of(call), x, w, next());
  if (has_residual) y = add.pointwise(CUDNN_POINTWISE_ADD, {y, add.tensor(call.y, kFourth)}, next());
  if (has_bias) y = add.pointwise(CUDNN_POINTWISE_ADD, {y, add.tensor(bias_array(call.y), kThird)}, next());
  if (widens) add.pointwise(CUDNN_POINTWISE_IDENTITY, {y}, next());
  return graph;
}

// cuDNN recognises these very steps, the logarithms included, and fuses them. Its one operation for attention takes no
// bias.
DnnGraph dnn_graph(const DnnAttention& call) {
  DnnGraph graph{.may_compile = true, .scale = call.scale};
  GraphWriter add(graph);
  const Shape& query = call.query.shape;
  const Array each_score = dense_array(DType::kFloat32, {query[0], query[1], query[2], call.key.shape[2]});
  const Array each_row = dense_array(DType::kFloat32, {query[0], query[1], query[2], 1});
  const Descriptor scale = add.tensor(dense_array(DType::kFloat32, {1, 1, 1, 1}), DnnGraph::kScale);
  Descriptor scores = add.product(add.tensor(call.query, kFirst), add.tensor(transposed(call.key, 2, 3), kSecond),
                                  add.inner(each_score));
  scores = add.pointwise(CUDNN_POINTWISE_MUL, {scores, scale}, add.inner(each_score));
  if (call.bias)
    scores =
        add.pointwise(CUDNN_POINTWISE_ADD, {scores, add.tensor(expanded_bias(call), kFourth)}, add.inner(each_score));
  const Descriptor largest = add.reduction(CUDNN_REDUCE_TENSOR_MAX, scores, add.inner(each_row));
  const Descriptor shifted = add.pointwise(CUDNN_POINTWISE_SUB, {scores, largest}, add.inner(each_score));
  const Descriptor powers = add.pointwise(CUDNN_POINTWISE_EXP, {shifted}, add.inner(each_score));
  const Descriptor sums = add.reduction(CUDNN_REDUCE_TENSOR_ADD, powers, add.inner(each_row));
  const Descriptor logarithms = add.pointwise(CUDNN_POINTWISE_LOG, {sums}, add.inner(each_row));
  add.pointwise(CUDNN_POINTWISE_ADD, {largest, logarithms}, add.tensor(each_row, kLogSums));
  const Descriptor weights =
      add.pointwise(CUDNN_POINTWISE_DIV, {powers, sums}, add.inner(dense_array(call.query.dtype, each_score.shape)));
  add.product(weights, add.tensor(call.value, kThird), add.tensor(call.y, kResult));
  return graph;
}

}  // namespace fractile::cuda
