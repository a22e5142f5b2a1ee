// Sampling an image at a grid of points, and making such a grid.
#include "ops/vision/grid.hpp"

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"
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
struct AffineGrid : Named<"AffineGrid", Threaded> {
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

  void evaluate(Evaluation& tensors, Threads threads) const override {
    if (tensors.output(0).size() == 0) return;
    const auto theta = tensors.read<double>(0);
    const Shape& shape = tensors.output(0).shape;
    const int64_t axes = shape.back();
    const int64_t width = shape[axes];
    const auto across = tensors.scratch<double>(width);
    for (int64_t i = 0; i < width; ++i) across[i] = coordinate(i, width);
    with_float_type(tensors.output(0).dtype, [&]<class T>(T) {
      T* y = tensors.write<T>(0).data();
      share(threads, shape.product(0, axes), width * axes, [&](int64_t begin, int64_t end, int) {
        for (int64_t line = begin; line < end; ++line) {
          for (int64_t part = 0; part < axes; ++part) {
            const double* map = &theta[(line / shape.product(1, axes) * axes + part) * (axes + 1)];
            double base = map[axes];
            for (int64_t i = 1, rest = line; i < axes; rest /= shape[axes - i++])
              base += map[i] * coordinate(rest % shape[axes - i], shape[axes - i]);
            for (int64_t i = 0; i < width; ++i)
              y[(line * width + i) * axes + part] = static_cast<T>(base + map[0] * across[i]);
          }
        }
      });
    });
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

// A few points at a time get their taps, which then serve each channel.
void GridSample::evaluate(Evaluation& tensors, Threads threads) const {
  const TensorView& grid = tensors.input(1);
  const TensorView& y = tensors.output(0);
  if (y.size() == 0) return;
  const Shape extents = tensors.input(0).shape.slice(2);
  const int64_t axes = std::ssize(extents);
  const int64_t channels = y.shape[1];
  const int64_t points = y.shape.product(2);
  const int64_t room = 2 * Shape::filled(axes, taps_per_axis()).product();
  const int64_t together = std::min(kChunkLength / axes, ceil_div(4 * kChunkLength, room));
  const int64_t blocks = ceil_div(points, together);
  const PerWorker<Tap> tables(tensors, threads, together * room);
  with_own_type(y.dtype, [&]<class T>(T) {
    const T* x = tensors.read<T>(0).data();
    share(threads, y.shape[0] * blocks, together * room * channels, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t image = block / blocks;
        const int64_t first = block % blocks * together;
        const int64_t count = std::min(together, points - first);
        Chunk<double> values;
        Chunk<std::span<const Tap>> taps;
        load_chunk(grid, {(image * points + first) * axes}, count * axes, values);
        for (int64_t i = 0; i < count; ++i)
          taps[i] = find_taps(*this, &values[i * axes], extents, tables[worker].subspan(i * room, room));
        for (int64_t plane = image * channels; plane < (image + 1) * channels; ++plane) {
          const T* pixels = x + plane * extents.product();
          for (int64_t i = 0; i < count; ++i) {
            double sum = 0;
            for (const Tap& tap : taps[i]) sum += tap.weight * static_cast<double>(pixels[tap.offset]);
            values[i] = sum;
          }
          store_chunk(values, {plane * points + first, count}, y);
        }
      }
    });
  });
}

void register_grid_ops(OpRegistry& registry) { registry.add<GridSample, AffineGrid>(); }

}  // namespace fractile
