// A convolution in which each tap of each window is moved by an offset of its own, and weighted by a mask.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/composer.hpp"
#include "ops/nn/conv.hpp"
#include "ops/pieces.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

enum DeformInput : size_t { kX, kW, kOffset, kB, kMask };

template <class T>
struct Corner {
  int64_t offset;
  T weight;
};

// The pixels around a point in a plane that is zero outside, with their weights in a multilinear interpolation.
template <class T>
void find_corners(const Shape& extents, const double* point, T scale, Corner<T>* corners) {
  corners[0] = {0, scale};
  for (size_t axis = 0, known = 1; axis < extents.size(); ++axis, known *= 2) {
    const int64_t extent = extents[axis];
    const bool is_near = point[axis] > -1 && point[axis] < static_cast<double>(extent);
    const int64_t low = is_near ? static_cast<int64_t>(point[axis] + 1) - 1 : 0;
    const auto fraction = static_cast<T>(is_near ? point[axis] - static_cast<double>(low) : 0);
    const T low_weight = is_near && low >= 0 ? 1 - fraction : 0;
    const T high_weight = low + 1 < extent ? fraction : 0;
    for (size_t i = 0; i < known; ++i) {
      const Corner<T> outer = corners[i];
      corners[i] = {outer.offset * extent + std::clamp<int64_t>(low, 0, extent - 1), outer.weight * low_weight};
      corners[known + i] = {outer.offset * extent + std::min(low + 1, extent - 1), outer.weight * high_weight};
    }
  }
}

// A pixel without weight must not bring in a NaN, which is rare enough to be put right afterwards.
template <class T>
T interpolate(const T* plane, const Corner<T>* corners, int64_t count) {
  T sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += corners[i].weight * plane[corners[i].offset];
  if (!std::isnan(sum)) return sum;
  sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += corners[i].weight != 0 ? corners[i].weight * plane[corners[i].offset] : 0;
  return sum;
}

// The moved windows of a DeformConv, as [N, C * taps, output...]. It checks all of its inputs.
struct DeformedWindows : Named<"fractile.DeformedWindows", Threaded> {
  static constexpr size_t kMostSpatialAxes = 6;
  Conv conv;
  int64_t offset_group = 1;

  Traits traits() const override { return {.min_inputs = 3, .max_inputs = 5, .form = Traits::Form::kProduct}; }
  void attributes(AttributeVisitor& visit) override {
    conv.attributes(visit);
    visit("offset_group", offset_group);
  }

  void infer(Inference& facts) const override {
    require_float(facts, kX);
    for (size_t input : {kW, kOffset, kB, kMask}) require_dtype(facts, input, facts.dtype(kX));
    require_window_list("offset_group", {offset_group}, 1, 1);
    Dims y = conv.output_shape(facts, kX, kW);
    if (y.size() > kMostSpatialAxes + 2) throw unsupported("X has more than {} spatial axes", kMostSpatialAxes);
    require_shape(facts, kB, {y[1]});
    const Dim channels = facts.shape_of_rank(kX, y.size())[1];
    if (channels.is_constant() && channels.value() % offset_group != 0)
      throw invalid_model("{} channels do not divide into {} groups", channels, offset_group);
    const Dim taps = product(facts.shape_of_rank(kW, y.size()), 2);
    for (size_t input : {kOffset, kMask}) {
      y[1] = taps * offset_group * (input == kOffset ? std::ssize(y) - 2 : 1);
      require_shape(facts, input, y);
    }
    y[1] = channels * taps;
    facts.set(0, facts.dtype(kX), y);
  }

  void evaluate(Evaluation& tensors, Threads threads) const override {
    if (tensors.output(0).size() == 0) return;
    with_float_type(tensors.input(kX).dtype, [&]<class T>(T) { unfold<T>(tensors, threads); });
  }

  // A few positions of one tap get their corners, which then serve each channel of the offset group.
  template <class T>
  void unfold(Evaluation& tensors, Threads threads) const {
    constexpr int64_t kMostCorners = 512;
    const Shape& shape = tensors.input(kX).shape;
    const WindowGeometry geometry = conv.geometry(shape, tensors.input(kW).shape);
    const auto x = tensors.read<T>(kX);
    const auto offsets = tensors.read<T>(kOffset);
    const auto mask = tensors.read<T>(kMask);
    const auto y = tensors.write<T>(0);
    if (x.empty()) return std::fill(y.begin(), y.end(), 0);
    const int64_t axes = std::ssize(geometry.input);
    const int64_t plane_size = geometry.input.product();
    const int64_t positions = geometry.output.product();
    const int64_t taps = geometry.kernel.product();
    const int64_t channels = shape[1] / offset_group;
    const int64_t corner_count = int64_t{1} << axes;
    share(threads, shape[0] * offset_group * taps, positions * channels * corner_count,
          [&](int64_t begin, int64_t end, int) {
            std::array<Corner<T>, kMostCorners> corners;
            std::array<double, kMostSpatialAxes> point;
            for (int64_t line = begin; line < end; ++line) {
              Shape tap = geometry.kernel;
              for (int64_t axis = axes, rest = line; axis-- > 0; rest /= geometry.kernel[axis])
                tap[axis] = rest % geometry.kernel[axis];
              Shape position = Shape::filled(axes, 0);
              for (int64_t first = 0, count = 0; first < positions; first += count) {
                count = std::min(kMostCorners / corner_count, positions - first);
                for (int64_t i = 0; i < count; ++i, next_index(position, geometry.output)) {
                  for (int64_t axis = 0; axis < axes; ++axis) {
                    const int64_t regular = geometry.start(axis, position[axis]) + tap[axis] * geometry.dilations[axis];
                    point[axis] = static_cast<double>(regular) + offsets[(line * axes + axis) * positions + first + i];
                  }
                  find_corners<T>(geometry.input, point.data(), mask.empty() ? 1 : mask[line * positions + first + i],
                                  &corners[i * corner_count]);
                }
                for (int64_t plane = line / taps * channels; plane < (line / taps + 1) * channels; ++plane) {
                  const T* from = &x[plane * plane_size];
                  T* to = &y[(plane * taps + line % taps) * positions + first];
                  for (int64_t i = 0; axes == 2 && i < count; ++i) to[i] = interpolate(from, &corners[i * 4], 4);
                  for (int64_t i = 0; axes != 2 && i < count; ++i)
                    to[i] = interpolate(from, &corners[i * corner_count], corner_count);
                }
              }
            }
          });
  }
};

// The filters of each group times its moved windows.
struct DeformConv : Named<"DeformConv"> {
  DeformedWindows windows;

  Traits traits() const override {
    return {.min_inputs = 3, .max_inputs = 5, .kind = Traits::Kind::kComposite, .form = Traits::Form::kProduct};
  }
  void attributes(AttributeVisitor& visit) override { windows.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* columns = builder.add(windows, inputs);
    Value* batch = make.extent(columns, 0);
    Value* filters = make.extent(inputs[kW], 0);
    Value* spatial = make.extents(columns, 2, limits::kRank);
    Value* groups = make.ints({windows.conv.group});
    Value* depth = make("Div", {make.extent(columns, 1), groups});
    Value* group_filters = make("Div", {filters, groups});
    Value* y = make("MatMul", {make.reshape_to(inputs[kW], {groups, group_filters, depth}),
                               make.reshape_to(columns, {batch, groups, depth, make("ReduceProd", {spatial})})});
    if (Value* bias = make.input(kB)) y = make.plus(y, make.reshape_to(bias, {groups, group_filters, make.ints({1})}));
    return {make.reshape_to(y, {batch, filters, spatial})};
  }
};

}  // namespace

void register_deform_conv_ops(OpRegistry& registry) { registry.add<DeformConv, DeformedWindows>(); }

}  // namespace fractile
