// Normalisation, softmax, reductions, global pooling, ArgMax and ArgMin.
#include "backends/cuda/offering.hpp"
#include "ops/math/softmax.hpp"
#include "ops/nn/normalization.hpp"
#include "ops/nn/pool.hpp"
#include "ops/rules.hpp"

namespace fractile::cuda {
namespace {

constexpr unsigned kSpatialAxes = ~0b11U;

struct Normalization {
  int64_t first_axis;
  float epsilon;
  bool subtracts_mean = true;
  bool is_per_channel = false;  // Of the scale and the bias, which otherwise broadcast.
};

Task bind_normalization(Gpu& gpu, const Normalization& op, const BindArguments& arguments) {
  const Array x = array_of(arguments.inputs[0]);
  const unsigned axes = op.is_per_channel ? kSpatialAxes : ~0U << resolve_axis(op.first_axis, x.shape.size());
  const auto parameter = [&](size_t input) {
    if (!arguments.has(input)) return Lines();
    const Array array = array_of(arguments.inputs[input]);
    return lines_of(op.is_per_channel ? along_axis(array.dtype, x.shape, 1) : broadcast(array, x.shape), axes);
  };
  const NormalizationJob unplaced{line_job(x, array_of(arguments.outputs[0]), axes), op.epsilon, op.subtracts_mean,
                                  parameter(1), parameter(2)};
  return {[&gpu, unplaced, has_bias = arguments.has(2)](const Launch& launch) {
    NormalizationJob job = placed(unplaced, launch.inputs[0], launch.outputs[0]);
    job.scale.data = launch.inputs[1];
    job.bias.data = optional_input(launch, has_bias, 2);
    gpu.queue(job, *launch.stream);
  }};
}

Task bind_softmax(Gpu& gpu, const Softmax& op, const BindArguments& arguments) {
  const Array x = array_of(arguments.inputs[0]);
  const unsigned axes = 1U << resolve_axis(op.axis, x.shape.size());
  return task_of(gpu, SoftmaxJob{line_job(x, array_of(arguments.outputs[0]), axes), op.kind == Softmax::Kind::kLog});
}

Task bind_reduction(Gpu& gpu, kernels::Reduction reduction, unsigned axes, const BindArguments& arguments) {
  const Array x = array_of(arguments.inputs[0]);
  const Array y = array_of(arguments.outputs[0]);
  ReductionJob job{line_job(x, x, axes), reduction};
  job.y = lines_of(y, 0);
  return task_of(gpu, job);
}

Task bind_listed_reduction(Gpu& gpu, const Reduce& op, const BindArguments& arguments) {
  std::vector<int64_t> axes(arguments.has(1) ? arguments.inputs[1].shape.product() : 0);
  if (!axes.empty())
    convert(arguments.inputs[1].dtype, arguments.inputs[1].constant, DType::kInt64, axes.data(), std::ssize(axes));
  return bind_reduction(gpu, op.reduction, op.reduced_axes(axes, arguments.inputs[0].shape.size()), arguments);
}

// Each of them reads any strides, and may overwrite its input.
void offer(const Offering& offering, const char* name, bool takes_images, const Bind& bind) {
  if (!offering.requires_floats(name)) return;
  for (const Layout& layout : offering.layouts()) {
    if (!layout.is_plain() && !takes_images) continue;
    Signature signature = offering.signature(name, layout);
    signature.inputs[0].accepts = any_strides;
    offering.add(std::move(signature), [bind](const BindArguments& arguments) {
      Task task = bind(arguments);
      task.overlaps = overwriting(arguments, {0});
      return task;
    });
  }
}

void offer_normalization(const Offering& offering, const char* name, const Normalization& op) {
  offer(offering, name, op.is_per_channel, std::bind_front(bind_normalization, std::ref(offering.gpu), op));
}

Task bind_extreme(Gpu& gpu, const ArgExtreme& op, const BindArguments& arguments) {
  const Array x = array_of(arguments.inputs[0]);
  return task_of(
      gpu, ExtremeJob{line_job(x, x, 1U << resolve_axis(op.axis, x.shape.size())), op.is_max, op.select_last_index});
}

void offer_extreme(const Offering& offering, const ArgExtreme& op) {
  const Value& x = *offering.node.input(0);
  if (!is_kernel_float(x.dtype()) && !is_kernel_integer(x.dtype()))
    return offering.offers.decline("arg_extreme", "needs float32, float16, bfloat16, int32, int64 or uint8");
  for (const Layout& layout : layouts_of(x)) {
    Signature signature = offering.signature("arg_extreme");
    signature.inputs[0].layout = layout;
    signature.inputs[0].accepts = any_strides;
    offering.add(std::move(signature), std::bind_front(bind_extreme, std::ref(offering.gpu), op));
  }
}

}  // namespace

void offer_lines(const Offering& offering) {
  const Node& node = offering.node;
  const auto gpu = std::ref(offering.gpu);
  if (const auto* op = node.op_if<LayerNormalization>())
    offer_normalization(offering, "layer_norm", {op->axis, op->epsilon});
  if (const auto* op = node.op_if<RMSNormalization>())
    offer_normalization(offering, "rms_norm", {op->axis, op->epsilon, false});
  if (const auto* op = node.op_if<InstanceNormalization>())
    offer_normalization(offering, "instance_norm", {2, op->epsilon, true, true});
  if (const auto* op = node.op_if<Softmax>(); op != nullptr && op->kind != Softmax::Kind::kHard)
    offer(offering, "softmax", false, std::bind_front(bind_softmax, gpu, *op));
  if (const auto* op = node.op_if<Reduce>(); op != nullptr && ReductionJob::knows(op->reduction))
    offer(offering, "reduce", op->keepdims, std::bind_front(bind_listed_reduction, gpu, *op));
  if (const auto* op = node.op_if<ArgExtreme>()) offer_extreme(offering, *op);
  if (const auto* op = node.op_if<GlobalPool>(); op != nullptr && op->kind != PoolKind::kLp) {
    const auto reduction = op->kind == PoolKind::kMax ? kernels::Reduction::kMax : kernels::Reduction::kMean;
    offer(offering, "global_pool", true, std::bind_front(bind_reduction, gpu, reduction, kSpatialAxes));
  }
}

}  // namespace fractile::cuda
