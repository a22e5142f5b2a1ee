// Convolution and pooling.
#include "backends/cuda/offering.hpp"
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
        geometry.input[k],      geometry.output[k],   geometry.kernel[k], geometry.strides[k], geometry.dilations[k],
        geometry.pads_begin[k], geometry.pads_end[k], x.strides[k + 2],   w_strides[k + 2]};
  }
  return window;
}

Task bind_pool(Gpu& gpu, const Pool& op, const BindArguments& arguments) {
  const Operand& x = arguments.inputs[0];
  const Operand& y = arguments.outputs[0];
  const PoolJob job{y.shape.product(),
                    sliding_window(op.geometry(x.shape), arguments, Shape::filled(x.shape.size(), 0)),
                    op.kind == PoolKind::kMax,
                    op.count_include_pad,
                    {x.dtype},
                    {y.dtype}};
  return task_of(gpu, job);
}

// cuDNN has no convolution over one axis, so such an image gets a height of 1.
DnnConvolution dnn_convolution(const WindowGeometry& geometry, const BindArguments& arguments) {
  DnnConvolution call{array_of(arguments.inputs[kX]),
                      array_of(arguments.inputs[kW]),
                      array_of(arguments.outputs[0]),
                      geometry.strides,
                      geometry.dilations,
                      geometry.pads_begin,
                      geometry.pads_end};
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
  Convolution(Gpu& gpu, const FusedConv& op, const BindArguments& arguments)
      : gpu_(gpu), epilogue_{arguments.has(kBias), arguments.has(kResidual), op.activation.kind} {
    const Conv& conv = std::get<Conv>(op.convolution);
    const Operand& x = arguments.inputs[kX];
    const Array w = array_of(arguments.inputs[kW]);
    const WindowGeometry geometry = conv.geometry(x.shape, w.shape);
    direct_ = {epilogue_job(array_of(arguments.outputs[0]), 1, op.activation),
               sliding_window(geometry, arguments, w.strides),
               w.shape[1],
               w.shape[0] / conv.group,
               w.strides[0],
               w.strides[1],
               {x.dtype},
               {w.dtype}};
    if (x.shape.product() == 0) return;
    DnnConvolution call = dnn_convolution(geometry, arguments);
    if (epilogue_.activation == ActivationKind::kNone) {
      call.epilogue = epilogue_;
      library_ = gpu.plan(call);
    }
    needs_pass_ =
        !library_ && (epilogue_.has_bias || epilogue_.has_residual || epilogue_.activation != ActivationKind::kNone);
    call.epilogue = {};
    if (needs_pass_) library_ = gpu.plan(call);
  }

  size_t workspace_bytes() const { return library_ ? library_->workspace_bytes() : 0; }

  void operator()(const Launch& launch) const {
    const LibraryCall::Tensors tensors{launch.inputs[kX], launch.inputs[kW],
                                       optional_input(launch, epilogue_.has_bias, kBias),
                                       optional_input(launch, epilogue_.has_residual, kResidual), launch.outputs[0]};
    if (library_ && library_->queue(tensors, launch.workspace, *launch.stream)) {
      if (needs_pass_) gpu_.queue(with_epilogue_of<EpilogueJob>(direct_, tensors), *launch.stream);
      return;
    }
    ConvolutionJob job = with_epilogue_of(direct_, tensors);
    job.x.data = tensors[kX];
    job.w.data = tensors[kW];
    gpu_.queue(job, *launch.stream);
  }

 private:
  Gpu& gpu_;
  Epilogue epilogue_;
  ConvolutionJob direct_{};
  std::shared_ptr<const LibraryCall> library_;
  bool needs_pass_ = false;
};

bool requires_image(const Offering& offering, std::string_view kernel) {
  if (!offering.requires_floats(kernel)) return false;
  const size_t rank = offering.node.output()->rank();
  const bool fits = rank > 2 && rank <= 2 + kMostSpatialAxes;
  if (!fits) offering.offers.decline(kernel, "needs one to three spatial axes");
  return fits;
}

void offer_convolution(const Offering& offering, const FusedConv& op) {
  if (!std::holds_alternative<Conv>(op.convolution) || !requires_image(offering, "conv")) return;
  for (const Layout& layout : offering.layouts()) {
    Signature signature = offering.signature(layout.is_plain() ? "conv.nchw" : "conv.nhwc", layout);
    signature.inputs[kW].layout = layout;
    if (offering.node.input(kResidual) != nullptr) signature.inputs[kResidual].layout = layout;
    // Tensor cores read NHWC and the float32 kernels NCHW. For the other, cuDNN transposes on the way in and out.
    const DType dtype = signature.outputs[0].dtype;
    if (layout.is_plain() != (dtype == DType::kFloat32)) {
      for (const Value* value : {offering.node.input(kX), offering.node.output()})
        signature.cost_ns += offering.gpu.pass_ns(2 * typical_bytes(value->fact, {dtype}));
    }
    offering.add(std::move(signature), [&gpu = offering.gpu, op](const BindArguments& arguments) {
      const Convolution convolution(gpu, op, arguments);
      return Task{convolution, convolution.workspace_bytes()};
    });
  }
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
  if (const auto* op = offering.node.op_if<Conv>()) {
    FusedConv bare;
    bare.convolution = *op;
    offer_convolution(offering, bare);
  }
}

}  // namespace fractile::cuda
