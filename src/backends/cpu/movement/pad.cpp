#include "ops/tensor/pad.hpp"

#include <algorithm>

#include "backends/cpu/movement/box_copies.hpp"
#include "backends/cpu/wiring.hpp"

namespace fractile::cpu {
namespace {

using Source = BoxCopies::Source;

// A border that repeats a short axis takes a box for each repetition.
constexpr int64_t kWidestRepeatedBorder = 1024;

// Each axis fills its two borders, across what the axes before it have left.
void fill_borders(BoxCopies& copies, const Shape& output, const Interior& interior) {
  Shape origin = Shape::filled(output.size(), 0);
  Shape extents = output;
  if (interior.shape.product() == 0) return copies.fill(Pad::kValue, 0, origin, extents);
  for (size_t axis = 0; axis < output.size(); ++axis) {
    extents[axis] = interior.first[axis];
    copies.fill(Pad::kValue, 0, origin, extents);
    origin[axis] = interior.first[axis] + interior.shape[axis];
    extents[axis] = output[axis] - origin[axis];
    copies.fill(Pad::kValue, 0, origin, extents);
    origin[axis] = interior.first[axis];
    extents[axis] = interior.shape[axis];
  }
}

// Each axis grows the box that is done to its full extent, from evenly spaced runs within that box.
void extend_borders(BoxCopies& copies, const Pad& pad, const Shape& output, const Interior& interior) {
  Shape origin = interior.first;
  Shape extents = interior.shape;
  for (size_t axis = output.size(); axis-- > 0;) {
    const int64_t first = interior.first[axis];
    const int64_t count = interior.shape[axis];
    const auto source_of = [&](int64_t position) { return first + pad.mirrored(position - first, count); };
    const auto gap_at = [&](int64_t position) { return source_of(position + 1) - source_of(position); };
    for (const auto& [begin, limit] : {std::pair{int64_t{0}, first}, {first + count, output[axis]}}) {
      for (int64_t start = begin, end = begin + 1; start < limit; start = end++) {
        while (end < limit && gap_at(end - 1) == gap_at(start)) ++end;
        Source source{Source::Kind::kOutput, 0, origin, Shape::filled(output.size(), 1)};
        source.origin[axis] = source_of(start);
        source.steps[axis] = gap_at(start);
        origin[axis] = start;
        extents[axis] = end - start;
        copies.copy(source, 0, origin, extents);
      }
    }
    origin[axis] = 0;
    extents[axis] = output[axis];
  }
}

Task bind_pad(const Pad& pad, const BindArguments& arguments) {
  std::vector<TensorView> outputs = views_of(arguments.outputs);
  const Interior interior = pad.interior(Evaluation(views_of(arguments.inputs), outputs));
  BoxCopies copies(arguments);
  copies.copy({Source::Kind::kInput, Pad::kData, interior.source}, 0, interior.first, interior.shape);
  pad.mode == Pad::Mode::kConstant ? fill_borders(copies, outputs[0].shape, interior)
                                   : extend_borders(copies, pad, outputs[0].shape, interior);
  return std::move(copies).task();
}

bool has_narrow_borders(const Node& node) {
  const Tensor& pads = node.input(Pad::kPads)->fact.constant;
  return pads &&
         std::ranges::all_of(to_vector<int64_t>(pads), [](int64_t pad) { return pad <= kWidestRepeatedBorder; });
}

}  // namespace

void offer_pad(const Node& node, Offers& offers) {
  const auto* pad = node.op_if<Pad>();
  if (pad == nullptr) return;
  if (pad->mode != Pad::Mode::kConstant && !has_narrow_borders(node))
    return offers.decline("pad",
                          text("repeats elements only into constant borders of up to {}", kWidestRepeatedBorder));
  for (const Layout& layout : image_layouts(node.output()->fact)) {
    if (!node.input(Pad::kData)->fact.shape && !layout.is_plain()) break;
    Signature signature = image_signature(node, "pad", layout);
    if (layout.is_plain()) signature.inputs[Pad::kData].accepts = any_strides;
    add_offer(
        offers, node, std::move(signature),
        [](const BindArguments& typical) { return copy_ns(stored_bytes(typical.outputs[0])); },
        [pad = *pad](const BindArguments& arguments) { return bind_pad(pad, arguments); });
  }
}

}  // namespace fractile::cpu
