#include "ops/composer.hpp"
#include "ops/fused/fused.hpp"
#include "ops/nn/conv.hpp"
#include "passes/edit.hpp"
#include "passes/passes.hpp"
#include "passes/views.hpp"

namespace fractile {
namespace {

constexpr size_t kVolumeAxes = 3;
// Past these, the new form would be the slower one, or its weights far larger than the model's.
constexpr int64_t kMostStride = 8;
constexpr int64_t kMostMultiplier = 8;
constexpr int64_t kLeastDepthwiseGroups = 16;

bool has_phases(const ConvTranspose& op, const Shape& w) {
  if (w.size() != kVolumeAxes + 2 || op.window.is_same() || !op.output_shape.empty()) return false;
  for (size_t axis = 0; axis < kVolumeAxes; ++axis) {
    const int64_t stride = op.window.stride(axis);
    if (op.window.dilation(axis) != 1 || stride > std::min(kMostStride, w[axis + 2])) return false;
    if (!op.output_padding.empty() && op.output_padding[axis] >= stride) return false;
  }
  return true;
}

// Convolves with weights [group, filters, phases..., channels, taps...], and gives [batch, filters, phases..., image].
// Along an axis whose stride does not divide the window, the later phases have one tap fewer. They get a convolution of
// their own, since a tap of zero would spread a NaN.
Value* convolve_phases(const Composer& make, const ConvTranspose& op, Conv conv, Value* weights, size_t axis = 0) {
  constexpr int64_t kFirstPhase = 2;
  constexpr int64_t kFirstTap = kFirstPhase + kVolumeAxes + 1;
  const Shape shape = concrete(weights->shape());
  if (axis < kVolumeAxes) {
    const int64_t longer = make.input(1)->shape()[axis + 2].value() % op.window.stride(axis);
    if (longer == 0) return convolve_phases(make, op, conv, weights, axis + 1);
    const auto offset = static_cast<int64_t>(axis);
    Value* early = convolve_phases(make, op, conv, make.slice(weights, kFirstPhase + offset, 0, longer), axis + 1);
    weights =
        make.slice(make.slice(weights, kFirstPhase + offset, longer, INT64_MAX), kFirstTap + offset, 1, INT64_MAX);
    --conv.window.pads[axis];
    return make.concat({early, convolve_phases(make, op, conv, weights, axis + 1)}, kFirstPhase + offset);
  }
  weights = make.reshape(weights, {-1, shape[5], shape[6], shape[7], shape[8]});
  Value* bias = make.input(2);
  if (bias != nullptr) {
    bias = make.reshape(make("Expand", {make.unsqueeze(bias, {1}), make.ints({1, shape.product(2, 5)})}), {-1});
  }
  const auto extent = [](size_t index) { return ShapeValues::extent(0, index); };
  return reshaped_by_own_extents(
      make.builder(), make.builder().add(conv, {make.input(0), weights, bias}),
      {extent(0), shape[0] * shape[1], shape[2], shape[3], shape[4], extent(2), extent(3), extent(4)});
}

// Output i * stride + phase sums x[i - tap] * w[tap * stride + phase]. So each phase is a convolution at stride 1,
// and they are computed as channels, and then interleaved.
Value* by_phases(const Composer& make, const ConvTranspose& op, const Shape& w) {
  const int64_t filters = w[1] * op.group;
  Conv conv;
  conv.group = op.group;
  conv.window.pads.resize(2 * kVolumeAxes);
  std::vector<int64_t> zeros(2 * w.size());
  std::vector<int64_t> split{op.group, w[0] / op.group, w[1]};
  Dims interleaved{ShapeValues::extent(0, 0), filters};
  std::array<int64_t, kVolumeAxes> surplus{};
  for (size_t axis = 0; axis < kVolumeAxes; ++axis) {
    const int64_t stride = op.window.stride(axis);
    const int64_t taps = ceil_div(w[axis + 2], stride);
    zeros[w.size() + axis + 2] = taps * stride - w[axis + 2];
    split.insert(split.end(), {taps, stride});
    surplus[axis] = taps * stride - w[axis + 2] + op.window.pad_end(axis) -
                    (op.output_padding.empty() ? 0 : op.output_padding[axis]);
    conv.window.pads[axis] = taps - 1;
    conv.window.pads[kVolumeAxes + axis] = taps - (surplus[axis] < 0 ? 0 : 1);
    if (surplus[axis] < 0) surplus[axis] += stride;
    interleaved.push_back(ShapeValues::extent(0, 2 * axis + 2) * stride);
  }

  Value* weights = make.reshape(make("Pad", {make.input(1), make.ints(zeros)}), split);
  for (const int64_t tap_axis : {3, 5, 7}) weights = make.slice(weights, tap_axis, -1, INT64_MIN, -1);
  Value* y = convolve_phases(make, op, conv, make.transpose(weights, {0, 2, 4, 6, 8, 1, 3, 5, 7}));
  y = reshaped_by_own_extents(make.builder(), make.transpose(y, {0, 1, 5, 2, 6, 3, 7, 4}), interleaved);
  for (size_t axis = 0; axis < kVolumeAxes; ++axis) {
    if (op.window.pad_begin(axis) == 0 && surplus[axis] == 0) continue;
    y = make.slice(y, static_cast<int64_t>(axis) + 2, op.window.pad_begin(axis),
                   surplus[axis] == 0 ? INT64_MAX : -surplus[axis]);
  }
  return y;
}

bool has_multiplier(const Conv& op, const Shape& w) {
  return w[1] == 1 && op.group >= kLeastDepthwiseGroups && w[0] > op.group && w[0] / op.group <= kMostMultiplier;
}

// Each filter gets a copy of its channel.
Value* on_repeated_channels(const Composer& make, Conv op, const Shape& w) {
  std::vector<int64_t> channels(w[0]);
  for (int64_t filter = 0; filter < w[0]; ++filter) channels[filter] = filter / (w[0] / op.group);
  op.group = w[0];
  Value* x = make("Gather", {make.input(0), make.ints(channels)}, {{"axis", 1}});
  return make.builder().add(op, {x, make.input(1), make.input(2)});
}

}  // namespace

void reshape_convs(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    const auto* forward = node.op_if<Conv>();
    const auto* transposed = node.op_if<ConvTranspose>();
    if ((forward == nullptr && transposed == nullptr) || !node.input(1)->fact.constant) return;
    const Shape w = concrete(node.input(1)->shape());
    if (w.product() == 0 || !(forward != nullptr ? has_multiplier(*forward, w) : has_phases(*transposed, w))) return;
    // Open channels would go unchecked in a run.
    if (!node.input(0)->shape()[1].is_constant()) return;
    Replacement replacement(graph, node);
    const Composer make(replacement, node.inputs());
    replacement.commit(forward != nullptr ? on_repeated_channels(make, *forward, w) : by_phases(make, *transposed, w));
  });
}

}  // namespace fractile
