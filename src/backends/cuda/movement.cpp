// Views, Cast, Concat and Gather.
#include "backends/cuda/offering.hpp"
#include "ops/indexing/gather.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/concat.hpp"

namespace fractile::cuda {
namespace {

// The host offers views too, so that they go where their neighbours are.
void offer_view(const Offering& offering) {
  Signature signature = offering.narrowed(view_signature(offering.node, &offering.gpu));
  if (signature.cost_ns > 0)
    signature.cost_ns = offering.gpu.pass_ns(2 * typical_bytes(offering.node.output()->fact, signature.outputs[0]));
  offering.offers.add(std::move(signature));
}

void offer_cast(const Offering& offering) {
  const DType from = offering.node.input(0)->dtype();
  const DType to = offering.node.output()->dtype();
  const bool fits = is_kernel_integer(from) ? is_kernel_integer(to) || is_kernel_float(to)
                                            : is_kernel_float(from) && (is_kernel_float(to) || to == DType::kBool);
  if (!fits) return offering.offers.decline("cast", "has no form for these dtypes");
  for (const Layout& layout : offering.layouts()) {
    Signature signature = offering.signature("cast", layout);
    if (signature.inputs[0].dtype == signature.outputs[0].dtype) {
      signature.kind = Signature::Kind::kAlias;
    } else {
      signature.inputs[0].accepts = any_strides;
    }
    offering.add(std::move(signature), [&gpu = offering.gpu](const BindArguments& arguments) {
      return task_of(gpu, copy_job(array_of(arguments.inputs[0]), array_of(arguments.outputs[0])));
    });
  }
}

Task bind_concat(Gpu& gpu, int64_t signed_axis, const BindArguments& arguments) {
  const Array y = array_of(arguments.outputs[0]);
  const size_t axis = resolve_axis(signed_axis, y.shape.size());
  std::vector<std::pair<CopyJob, size_t>> parts;  // With their offsets in the output.
  size_t offset_bytes = 0;
  for (const Operand& input : arguments.inputs) {
    parts.emplace_back(copy_job(array_of(input), {y.dtype, input.shape, y.strides}), offset_bytes);
    offset_bytes += input.shape[axis] * y.strides[axis] * size_of(y.dtype);
  }
  return {[&gpu, parts](const Launch& launch) {
    for (size_t i = 0; i < parts.size(); ++i)
      gpu.queue(placed(parts[i].first, launch.inputs[i], launch.output<std::byte>() + parts[i].second), *launch.stream);
  }};
}

void offer_concat(const Offering& offering, int64_t axis) {
  for (const Layout& layout : offering.layouts()) {
    Signature signature = offering.signature("concat", layout);
    for (Port& port : signature.inputs) {
      port.layout = layout;
      port.accepts = any_strides;
    }
    offering.add(std::move(signature), std::bind_front(bind_concat, std::ref(offering.gpu), axis));
  }
}

// The kernel keeps `node` alive for as long as a fault can point to it.
Task bind_gather(Gpu& gpu, int64_t axis, const std::string& node, const BindArguments& arguments) {
  const Operand& x = arguments.inputs[0];
  const Operand& indices = arguments.inputs[1];
  const AxisSplit split(x.shape, resolve_axis(axis, x.shape.size()));
  const auto row_bytes = static_cast<int64_t>(split.inner * size_of(x.dtype));
  const int unit_bytes = unit_bytes_of(x, row_bytes);
  const GatherJob unplaced{.count = split.outer * indices.shape.product() * (row_bytes / unit_bytes),
                           .unit_bytes = unit_bytes,
                           .extent = split.extent,
                           .index_count = indices.shape.product(),
                           .inner = row_bytes / unit_bytes,
                           .indices = {indices.dtype},
                           .node = node.c_str()};
  return {[&gpu, unplaced](const Launch& launch) {
    GatherJob job = placed(unplaced, launch.inputs[0], launch.outputs[0]);
    job.indices.data = launch.inputs[1];
    job.fault = gpu.fault_of(*launch.stream);
    gpu.queue(job, *launch.stream);
  }};
}

void offer_gather(const Offering& offering, int64_t axis) {
  const Fact& indices = offering.node.input(1)->fact;
  if (indices.constant && indices.constant.size() == 1) {
    Signature signature = offering.narrowed(view_signature(offering.node, &offering.gpu));
    signature.inputs[1].device = nullptr;
    return offering.offers.add(std::move(signature));
  }
  if (indices.dtype != DType::kInt32 && indices.dtype != DType::kInt64)
    return offering.offers.decline("gather", "needs int32 or int64 indices");
  offering.add(offering.signature("gather"),
               std::bind_front(bind_gather, std::ref(offering.gpu), axis, describe(offering.node)));
}

}  // namespace

void offer_movement(const Offering& offering) {
  const Node& node = offering.node;
  if (node.op().traits().kind == Traits::Kind::kView) offer_view(offering);
  if (node.op_if<Cast>() != nullptr) offer_cast(offering);
  if (const auto* op = node.op_if<Concat>()) offer_concat(offering, op->axis);
  if (const auto* op = node.op_if<Gather>()) offer_gather(offering, op->axis);
}

}  // namespace fractile::cuda
