// Resizing of up to three spatial axes, or of any two neighbouring ones.
#include "kernels/image/resize.hpp"

#include <algorithm>

#include "backends/cpu/wiring.hpp"
#include "ops/rules.hpp"
#include "ops/vision/resize.hpp"

namespace fractile::cpu {
namespace {

using kernels::Image;
using kernels::ResizeTaps;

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

ResizeAxis resolved(const Resize& op, const BindArguments& arguments, size_t axis) {
  std::vector<TensorView> outputs = views_of(arguments.outputs);
  return op.resolve(Evaluation(views_of(arguments.inputs), outputs), axis);
}

// A tap of weight zero only pads an antialiasing window, and must not bring in a NaN. It takes half of another tap.
void fill_idle_taps(std::span<int64_t> indices, std::span<double> weights) {
  for (size_t tap = 0; tap < weights.size(); ++tap) {
    if (weights[tap] != 0) continue;
    const size_t heaviest = std::ranges::max_element(weights) - weights.begin();
    indices[tap] = indices[heaviest];
    weights[tap] = weights[heaviest] /= 2;
  }
}

ResizeTaps taps_along(const Resize& op, const BindArguments& arguments, size_t index) {
  const ResizeAxis axis = resolved(op, arguments, index);
  if (axis.is_identity) return {};
  std::vector<int64_t> indices(checked_mul(axis.output_extent, axis.taps));
  std::vector<double> weights(indices.size());
  op.tabulate(axis, indices, weights);
  for (size_t first = 0; op.antialias && first < indices.size(); first += axis.taps)
    fill_idle_taps(std::span(indices).subspan(first, axis.taps), std::span(weights).subspan(first, axis.taps));
  return {axis.taps, std::move(indices), {weights.begin(), weights.end()}};
}

Task bind_pass(const BindArguments& arguments, const Image& x, const Image& y, ResizeTaps rows, ResizeTaps columns) {
  return task_of(
      kernels::Resize({arguments.outputs[0].dtype, x, y, std::move(rows), std::move(columns)}, arguments.threads));
}

Task bind_image(const Resize& op, const BindArguments& arguments) {
  const Operand& x = arguments.inputs[0];
  const Operand& y = arguments.outputs[0];
  const size_t rank = x.shape.size();
  const auto along = [&](size_t axis) { return axis < 2 ? ResizeTaps() : taps_along(op, arguments, axis); };
  if (rank < 5) return bind_pass(arguments, image_of(x), image_of(y), along(rank - 2), along(rank - 1));
  const int64_t depth = x.shape[2];
  return chained(bind_pass(arguments, slices_of(x, depth), slices_of(y, depth), along(3), along(4)),
                 slices_of(y, depth).size() * size_of(y.dtype),
                 bind_pass(arguments, stack_of(y, depth), stack_of(y, y.shape[2]), along(2), {}));
}

// A plain tensor is an image around the axes that change: those before them are its batch, and those after its
// channels.
Task bind_around(const std::shared_ptr<const Resize>& op, const BindArguments& arguments) {
  const Shape& x = arguments.inputs[0].shape;
  const Shape& y = arguments.outputs[0].shape;
  Shape changed;
  for (size_t axis = 0; axis < x.size(); ++axis) {
    if (!resolved(*op, arguments, axis).is_identity) changed.push_back(static_cast<int64_t>(axis));
  }
  if (changed.empty() || changed.back() > changed[0] + 1) return bind_reference(op, arguments);
  const size_t first = changed[0];
  const size_t last = changed.back();
  const int64_t outer = x.product(0, first);
  const int64_t inner = x.product(last + 1);
  const auto pass = [&](auto image, ResizeTaps rows, ResizeTaps columns) {
    return bind_pass(arguments, image(x), image(y), std::move(rows), std::move(columns));
  };
  const auto along = [&](size_t axis) { return taps_along(*op, arguments, axis); };
  if (first != last)
    return pass([&](const Shape& s) { return Image::dense(outer, inner, s[first], s[last], inner); }, along(first),
                along(last));
  if (inner > kernels::kLineFloats)
    return pass([&](const Shape& s) { return Image::dense(outer, inner, s[first], 1, inner); }, along(first), {});
  return pass([&](const Shape& s) { return Image::dense(1, inner, outer, s[first], inner); }, {}, along(first));
}

}  // namespace

void offer_resize(const Node& node, Offers& offers) {
  const auto op = std::dynamic_pointer_cast<const Resize>(node.shared_op());
  if (op == nullptr) return;
  const Fact& x = node.input(0)->fact;
  const bool blends = op->mode != Resize::Mode::kNearest;
  const bool is_byte = x.dtype == DType::kUInt8 || x.dtype == DType::kInt8;
  if (op->coordinates == Resize::Coordinates::kTfCrop || (blends && x.dtype != DType::kFloat32 && !is_byte))
    return offers.decline("resize", "does not crop, and blends only float32, uint8 and int8");
  const ResizeTaps taps{!blends ? 1 : op->mode == Resize::Mode::kLinear ? 2 : 4};
  const auto estimate_ns = [&](const BindArguments& typical) {
    return kernels::Resize::estimate_ns(
        {x.dtype, image_of(typical.inputs[0]), image_of(typical.outputs[0]), taps, taps});
  };
  const size_t rank = x.shape && node.output()->fact.shape ? x.shape->size() : 0;
  const size_t most_axes = blends && is_byte ? 4 : 5;  // The two passes over a volume would round bytes twice.
  if (rank < 3 || rank > most_axes || !is_kept(node, *op, 0) || !is_kept(node, *op, 1)) {
    const auto element_ns = [](const BindArguments& typical) {
      return cost::kResizeLinearVectorNs * static_cast<double>(typical.outputs[0].shape.product());
    };
    return add_offer(offers, node, plain_signature(node, "resize"), element_ns, std::bind_front(bind_around, op));
  }
  for (const Layout& layout : image_layouts(x))
    add_offer(offers, node, image_signature(node, "resize", layout), estimate_ns, std::bind_front(bind_image, *op));
}

}  // namespace fractile::cpu
