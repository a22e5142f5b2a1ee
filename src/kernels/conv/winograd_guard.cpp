#include "kernels/conv/winograd_guard.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/machine.hpp"
#include "kernels/gemm/paired.hpp"

#define HWY_TARGET_INCLUDE "kernels/conv/winograd_guard.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// A pixel this many times smaller than its tile's largest still has an error of about 1e-4 of its own size at worst.
constexpr float kWidestRange = 32;
// The transforms amplify values a few hundred times, and must not overflow where the direct sum would not.
constexpr float kLargestSize = 1e27F;

// The size of each pixel: the weighted sum of its channels' magnitudes.
HWY_INLINE Floats sizes_of(const float* const (&pixels)[kLanes], int64_t block_stride, const float* weights,
                           int64_t channels) {
  Floats sums[kLanes];
  FRACTILE_UNROLL for (Floats& sum : sums) sum = zeros();
  for (int64_t c = 0, offset = 0; c < channels; c += kLanes, offset += block_stride) {
    const Floats weight = load(weights + c);
    FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) add_product(sums[i], hn::Abs(load(pixels[i] + offset)), weight);
  }
  return sum_each(sums);
}

}  // namespace

bool has_like_sizes(const PixelGrid& grid, int64_t block_stride, const float* weights, int64_t channels) {
  Floats largest = zeros();
  Floats least = splat(kInfinity);
  for (int64_t y = 0; y < grid.rows; ++y) {
    const float* row = grid.first + y * grid.row_stride;
    for (int64_t x = 0; x < grid.columns; x += kLanes) {
      const float* pixels[kLanes];
      FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) {
        pixels[i] = row + std::min(x + i, grid.columns - 1) * grid.column_stride;
      }
      const Floats sizes = sizes_of(pixels, block_stride, weights, channels);
      if (!hn::AllTrue(kFloats, hn::Lt(sizes, splat(kLargestSize)))) return false;
      largest = hn::Max(largest, sizes);
      least = hn::Min(least, sizes);
    }
  }
  return Maximum::of_lanes(largest) <= kWidestRange * Minimum::of_lanes(least);
}

void copy_pixel(const float* pixel, int64_t block_stride, int64_t channels, float* to, int64_t to_stride) {
  for (int64_t c = 0; c < channels; c += kLanes, to += to_stride)
    store(pixel != nullptr ? load(pixel + c / kLanes * block_stride) : zeros(), to);
}

void store_pixel(const Output& output, Range columns, float* sums) {
  store_sums(output, {0, 1, columns.begin, columns.size()}, sums);
}

// NaN if one of them is.
float largest_magnitude(const float* first, int64_t rows, int64_t row_stride, int64_t width) {
  Floats largest = zeros();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t j = 0; j < width; j += kLanes)
      largest = Maximum::combine(largest, hn::Abs(load(first + row * row_stride + j)));
  }
  return Maximum::of_lanes(largest);
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {
namespace {

constexpr int64_t kRowsAtOnce = 24;

bool can_miss_image(const ConvAxis& axis) {
  return axis.pad_begin > (axis.kernel - 1) * axis.dilation ||
         (axis.output - 1) * axis.stride - axis.pad_begin >= axis.input;
}

int64_t filter_floats(const ConvProblem& p) {
  return product_kernels().packed_floats(tiled_filter_rows(p), p.out_channels);
}

}  // namespace

int64_t tiled_filter_rows(const ConvProblem& p) { return p.taps() * round_up(p.in_channels, float_lanes()); }

int64_t tiled_filter_floats(const ConvProblem& p) { return round_up(filter_floats(p) + p.in_channels, kLineFloats); }

void pack_tiled_filter(const ConvProblem& p, const float* filter, float* packed, Threads threads) {
  const ProductKernels& kernels = product_kernels();
  const int64_t lanes = kernels.lanes;
  const int64_t taps = p.taps();
  const int64_t rows = tiled_filter_rows(p);
  const auto row_of = [&](int64_t c) { return c / lanes * taps * lanes + c % lanes; };
  if (p.in_channels % lanes != 0) std::fill_n(packed, filter_floats(p), 0.0F);
  for_each_filter_piece(p, filter, threads, [&](const FilterPiece& piece) {
    const float* from = piece.values;
    for (int64_t c = piece.rows.begin / taps; c < piece.rows.end / taps; ++c) {
      float* to = packed + piece.columns.begin * rows + row_of(c) * piece.width;
      for (int64_t tap = 0; tap < taps; ++tap, from += piece.width)
        std::copy_n(from, piece.width, to + tap * lanes * piece.width);
    }
  });
  const int64_t k = taps * p.in_channels;
  const std::span weights(packed + filter_floats(p), round_up(p.in_channels, lanes));
  std::ranges::fill(weights, 0.0F);
  bool is_direct = false;
  for (int64_t column = 0; column < p.out_channels; ++column) is_direct |= is_coarse(filter + column * k, k);
  float largest = std::numeric_limits<float>::min();
  for (int64_t column = 0; column < p.out_channels; column += kernels.panel_columns) {
    const int64_t width = kernels.panel_width(p.out_channels, column);
    for (int64_t c = 0; c < p.in_channels; ++c) {
      const float size =
          FRACTILE_DISPATCH(largest_magnitude)(packed + column * rows + row_of(c) * width, taps, lanes * width, width);
      is_direct |= !std::isfinite(size);
      weights[c] = std::max(weights[c], size);
      largest = std::max(largest, size);
    }
  }
  // No channel weighs so little that a value near overflow could hide in it. A weight of NaN turns every tile away.
  constexpr float kLeastShare = 0x1p-20F;
  for (float& weight : weights) {
    weight = is_direct ? NAN : std::max(weight / largest, kLeastShare) * std::max(largest, 1.0F);
  }
}

TileGuard::TileGuard(const ConvProblem& problem)
    : problem_(problem),
      input_(input_form(problem)),
      output_(output_form(problem)),
      filter_floats_(filter_floats(problem)),
      has_windows_of_padding_(can_miss_image(problem.height) || can_miss_image(problem.width)) {}

bool TileGuard::admits(const TileInputs& tiles, const float* input, const float* packed) const {
  const Range rows{std::max<int64_t>(tiles.rows.begin, 0), std::min(tiles.rows.end, input_.height)};
  Range columns{tiles.columns.begin, std::min(tiles.columns.end, input_.width)};
  if (columns.begin < 0) columns.begin += round_up(-columns.begin, tiles.step);
  if (rows.size() <= 0 || columns.size() <= 0) return false;
  if (has_windows_of_padding_ && (rows.size() < tiles.rows.size() || columns.size() < tiles.columns.size()))
    return false;
  const int64_t pixel = input_.strides.row;
  const PixelGrid grid{input + tiles.image * input_.image_floats + (rows.begin * input_.width + columns.begin) * pixel,
                       rows.size(), input_.width * pixel, ceil_div(columns.size(), tiles.step), tiles.step * pixel};
  return FRACTILE_DISPATCH(has_like_sizes)(grid, input_.strides.block, packed + filter_floats_, problem_.in_channels);
}

int64_t TileGuard::scratch_floats() const {
  return kRowsAtOnce * (tiled_filter_rows(problem_) + round_up(problem_.out_channels, float_lanes()));
}

void TileGuard::gather_window(const float* input, int64_t image, int64_t y, int64_t x, float* row) const {
  const ConvAxis& height = problem_.height;
  const ConvAxis& width = problem_.width;
  const auto copy = FRACTILE_DISPATCH(copy_pixel);
  const int64_t lanes = float_lanes();
  for (int64_t tap = 0; tap < problem_.taps(); ++tap) {
    const int64_t from_y = y * height.stride - height.pad_begin + tap / width.kernel * height.dilation;
    const int64_t from_x = x - width.pad_begin + tap % width.kernel * width.dilation;
    const bool is_inside = from_y >= 0 && from_y < height.input && from_x >= 0 && from_x < width.input;
    const int64_t offset = image * input_.image_floats + (from_y * width.input + from_x) * input_.strides.row;
    copy(is_inside ? input + offset : nullptr, input_.strides.block, problem_.in_channels, row + tap * lanes,
         problem_.taps() * lanes);
  }
}

void TileGuard::convolve(FunctionRef<bool(TileOutputs&)> next, Range columns, const ConvArguments& arguments,
                         const float* packed, float* scratch) const {
  const int64_t k = tiled_filter_rows(problem_);
  const int64_t n = round_up(columns.size(), float_lanes());
  float* sums = scratch + kRowsAtOnce * k;
  std::array<int64_t, kRowsAtOnce> offsets{};
  int64_t rows = 0;
  const auto finish_rows = [&] {
    product_kernels().multiply({.m = rows,
                                .n = n,
                                .k = k,
                                .a = scratch,
                                .a_stride = k,
                                .b = packed + columns.begin * k,
                                .output = {.c = sums, .c_strides = {n}}});
    for (int64_t row = 0; row < rows; ++row) {
      const Output output = output_at(problem_, arguments, output_.strides, offsets[row]);
      FRACTILE_DISPATCH(store_pixel)(output, columns, sums + row * n);
    }
    rows = 0;
  };
  for (TileOutputs tile{}; next(tile);) {
    for (int64_t pixel = 0; pixel < tile.rows * tile.columns; ++pixel) {
      const int64_t y = tile.y + pixel / tile.columns;
      const int64_t x = tile.x + pixel % tile.columns * problem_.width.dilation;
      gather_window(arguments.input, tile.image, y, x, scratch + rows * k);
      offsets[rows] = tile.image * output_.image_floats + (y * output_.width + x) * output_.strides.row;
      if (++rows == kRowsAtOnce) finish_rows();
    }
  }
  finish_rows();
}

}  // namespace fractile::kernels
#endif
