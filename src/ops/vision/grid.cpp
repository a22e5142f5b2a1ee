// Sampling an image at a grid of points, and making such a grid.
#include "ops/vision/grid.hpp"

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/vision/interpolation.hpp"

namespace fractile {
namespace {

using Tap = GridSample::Tap;
using Mode = GridSample::Mode;
using Padding = GridSample::Padding;

constexpr size_t kMostSpatialAxes = 6;

double to_pixels(const GridSample& op, double coordinate, int64_t extent) {
  constexpr double kFarOutside = 1e15;
  const auto length = static_cast<double>(extent);
  const double pixel = op.align_corners ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
  if (std::isnan(pixel)) return -kFarOutside;
  const double bounded = std::clamp(pixel, -kFarOutside, kFarOutside);
  // A tie is judged in float32, the precision that the grid was meant in.
  return op.mode == Mode::kNearest ? std::rint(static_cast<float>(bounded)) : bounded;
}

// The pixel that stands at an index; negative for a zero.
int64_t pad(const GridSample& op, int64_t index, int64_t extent) {
  if (op.padding_mode == Padding::kZeros) return index < extent ? index : -1;
  if (op.padding_mode == Padding::kBorder || extent == 1) return std::clamp<int64_t>(index, 0, extent - 1);
  const int64_t period = 2 * (op.align_corners ? extent - 1 : extent);
  const int64_t phase = (index % period + period) % period;
  return phase < extent ? phase : period - phase - (op.align_corners ? 0 : 1);
}

// Multiplies the taps out one axis at a time, from one half of `table` to the other.
std::span<const Tap> find_taps(const GridSample& op, const double* point, const Shape& extents, std::span<Tap> table) {
  Tap* taps = table.data();
  Tap* next = taps + table.size() / 2;
  taps[0] = {0, 1};
  size_t count = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis, std::swap(taps, next)) {
    const std::span<const Tap> outer(taps, count);
    std::array<Tap, GridSample::kMostAxisTaps> along;
    count = 0;
    for (const auto& [source, weight] : op.axis_taps(point[extents.size() - 1 - axis], extents[axis], along)) {
      for (const Tap& tap : outer) next[count++] = {tap.offset * extents[axis] + source, tap.weight * weight};
    }
  }
  return {taps, count};
}

// The grid that applies the affine maps Theta [N, axes, axes + 1] to images of the given size.
struct AffineGrid : Named<"AffineGrid"> {
  bool align_corners = false;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .shape_inputs = 1U << 1}; }
  void attributes(AttributeVisitor& visit) override { visit("align_corners", align_corners); }

  void infer(Inference& facts) const override {
    require_float(facts, 0);
    const Dims theta = facts.shape_of_rank(0, 3);
    Dims y = facts.dims(1);
    const int64_t axes = std::ssize(y) - 2;
    if ((axes != 2 && axes != 3) || differ(theta[0], y[0]) || differ(theta[1], axes) || differ(theta[2], axes + 1)) {
      throw invalid_model("theta has shape {}, which does not fit the size {}", theta, y);
    }
    y.erase(y.begin() + 1);
    y.emplace_back(axes);
    facts.set(0, facts.dtype(0), y);
  }

  double coordinate(int64_t index, int64_t extent) const {
    const auto position = static_cast<double>(index);
    const auto length = static_cast<double>(extent);
    return align_corners ? 2 * position / std::max(length - 1, 1.0) - 1 : (2 * position + 1) / length - 1;
  }

  void reference(Evaluation& tensors) const override {
    const auto theta = tensors.read<double>(0);
    const Shape& shape = tensors.output(0).shape;
    const int64_t axes = shape.back();
    Shape index = Shape::filled(shape.size(), 0);
    for (double& result : tensors.write<double>(0)) {
      const double* row = &theta[(index[0] * axes + index.back()) * (axes + 1)];
      result = row[axes];
      for (int64_t i = 0; i < axes; ++i) result += row[i] * coordinate(index[axes - i], shape[axes - i]);
      next_index(index, shape);
    }
  }
};

}  // namespace

void GridSample::attributes(AttributeVisitor& visit) {
  visit("mode", mode, {"linear", "nearest", "cubic"});
  visit("padding_mode", padding_mode, {"zeros", "border", "reflection"});
  visit("align_corners", align_corners);
}

void GridSample::infer(Inference& facts) const {
  require_float(facts, 1);
  const size_t rank = facts.rank(facts.fact(0).shape ? 0 : 1);
  const Dims x = facts.shape_of_rank(0, std::max<size_t>(rank, 3));
  const Dims grid = facts.shape_of_rank(1, x.size());
  if (rank > kMostSpatialAxes + 2) throw unsupported("X has more than {} spatial axes", kMostSpatialAxes);
  unify(grid.back(), std::ssize(x) - 2, "the grid's coordinates and the spatial axes");
  Dims y = {unify(x[0], grid[0], "the batches of X and of the grid"), x[1]};
  y.insert(y.end(), grid.begin() + 1, grid.end() - 1);
  if (product(x) == 0 && differ(product(y), 0)) throw invalid_model("X has the empty shape {}", x);
  facts.set(0, facts.dtype(0), y);
}

std::span<const Tap> GridSample::axis_taps(double coordinate, int64_t extent,
                                           std::span<Tap, kMostAxisTaps> table) const {
  const double pixel = to_pixels(*this, coordinate, extent);
  const int64_t first = static_cast<int64_t>(std::floor(pixel)) - (mode == Mode::kCubic ? 1 : 0);
  size_t count = 0;
  for (int64_t index = first; index < first + taps_per_axis(); ++index) {
    const int64_t source = pad(*this, index, extent);
    const double distance = static_cast<double>(index) - pixel;
    const double weight = mode == Mode::kCubic ? cubic_weight(distance, -0.75) : linear_weight(distance);
    if (source >= 0 && weight != 0) table[count++] = {source, weight};
  }
  return table.first(count);
}

void GridSample::reference(Evaluation& tensors) const {
  const auto y = tensors.write<double>(0);
  if (y.empty()) return;
  const auto x = tensors.read<double>(0);
  const auto grid = tensors.read<double>(1);
  const Shape extents = tensors.input(0).shape.slice(2);
  const int64_t plane_size = extents.product();
  const auto [batch, channels, points] = AxisSplit(tensors.output(0).shape, 1);
  const auto table = tensors.scratch<Tap>(2 * Shape::filled(extents.size(), taps_per_axis()).product());
  for (int64_t point = 0; point < batch * points; ++point) {
    const auto taps = find_taps(*this, &grid[point * extents.size()], extents, table);
    const int64_t first_plane = point / points * channels;
    double* result = &y[first_plane * points + point % points];
    for (int64_t channel = 0; channel < channels; ++channel) {
      double sum = 0;
      for (const Tap& tap : taps) sum += tap.weight * x[(first_plane + channel) * plane_size + tap.offset];
      result[channel * points] = sum;
    }
  }
}

void register_grid_ops(OpRegistry& registry) { registry.add<GridSample, AffineGrid>(); }

}  // namespace fractile
