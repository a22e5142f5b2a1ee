// Nearest and linear resizing of up to three spatial axes.
#include "kernels/image/resize.hpp"

#include "backends/cpu/wiring.hpp"
#include "ops/rules.hpp"
#include "ops/vision/resize.hpp"

namespace fractile::cpu {
namespace {

// Whether an axis provably keeps its elements. A scale a little above 1 keeps the extent, but not those.
bool is_kept(const Node& node, const Resize& op, size_t axis) {
  const Dims& x = node.input(0)->shape();
  if (x[axis] != node.output()->shape()[axis]) return false;
  const Value* scales = node.input(Resize::kScales);
  if (scales == nullptr) return op.keep_aspect_ratio_policy == Resize::AspectPolicy::kStretch;
  if (!scales->fact.constant) return false;
  const std::vector<float> factors = to_vector<float>(scales->fact.constant);
  for (size_t i = 0; i < factors.size(); ++i) {
    if ((op.axes.empty() ? i : resolve_axis(op.axes[i], x.size())) == axis && factors[i] != 1) return false;
  }
  return op.keep_aspect_ratio_policy == Resize::AspectPolicy::kStretch;
}

std::vector<kernels::ResizeTap> taps_along(const Resize& op, const BindArguments& arguments, size_t axis) {
  const std::vector<TensorView> inputs = views_of(arguments.inputs);
  TensorView output{DType::kFloat32, arguments.outputs[0].shape};
  const ResizeAxis resolved = op.resolve(Evaluation(inputs, {&output, 1}), axis);
  FRACTILE_ASSERT(resolved.taps <= 2);
  std::vector<int64_t> indices(resolved.output_extent * resolved.taps);
  std::vector<double> weights(indices.size());
  op.tabulate(resolved, indices, weights);
  std::vector<kernels::ResizeTap> taps;
  for (size_t first = 0; first < indices.size(); first += resolved.taps) {
    const size_t last = first + resolved.taps - 1;
    taps.push_back({indices[first], indices[last], last == first ? 0 : static_cast<float>(weights[last])});
  }
  return taps;
}

Task bind_pass(kernels::ResizeProblem problem, Threads threads) {
  return task_of(kernels::Resize(std::move(problem), threads));
}

Task bind_volume(const Resize& op, const BindArguments& arguments) {
  const bool linear = op.mode == Resize::Mode::kLinear;
  const Operand& x = arguments.inputs[0];
  const Operand& y = arguments.outputs[0];
  const kernels::Image slices = slices_of(y, x.shape[2]);
  std::vector<kernels::ResizeTap> kept(slices.pixels());
  for (int64_t i = 0; i < slices.pixels(); ++i) kept[i] = {i, i};
  return chained(
      bind_pass({linear, slices_of(x, x.shape[2]), slices, taps_along(op, arguments, 3), taps_along(op, arguments, 4)},
                arguments.threads),
      slices.size(),
      bind_pass(
          {linear, stack_of(y, x.shape[2]), stack_of(y, y.shape[2]), taps_along(op, arguments, 2), std::move(kept)},
          arguments.threads));
}

// A plain [N, H, W, C] tensor has the bytes of a channels-last image.
struct Resizing {
  Resize op;
  bool is_nhwc;

  kernels::Image image(const Operand& operand) const {
    const Shape& shape = operand.shape;
    return is_nhwc ? kernels::Image::dense(shape[0], shape[3], shape[1], shape[2], shape[3]) : image_of(operand);
  }

  kernels::ResizeProblem untabulated(const BindArguments& arguments) const {
    return {op.mode == Resize::Mode::kLinear, image(arguments.inputs[0]), image(arguments.outputs[0])};
  }

  Task operator()(const BindArguments& arguments) const {
    const size_t rank = arguments.inputs[0].shape.size();
    if (rank == 5) return bind_volume(op, arguments);
    const size_t width_axis = is_nhwc ? 2 : rank - 1;
    kernels::ResizeProblem problem = untabulated(arguments);
    problem.rows = rank == 4 ? taps_along(op, arguments, width_axis - 1) : std::vector<kernels::ResizeTap>(1);
    problem.columns = taps_along(op, arguments, width_axis);
    return bind_pass(std::move(problem), arguments.threads);
  }
};

}  // namespace

void offer_resize(const Node& node, Offers& offers) {
  const auto* op = node.op_if<Resize>();
  if (op == nullptr) return;
  const Fact& x = node.input(0)->fact;
  if (x.dtype != DType::kFloat32 || op->mode == Resize::Mode::kCubic || op->antialias ||
      op->coordinates == Resize::Coordinates::kTfCrop)
    return offers.decline("resize", "needs float32, and nearest or linear sampling without antialiasing or cropping");
  const size_t rank = x.shape && node.output()->fact.shape ? x.shape->size() : 0;
  const bool is_image = rank >= 3 && rank <= 5 && is_kept(node, *op, 0);
  const bool is_nchw = is_image && is_kept(node, *op, 1);
  if (!is_nchw && !(is_image && rank == 4 && is_kept(node, *op, 3)))
    return offers.decline("resize", "needs up to three spatial axes, and to keep the batch and the channels");
  const Resizing resizing{*op, !is_nchw};
  for (const Layout& layout : is_nchw ? image_layouts(x) : std::vector<Layout>(1)) {
    add_offer(
        offers, node, image_signature(node, "resize", layout),
        [&](const BindArguments& arguments) { return kernels::Resize::estimate_ns(resizing.untabulated(arguments)); },
        resizing);
  }
}

}  // namespace fractile::cpu
