// Winograd's F(m x m, 3 x 3), at (m + 2)^2 points.
#include <algorithm>

#include "kernels/conv/tiled.hpp"

#define HWY_TARGET_INCLUDE "kernels/conv/winograd.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

using hn::Add;
using hn::Sub;

HWY_INLINE Floats times(float factor, Floats a) { return hn::Mul(splat(factor), a); }

// The transforms along one axis, each in place at the start of an array of m + 2 vectors.
template <int kTile>
struct Transforms;

// At the points 0, 1, -1 and infinity.
template <>
struct Transforms<2> {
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

template <int kTile>
class WinogradConv final : public TiledConv {
 public:
  WinogradConv(const ConvProblem& p, Threads threads) : TiledConv(p, tiling(p), threads) {}

  static Tiling tiling(const ConvProblem& p) {
    return {p.batch * ceil_div(p.height.output, kTile) * ceil_div(p.width.output, kTile),
            ceil_div(p.width.output, kTile),
            kSize,
            kSize,
            kSize * kSize,
            kTile * kTile,
            round_up(p.in_channels, kLanes),
            kTile == 2 ? cost::kWinograd2 : cost::kWinograd4};
  }

 private:
  static constexpr int kSize = kTile + 2;

  // A tile's first output.
  struct Place {
    int64_t image, y, x;
  };

  Place place(int64_t tile) const {
    const int64_t across = ceil_div(output_.width, kTile);
    const int64_t down = ceil_div(output_.height, kTile);
    return {tile / across / down, tile / across % down * kTile, tile % across * kTile};
  }

  int64_t pixels_before(int64_t tile) const override {
    const Place next = place(round_up(tile, ceil_div(output_.width, kTile)));
    return (next.image * output_.height + next.y) * output_.width;
  }

  TileOutputs outputs_of(int64_t tile) const override {
    const Place at = place(tile);
    return {at.image, at.y, at.x, std::min<int64_t>(kTile, output_.height - at.y),
            std::min<int64_t>(kTile, output_.width - at.x)};
  }

  void transform_filter(const float* from, int64_t width, float* to, int64_t point_stride) const override {
    const int64_t floats = kLanes * width;
    for (const float* end = from + floats; from != end; from += kLanes, to += kLanes) {
      Floats half[3][kSize];
      FRACTILE_UNROLL for (int x = 0; x < 3; ++x) {
        FRACTILE_UNROLL for (int y = 0; y < 3; ++y) half[x][y] = load(from + (y * 3 + x) * floats);
        Transforms<kTile>::filter(half[x]);
      }
      float* point = to;
      FRACTILE_UNROLL for (int y = 0; y < kSize; ++y) {
        Floats row[kSize] = {half[0][y], half[1][y], half[2][y]};
        Transforms<kTile>::filter(row);
        FRACTILE_UNROLL for (int x = 0; x < kSize; ++x, point += point_stride) {
          asm("" : "+r"(point));  // Keeps the compiler from computing every address in advance, and spilling them.
          store(row[x], point);
        }
      }
    }
  }

  void transform_inputs(Range tiles, const float* input, Points to) const override {
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, to.data += to.tile_stride) {
      transform_input(place(tile), input, to);
    }
  }

  HWY_INLINE void transform_input(const Place& place, const float* input, Points to) const {
    const int64_t top = place.y - problem_.height.pad_begin;
    const int64_t left = place.x - problem_.width.pad_begin;
    unsigned inside[kSize] = {};  // Bit y of entry x.
    for (int y = 0; y < kSize; ++y) inside[0] |= (top + y >= 0 && top + y < input_.height ? 1U : 0U) << y;
    for (int x = kSize - 1; x >= 0; --x) inside[x] = left + x >= 0 && left + x < input_.width ? inside[0] : 0;
    const int64_t pixel = input_.strides.row;
    const int64_t pitch = input_.width * pixel;
    int64_t corner = place.image * input_.image_floats + top * pitch + left * pixel;
    for (int64_t c = 0; c < to.tile_stride; c += kLanes, corner += input_.strides.block) {
      transform_square<kSize, kSize, kSize, Transforms<kTile>::input>(
          [&](int y, int x) HWY_ATTR {
            return HWY_LIKELY((inside[x] >> y & 1) != 0) ? load(input + (corner + y * pitch + x * pixel)) : zeros();
          },
          [&](int y, const Floats* row) HWY_ATTR {
            FRACTILE_UNROLL for (int x = 0; x < kSize; ++x)
                store(row[x], to.data + c + (y * kSize + x) * to.point_stride);
          });
    }
  }

  void transform_outputs(Range tiles, Range columns, Points sums, const ConvArguments& arguments) const override {
    const RowWriter writer(output_at(problem_, arguments, output_.strides, 0));
    const int64_t pitch = output_.width * output_.strides.row;
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, sums.data += sums.tile_stride) {
      const Place at = place(tile);
      const int64_t corner = at.image * output_.image_floats + at.y * pitch + at.x * output_.strides.row;
      const int64_t rows = output_.height - at.y;
      const int64_t pixels = std::min<int64_t>(kTile, output_.width - at.x);
      for (int64_t column = columns.begin; column < columns.end; column += kLanes) {
        const float* from = sums.data + (column - columns.begin);
        transform_square<kSize, kSize, kTile, Transforms<kTile>::output>(
            [&](int y, int x) HWY_ATTR { return load(from + (y * kSize + x) * sums.point_stride); },
            [&](int y, const Floats* row) HWY_ATTR {
              if (y < rows) writer.write<kTile>(row, corner + y * pitch, pixels, column, columns.end - column);
            });
      }
    }
  }
};

bool applies(const ConvProblem& p) {
  const auto fits = [](const ConvAxis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  return fits(p.height) && fits(p.width) && can_be_tiled(p);
}

ConvMethod method2() { return TiledConv::method<WinogradConv<2>>("winograd2", applies); }
ConvMethod method4() { return TiledConv::method<WinogradConv<4>>("winograd4", applies); }

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

ConvMethod winograd2_conv() { return FRACTILE_DISPATCH(method2)(); }
ConvMethod winograd4_conv() { return FRACTILE_DISPATCH(method4)(); }

}  // namespace fractile::kernels
#endif
