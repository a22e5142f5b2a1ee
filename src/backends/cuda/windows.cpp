// Convolution, plain or transposed, and pooling.
#include <algorithm>

#include "backends/cuda/offering.hpp"
#include "backends/cuda/staged_call.hpp"
#include "ops/fused/fused.hpp"
#include "ops/nn/pool.hpp"

namespace fractile::cuda {
namespace {

using enum FusedConv::Input;
using ActivationKind = kernels::Activation::Kind;

constexpr size_t kMostSpatialAxes = 3;

// `w_strides` has an entry for each of the image's axes.
SlidingWindow sliding_window(const WindowGeometry& geometry, const BindArguments& arguments, const Shape& w_strides) {
  const Array x = array_of(arguments.inputs[0]);
  const Operand& y = arguments.outputs[0];
  SlidingWindow window{{}, y.shape[1], !y.layout.is_plain(), x.strides[0], x.strides[1]};
  for (size_t k = 0; k < geometry.rank(); ++k) {
    window.axes[kMostSpatialAxes - geometry.rank() + k] = {
        x.shape[k + 2],         y.shape[k + 2],       geometry.kernel[k], geometry.strides[k], geometry.dilations[k],
        geometry.pads_begin[k], geometry.pads_end[k], x.strides[k + 2],   w_strides[k + 2]};
  }
  return window;
}

Task bind_pool(Gpu& gpu, const Pool& op, const BindArguments& arguments) {
  const Operand& x = arguments.inputs[0];
  const Operand& y = arguments.outputs[0];
  const bool is_wide = !y.layout.is_plain() && y.shape[1] % kLanes == 0 && array_of(x).is_aligned;
  const PoolJob job{{y.shape.product(), is_wide},
                    sliding_window(op.geometry(x.shape), arguments, Shape::filled(x.shape.size(), 0)),
                    op.kind == PoolKind::kMax,
                    op.count_include_pad,
                    {x.dtype},
                    {y.dtype}};
  return task_of(gpu, job);
}

// cuDNN derives the output's extent from the padding, which cannot be negative. Of those that give the same extent, it
// has most kernels for the one that is symmetric.
int64_t dnn_pad_end(const WindowGeometry& geometry, size_t axis) {
  const int64_t reach = (geometry.kernel[axis] - 1) * geometry.dilations[axis] + 1;
  const int64_t least = geometry.start(axis, geometry.output[axis] - 1) + reach - geometry.input[axis];
  const int64_t begin = geometry.pads_begin[axis];
  return begin >= least && begin < least + geometry.strides[axis] ? begin : std::max<int64_t>(least, 0);
}

// cuDNN has no convolution over one axis, so such an image gets a height of 1.
DnnConvolution dnn_convolution(const WindowGeometry& geometry, const Array& x, const Array& w, const Array& y) {
  DnnConvolution call{x, w, y, geometry.strides, geometry.dilations, geometry.pads_begin};
  for (size_t axis = 0; axis < geometry.rank(); ++axis) call.pads_end.push_back(dnn_pad_end(geometry, axis));
  if (geometry.rank() > 1) return call;
  for (Array* array : {&call.x, &call.w, &call.y}) {
    array->strides.insert(2, array->strides[2] * array->shape[2]);
    array->shape.insert(2, 1);
  }
  for (Shape* ones : {&call.strides, &call.dilations}) ones->insert(0, 1);
  for (Shape* zeros : {&call.pads_begin, &call.pads_end}) zeros->insert(0, 0);
  return call;
}

// In one call of cuDNN if it can, else in a call and a pass for the epilogue, else directly.
class Convolution {
 public:
  Convolution(Gpu& gpu, const FusedConv& op, DType factor_dtype, const BindArguments& arguments)
      : gpu_(gpu),
        is_transposed_(std::holds_alternative<ConvTranspose>(op.convolution)),
        addends_{arguments.has(kBias), arguments.has(kResidual)} {
    const Operand& x = arguments.inputs[kX];
    const Array w = array_of(arguments.inputs[kW]);
    const Array y = array_of(arguments.outputs[0]);
    const WindowGeometry geometry =
        std::visit([&](const auto& conv) { return conv.geometry(x.shape, w.shape); }, op.convolution);
    const int64_t groups = std::visit([](const auto& conv) { return conv.group; }, op.convolution);
    direct_ = {epilogue_job(y, 1, op.activation),
               sliding_window(geometry, arguments, w.strides),
               x.shape[1] / groups,
               y.shape[1] / groups,
               w.strides[0],
               w.strides[1],
               {x.dtype},
               {w.dtype}};
    if (x.shape.product() == 0) return;
    // An activation needs a pass anyway, which then adds the rest at no cost.
    const bool fuses = op.activation.kind == ActivationKind::kNone && !is_transposed_;
    const auto plan_in = [&](DType dtype) {
      return (fuses && plan(geometry, dtype, addends_, arguments)) || plan(geometry, dtype, {}, arguments);
    };
    if (plan_in(factor_dtype)) return;
    fallback_ = text("it convolves in float32, which is slower, since {}", library_->refusal());
    if (factor_dtype != y.dtype && plan_in(y.dtype)) return;
    fallback_ = text("a far slower kernel convolves, since {}", library_->refusal());
    library_.reset();
  }

  Task task() const { return {*this, library_ ? library_->workspace_bytes() : 0, {}, {}, fallback_}; }

  void operator()(const Launch& launch) const {
    const LibraryCall::Tensors tensors{launch.inputs[kX], launch.inputs[kW],
                                       optional_input(launch, addends_.has_bias, kBias),
                                       optional_input(launch, addends_.has_residual, kResidual), launch.outputs[0]};
    if (library_) {
      library_->queue(for_library(tensors, in_library_), launch.workspace, *launch.stream);
      return queue_rest(gpu_, direct_, in_library_, tensors, *launch.stream);
    }
    ConvolutionJob job = with_epilogue_of(direct_, tensors);
    job.x.data = tensors[kX];
    job.w.data = tensors[kW];
    gpu_.queue(is_transposed_ ? Job(TransposedConvolutionJob{job}) : Job(job), *launch.stream);
  }

 private:
  bool plan(const WindowGeometry& geometry, DType factor_dtype, const Epilogue& epilogue,
            const BindArguments& arguments) {
    in_library_ = epilogue;
    StagedCall& staged = library_.emplace(gpu_);
    const auto input = [&](size_t i, DType dtype) { return staged.as(i, array_of(arguments.inputs[i]), dtype); };
    const Array y = array_of(arguments.outputs[0]);
    if (epilogue.has_bias) input(kBias, y.dtype);
    if (epilogue.has_residual) input(kResidual, y.dtype);
    DnnConvolution call = dnn_convolution(geometry, input(kX, factor_dtype), input(kW, factor_dtype), y);
    call.is_transposed = is_transposed_;
    call.epilogue = epilogue;
    return staged.plan(call);
  }

  Gpu& gpu_;
  bool is_transposed_;
  Epilogue addends_;
  ConvolutionJob direct_{};
  std::optional<StagedCall> library_;
  Epilogue in_library_;
  std::string fallback_;
};

bool requires_image(const Offering& offering, std::string_view kernel) {
  if (!offering.requires_floats(kernel)) return false;
  const size_t rank = offering.node.output()->rank();
  const bool fits = rank > 2 && rank <= 2 + kMostSpatialAxes;
  if (!fits) offering.offers.decline(kernel, "needs one to three spatial axes");
  return fits;
}

// Whether cuDNN gives float32 results for bfloat16 factors. It needs NHWC as well.
bool can_round_factors(const Node& node, const FusedConv& op) {
  constexpr int64_t kMostWindowSides = 32;  // The sum over three axes.
  const Conv* conv = std::get_if<Conv>(&op.convolution);
  const Shape window = typical_shape(node.input(kW)->fact).slice(2);
  int64_t sides = kMostSpatialAxes;
  for (int64_t side : window) sides += side - 1;
  return conv != nullptr && conv->group == 1 && sides <= kMostWindowSides;
}

void offer_convolution(const Offering& offering, const FusedConv& op) {
  if (!requires_image(offering, "conv")) return;
  const std::string family = std::holds_alternative<Conv>(op.convolution) ? "conv" : "conv_transpose";
  for (const Layout& layout : offering.layouts()) {
    Signature signature = offering.signature(family + (layout.is_plain() ? ".nchw" : ".nhwc"), layout);
    signature.inputs[kW].layout = layout;
    if (offering.node.input(kResidual) != nullptr) signature.inputs[kResidual].layout = layout;
    const bool may_round = !layout.is_plain() && can_round_factors(offering.node, op);
    const DType dtype = may_round ? offering.round_factors(signature) : signature.outputs[0].dtype;
    // Tensor cores read NHWC and the float32 kernels NCHW. For the other, cuDNN transposes on the way in and out.
    if (layout.is_plain() != (dtype == DType::kFloat32)) {
      for (const Value* value : {offering.node.input(kX), offering.node.output()})
        signature.cost_ns += offering.gpu.pass_ns(2 * typical_bytes(value->fact, {dtype}));
    }
    offering.add(std::move(signature), [&gpu = offering.gpu, op, dtype](const BindArguments& arguments) {
      return Convolution(gpu, op, dtype, arguments).task();
    });
  }
}

FusedConv without_epilogue(const std::variant<Conv, ConvTranspose>& convolution) {
  FusedConv bare;
  bare.convolution = convolution;
  return bare;
}

void offer_pool(const Offering& offering, const Pool& op) {
  if (op.kind == PoolKind::kLp || !requires_image(offering, "pool")) return;
  for (const Layout& layout : offering.layouts())
    offering.add(offering.signature("pool", layout), std::bind_front(bind_pool, std::ref(offering.gpu), op));
}

}  // namespace

void offer_windows(const Offering& offering) {
  if (const auto* op = offering.node.op_if<FusedConv>()) offer_convolution(offering, *op);
  if (const auto* op = offering.node.op_if<Pool>()) offer_pool(offering, *op);
  if (const auto* op = offering.node.op_if<Conv>()) offer_convolution(offering, without_epilogue(*op));
  if (const auto* op = offering.node.op_if<ConvTranspose>()) offer_convolution(offering, without_epilogue(*op));
}

}  // namespace fractile::cuda
