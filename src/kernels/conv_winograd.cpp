// Winograd's F(m x m, 3 x 3). A block of input tiles is transformed, multiplied with the transformed filter at each of
// the (m + 2)^2 points, and transformed back, all in one task's scratch memory.
#include <algorithm>

#include "kernels/conv_method.hpp"
#include "kernels/isa.hpp"
#include "kernels/machine.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv_winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/output-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

using hn::Add;
using hn::Sub;

HWY_INLINE Floats plus_times(Floats a, float factor, Floats b) { return hn::MulAdd(splat(factor), b, a); }
HWY_INLINE Floats times(float factor, Floats a) { return hn::Mul(splat(factor), a); }

// The transforms along one axis, each in place at the start of an array of m + 2 vectors.
template <int kTile>
struct Transforms;

// At the points 0, 1, -1 and infinity.
template <>
struct Transforms<2> {
  static constexpr int kInputOperations = 130;  // Per tile and vector of channels, with the loads and stores.
  static constexpr int kOutputOperations = 160;

  static HWY_INLINE void filter(Floats (&g)[4]) {
    const Floats ends = Add(g[0], g[2]);
    g[3] = g[2];
    g[2] = times(0.5F, Sub(ends, g[1]));
    g[1] = times(0.5F, Add(ends, g[1]));
  }
  static HWY_INLINE void input(Floats (&d)[4]) {
    const Floats d1 = d[1];
    d[0] = Sub(d[0], d[2]);
    d[1] = Add(d1, d[2]);
    d[2] = Sub(d[2], d1);
    d[3] = Sub(d[3], d1);
  }
  static HWY_INLINE void output(Floats (&m)[4]) {
    m[0] = Add(m[0], Add(m[1], m[2]));
    m[1] = Add(Sub(m[1], m[2]), m[3]);
  }
};

// At the points 0, a, -a, b, -b and infinity. These a and b have several times less rounding error than 1 and 2.
template <>
struct Transforms<4> {
  static constexpr int kInputOperations = 400;
  static constexpr int kOutputOperations = 500;
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kA2 = kA * kA;
  static constexpr float kB2 = kB * kB;

  static HWY_INLINE void filter(Floats (&g)[6]) {
    constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2));
    constexpr float kScaleB = 1 / (2 * kB2 * (kB2 - kA2));
    const Floats even_a = plus_times(g[0], kA2, g[2]);
    const Floats even_b = plus_times(g[0], kB2, g[2]);
    const Floats odd = g[1];
    g[5] = g[2];
    g[0] = times(1 / (kA2 * kB2), g[0]);
    g[1] = times(kScaleA, plus_times(even_a, kA, odd));
    g[2] = times(kScaleA, plus_times(even_a, -kA, odd));
    g[3] = times(kScaleB, plus_times(even_b, kB, odd));
    g[4] = times(kScaleB, plus_times(even_b, -kB, odd));
  }
  static HWY_INLINE void input(Floats (&d)[6]) {
    const Floats even_a = plus_times(d[4], -kB2, d[2]);
    const Floats odd_a = plus_times(d[3], -kB2, d[1]);
    const Floats even_b = plus_times(d[4], -kA2, d[2]);
    const Floats odd_b = plus_times(d[3], -kA2, d[1]);
    d[0] = plus_times(plus_times(d[4], -(kA2 + kB2), d[2]), kA2 * kB2, d[0]);
    d[5] = plus_times(plus_times(d[5], -(kA2 + kB2), d[3]), kA2 * kB2, d[1]);
    d[1] = plus_times(even_a, kA, odd_a);
    d[2] = plus_times(even_a, -kA, odd_a);
    d[3] = plus_times(even_b, kB, odd_b);
    d[4] = plus_times(even_b, -kB, odd_b);
  }
  static HWY_INLINE void output(Floats (&m)[6]) {
    const Floats sum_a = Add(m[1], m[2]);
    const Floats sum_b = Add(m[3], m[4]);
    const Floats difference_a = Sub(m[1], m[2]);
    const Floats difference_b = Sub(m[3], m[4]);
    m[0] = Add(m[0], Add(sum_a, sum_b));
    m[1] = plus_times(times(kA, difference_a), kB, difference_b);
    m[2] = plus_times(times(kA2, sum_a), kB2, sum_b);
    m[3] = plus_times(plus_times(m[5], kA2 * kA, difference_a), kB2 * kB, difference_b);
  }
};

// Transforms a square of kIn by kIn values down its columns, then along its rows: load_at(y, x) gives the values,
// and take_row(y, row) receives the kOut rows of results.
template <int kSize, int kIn, int kOut, void (*kTransform)(Floats (&)[kSize]), class Load, class Take>
HWY_INLINE void transform_square(const Load& load_at, const Take& take_row) {
  Floats half[kOut][kSize];
  for (int x = 0; x < kIn; ++x) {
    Floats column[kSize];
    FRACTILE_UNROLL for (int y = 0; y < kIn; ++y) column[y] = load_at(y, x);
    kTransform(column);
    FRACTILE_UNROLL for (int y = 0; y < kOut; ++y) half[y][x] = column[y];
  }
  for (int y = 0; y < kOut; ++y) {
    Floats row[kSize];
    FRACTILE_UNROLL for (int x = 0; x < kIn; ++x) row[x] = half[y][x];
    kTransform(row);
    take_row(y, row);
  }
}

// The packed filter is one packed matrix of input by output channels for each point.
template <int kTile>
void pack(const ConvProblem& p, const float* filter, float* packed, Threads threads) {
  constexpr int kSize = kTile + 2;
  const int64_t matrix_floats = p.in_channels * round_up(p.out_channels, kLanes);
  for_each_filter_piece(p, filter, threads, [&](const FilterPiece& piece) HWY_ATTR {
    for (int64_t c = 0; c < piece.rows.size() / 9; ++c) {
      for (int64_t j = 0; j < piece.width; j += kLanes) {
        const float* from = piece.values + c * 9 * piece.width + j;
        float* to = packed + piece.columns.begin * p.in_channels + (piece.rows.begin / 9 + c) * piece.width + j;
        transform_square<kSize, 3, kSize, Transforms<kTile>::filter>(
            [&](int y, int x) HWY_ATTR { return load(from + (y * 3 + x) * piece.width); },
            [&](int y, const Floats* row) HWY_ATTR {
              FRACTILE_UNROLL for (int x = 0; x < kSize; ++x) store(row[x], to + (y * kSize + x) * matrix_floats);
            });
      }
    }
  });
}

template <int kTile>
class WinogradConv final : public Conv {
 public:
  WinogradConv(const ConvProblem& p, Threads threads)
      : problem_(p),
        input_(input_form(p)),
        output_(output_form(p)),
        tiles_down_(ceil_div(p.height.output, kTile)),
        tiles_across_(ceil_div(p.width.output, kTile)),
        tiles_(p.batch * tiles_down_ * tiles_across_),
        channels_(round_up(p.in_channels, kLanes)) {
    // Fewer tiles would wait for the filter, which passes by once for each block of them.
    constexpr int64_t kFewestTiles = 36;
    const int64_t tile_floats = kPoints * (channels_ + p.out_channels);
    split_ = split_products({.m = tiles_,
                             .n = p.out_channels,
                             .k = kPoints * p.in_channels,
                             .most_rows = std::max(kFewestTiles, rows_in_cache(tile_floats)),
                             .row_floats = static_cast<double>(kTile * kTile * channels_),
                             .row_setup_ns = static_cast<double>(channels_) / kLanes *
                                             Transforms<kTile>::kInputOperations * Machine::kFmaNs,
                             .finishing_operations = Transforms<kTile>::kOutputOperations +
                                                     kTile * kTile * activation_operations(p.activation)},
                            threads);
    if (split_.blocks() == 0) return;
    const int64_t tiles = ceil_div(tiles_, split_.row_blocks);
    const int64_t panel = kernels_->panel_columns;
    columns_ = std::min(round_up(p.out_channels, kLanes),
                        ceil_div(ceil_div(p.out_channels, panel), split_.column_blocks) * panel);
    inputs_stride_ = odd_lines(tiles * channels_);
    sums_stride_ = odd_lines(tiles * columns_);
  }

  double estimate_ns() const override { return split_.estimate_ns; }
  size_t workspace_bytes() const override { return split_.threads.count() * scratch_floats() * sizeof(float); }

  void run(const ConvArguments& arguments, void* workspace) const override {
    split_.threads.run(split_.blocks(), [&](int64_t task, int worker) HWY_ATTR {
      float* inputs = static_cast<float*>(workspace) + worker * scratch_floats();
      float* sums = inputs + kPoints * inputs_stride_;
      const Range tiles = part_of(tiles_, split_.row_blocks, task % split_.row_blocks);
      const Range columns =
          part_of(problem_.out_channels, split_.column_blocks, task / split_.row_blocks, kernels_->panel_columns);
      for (int64_t i = 0; i < tiles.size(); ++i)
        transform_input(place(tiles.begin + i), arguments.input, inputs + i * channels_);
      multiply(tiles.size(), columns, inputs, arguments.filter, sums);
      for (int64_t i = 0; i < tiles.size(); ++i)
        transform_output(place(tiles.begin + i), columns, sums + i * columns_, arguments);
    });
  }

 private:
  static constexpr int kSize = kTile + 2;
  static constexpr int kPoints = kSize * kSize;

  // A tile's first output.
  struct Place {
    int64_t image, y, x;
  };

  // An odd number of cache lines between points spreads them over the sets of a cache.
  static int64_t odd_lines(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }
  int64_t scratch_floats() const { return kPoints * (inputs_stride_ + sums_stride_); }
  Place place(int64_t tile) const {
    const int64_t row = tile / tiles_across_;
    return {row / tiles_down_, row % tiles_down_ * kTile, tile % tiles_across_ * kTile};
  }

  HWY_NOINLINE void transform_input(const Place& place, const float* input, float* to) const {
    const int64_t top = place.y - problem_.height.pad_begin;
    const int64_t left = place.x - problem_.width.pad_begin;
    unsigned inside[kSize] = {};  // Bit y of entry x.
    for (int y = 0; y < kSize; ++y) inside[0] |= (top + y >= 0 && top + y < input_.height ? 1U : 0U) << y;
    for (int x = kSize - 1; x >= 0; --x) inside[x] = left + x >= 0 && left + x < input_.width ? inside[0] : 0;
    const int64_t pixel = input_.strides.row;
    const int64_t pitch = input_.width * pixel;
    const int64_t stride = inputs_stride_;
    int64_t corner = place.image * input_.image_floats + top * pitch + left * pixel;
    for (int64_t c = 0; c < channels_; c += kLanes, corner += input_.strides.block) {
      transform_square<kSize, kSize, kSize, Transforms<kTile>::input>(
          [&](int y, int x) HWY_ATTR {
            return HWY_LIKELY((inside[x] >> y & 1) != 0) ? load(input + (corner + y * pitch + x * pixel)) : zeros();
          },
          [&](int y, const Floats* row) HWY_ATTR {
            FRACTILE_UNROLL for (int x = 0; x < kSize; ++x) store(row[x], to + c + (y * kSize + x) * stride);
          });
    }
  }

  void multiply(int64_t tiles, Range columns, const float* inputs, const float* filter, float* sums) const {
    const int64_t k = problem_.in_channels;
    const int64_t matrix_floats = kernels_->packed_floats(k, problem_.out_channels);
    Product product{.m = tiles,
                    .n = round_up(columns.size(), kLanes),
                    .k = k,
                    .a_stride = channels_,
                    .cold_b = true,
                    .output = {.c_strides = {columns_}}};
    for (int point = 0; point < kPoints; ++point) {
      product.a = inputs + point * inputs_stride_;
      product.b = filter + point * matrix_floats + columns.begin * k;
      product.next_b = point + 1 < kPoints ? product.b + matrix_floats : nullptr;
      product.output.c = sums + point * sums_stride_;
      kernels_->multiply(product);
    }
  }

  HWY_NOINLINE void transform_output(const Place& place, Range columns, const float* sums,
                                     const ConvArguments& arguments) const {
    const int64_t pixel = output_.strides.row;
    const int64_t width = output_.width;
    const int64_t stride = sums_stride_;
    const Output output = output_at(problem_, arguments, output_.strides,
                                    place.image * output_.image_floats + (place.y * width + place.x) * pixel);
    const int64_t rows = std::min<int64_t>(kTile, output_.height - place.y);
    const int64_t pixels = std::min<int64_t>(kTile, width - place.x);
    const Bounds bounds(output.activation);
    const bool simple = is_simple(output);
    for (int64_t column = columns.begin; column < columns.end; column += kLanes, sums += kLanes) {
      const int64_t count = std::min<int64_t>(kLanes, columns.end - column);
      const Floats bias = output.bias != nullptr && count == kLanes ? load(output.bias + column) : zeros();
      const int64_t corner = offset_of(output.c_strides, 0, column);
      const auto store_row = [&](int y, const Floats* row) HWY_ATTR {
        if (y >= rows) return;
        if (!simple || count < kLanes) {
          HWY_ALIGN float values[kTile * kLanes];
          FRACTILE_UNROLL for (int x = 0; x < kTile; ++x) store(row[x], values + x * kLanes);
          return store_sums(output, {y * width, pixels, column, count}, values);
        }
        FRACTILE_UNROLL for (int x = 0; x < kTile; ++x) {
          if (x >= pixels) break;
          const int64_t offset = corner + (y * width + x) * pixel;
          Floats value = Add(row[x], bias);
          if (output.addend != nullptr) value = Add(value, load(output.addend + offset));
          store(clamp(value, splat(bounds.low), splat(bounds.high)), output.c + offset);
        }
      };
      transform_square<kSize, kSize, kTile, Transforms<kTile>::output>(
          [&](int y, int x) HWY_ATTR { return load(sums + (y * kSize + x) * stride); }, store_row);
    }
  }

  const ProductKernels* kernels_ = &product_kernels();
  ConvProblem problem_;
  ImageForm input_;
  ImageForm output_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t tiles_;
  Split split_;
  // Scratch holds inputs as [point][tile][channels_], then sums as [point][tile][columns_].
  int64_t channels_;
  int64_t columns_ = 0;
  int64_t inputs_stride_ = 0;
  int64_t sums_stride_ = 0;
};

}  // namespace

void pack_winograd(int tile, const ConvProblem& p, const float* filter, float* packed, Threads threads) {
  (tile == 2 ? pack<2> : pack<4>)(p, filter, packed, threads);
}

std::unique_ptr<const Conv> make_winograd(int tile, const ConvProblem& p, Threads threads) {
  if (tile == 2) return std::make_unique<WinogradConv<2>>(p, threads);
  return std::make_unique<WinogradConv<4>>(p, threads);
}

}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {
namespace {

HWY_EXPORT(pack_winograd);
HWY_EXPORT(make_winograd);

bool applies(const ConvProblem& p) {
  const auto fits = [](const ConvAxis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  const bool whole_vectors = p.input_layout == ImageLayout::kBlocked ||
                             (p.input_layout == ImageLayout::kChannelsLast && p.in_channels % float_lanes() == 0);
  return fits(p.height) && fits(p.width) && p.groups == 1 && !p.transposed && whole_vectors &&
         p.output_layout != ImageLayout::kPlain;
}

template <int kTile>
constexpr ConvMethod winograd_method(std::string_view name) {
  return {name, applies,
          [](const ConvProblem& p) {
            return (kTile + 2) * (kTile + 2) * product_kernels().packed_floats(p.in_channels, p.out_channels);
          },
          [](const ConvProblem& p, const float* filter, float* packed, Threads threads) {
            active_isa();
            HWY_DYNAMIC_DISPATCH(pack_winograd)(kTile, p, filter, packed, threads);
          },
          [](const ConvProblem& p, Threads threads) {
            active_isa();
            return HWY_DYNAMIC_DISPATCH(make_winograd)(kTile, p, threads);
          }};
}

}  // namespace

const ConvMethod kWinograd2Conv = winograd_method<2>("winograd2");
const ConvMethod kWinograd4Conv = winograd_method<4>("winograd4");

}  // namespace fractile::kernels
#endif
