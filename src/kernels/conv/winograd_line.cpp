// Winograd's F(m, r) along rows, at eight points, so that m + r = 9. A longer filter is cut into pieces of r taps,
// which are multiplied as if they were more channels. With dilation, the outputs of a tile lie that far apart.
#include <algorithm>

#include "kernels/conv/tiled.hpp"

#define HWY_TARGET_INCLUDE "kernels/conv/winograd_line.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// The points are 0, these and their negatives in turn, and infinity.
constexpr int kPairs = 3;
constexpr int kPoints = 2 * kPairs + 2;
constexpr float kRoots[kPairs] = {1, 0.5F, 2};
constexpr int kMostOutputs = 6;

constexpr float root_squared(int pair) { return kRoots[pair % kPairs] * kRoots[pair % kPairs]; }
constexpr float kSumOfSquares = root_squared(0) + root_squared(1) + root_squared(2);
constexpr float kProductOfSquares = root_squared(0) * root_squared(1) * root_squared(2);
constexpr float kSumOfProducts =
    root_squared(0) * root_squared(1) + root_squared(1) * root_squared(2) + root_squared(2) * root_squared(0);

// The cut of a filter that takes the fewest multiplications.
struct Cut {
  explicit Cut(const ConvProblem& p) : channels(round_up(p.in_channels, kLanes)) {
    for (int64_t more = taps + 1; more <= 5; ++more) {
      if (ceil_div(p.width.kernel, more) * outputs() < ceil_div(p.width.kernel, taps) * (kPoints + 1 - more))
        taps = more;
    }
    pieces = ceil_div(p.width.kernel, taps);
  }
  int64_t outputs() const { return kPoints + 1 - taps; }
  int64_t depth() const { return pieces * channels; }

  int64_t taps = kPoints + 1 - kMostOutputs;
  int64_t pieces;
  int64_t channels;
};

// Each result applies to the inputs the polynomial whose roots are all the other finite points.
HWY_INLINE void transform_input(const Floats (&d)[kPoints], float* to, int64_t stride) {
  FRACTILE_UNROLL for (int odd = 0; odd < 2; ++odd) {
    const Floats* x = d + odd;
    const Floats sum = plus_times(plus_times(x[6], -kSumOfSquares, x[4]), kSumOfProducts, x[2]);
    store(plus_times(sum, -kProductOfSquares, x[0]), to + odd * (kPoints - 1) * stride);
  }
  FRACTILE_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
    const float sum = root_squared(pair + 1) + root_squared(pair + 2);
    const float product = root_squared(pair + 1) * root_squared(pair + 2);
    const Floats even = plus_times(plus_times(d[6], -sum, d[4]), product, d[2]);
    const Floats odd = plus_times(plus_times(d[5], -sum, d[3]), product, d[1]);
    store(plus_times(even, kRoots[pair], odd), to + (2 * pair + 1) * stride);
    store(plus_times(even, -kRoots[pair], odd), to + (2 * pair + 2) * stride);
  }
}

HWY_INLINE void transform_output(const float* from, int64_t stride, int64_t outputs, Floats (&y)[kMostOutputs]) {
  const Floats at_infinity = load(from + (kPoints - 1) * stride);
  FRACTILE_UNROLL for (int i = 0; i < kMostOutputs; ++i) y[i] = i >= 3 && i == outputs - 1 ? at_infinity : zeros();
  y[0] = load(from);
  FRACTILE_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
    const Floats positive = load(from + (2 * pair + 1) * stride);
    const Floats negative = load(from + (2 * pair + 2) * stride);
    const Floats parts[2] = {hn::Add(positive, negative), hn::Sub(positive, negative)};
    float power = 1;
    FRACTILE_UNROLL for (int i = 0; i < kMostOutputs; ++i, power *= kRoots[pair]) {
      y[i] = plus_times(y[i], power, parts[i % 2]);
    }
  }
}

// Evaluates pieces of kTaps taps, as polynomials, at each point. Only the first `present` taps exist.
template <int kTaps>
void transform_taps(const float* from, int64_t floats, int64_t present, float* to, int64_t stride) {
  for (const float* end = from + floats; from != end; from += kLanes, to += kLanes) {
    Floats taps[kTaps];
    FRACTILE_UNROLL for (int i = 0; i < kTaps; ++i) taps[i] = i < present ? load(from + i * floats) : zeros();
    store(hn::Mul(taps[0], splat(-1 / kProductOfSquares)), to);
    store(taps[kTaps - 1], to + (kPoints - 1) * stride);
    FRACTILE_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      const float square = root_squared(pair);
      float factor = 1 / (2 * square * (square - root_squared(pair + 1)) * (square - root_squared(pair + 2)));
      Floats parts[2];
      FRACTILE_UNROLL for (int i = 0; i < kTaps; ++i, factor *= kRoots[pair]) parts[i % 2] =
          i < 2 ? hn::Mul(taps[i], splat(factor)) : plus_times(parts[i % 2], factor, taps[i]);
      store(hn::Add(parts[0], parts[1]), to + (2 * pair + 1) * stride);
      store(hn::Sub(parts[0], parts[1]), to + (2 * pair + 2) * stride);
    }
  }
}

class LineConv final : public TiledConv {
 public:
  LineConv(const ConvProblem& p, Threads threads) : TiledConv(p, tiling(p), threads), cut_(p), across_(across(p)) {}

  static Tiling tiling(const ConvProblem& p) {
    const Cut cut(p);
    return {p.batch * p.height.output * across(p),
            across(p),
            1,
            (cut.pieces - 1) * cut.taps + kPoints,
            kPoints,
            cut.outputs(),
            cut.depth(),
            cost::kWinogradLine};
  }

 private:
  // A tile's first output, which steps from tile to tile without dividing.
  struct Place {
    Place(const LineConv& conv, int64_t tile)
        : conv(conv),
          image(tile / conv.across_ / conv.output_.height),
          y(tile / conv.across_ % conv.output_.height),
          index(tile % conv.across_),
          phase(index % conv.problem_.width.dilation),
          x((index - phase) * conv.cut_.outputs() + phase) {}

    void advance() {
      ++x;
      if (++phase == conv.problem_.width.dilation) x += std::exchange(phase, 0) * (conv.cut_.outputs() - 1);
      if (++index < conv.across_) return;
      index = phase = x = 0;
      if (++y < conv.output_.height) return;
      y = 0;
      ++image;
    }

    const LineConv& conv;
    int64_t image, y, index, phase, x;
  };

  static int64_t across(const ConvProblem& p) {
    const int64_t span = Cut(p).outputs() * p.width.dilation;
    return p.width.output / span * p.width.dilation + std::min(p.width.output % span, p.width.dilation);
  }

  int64_t pixels_before(int64_t tile) const override {
    return tile / across_ * output_.width + std::min(output_.width, tile % across_ * cut_.outputs());
  }

  int64_t outputs_from(int64_t x) const {
    const int64_t room = output_.width - x;
    return room >= cut_.outputs() * problem_.width.dilation ? cut_.outputs() : ceil_div(room, problem_.width.dilation);
  }

  TileOutputs outputs_of(int64_t tile) const override {
    const Place at(*this, tile);
    return {at.image, at.y, at.x, 1, outputs_from(at.x)};
  }

  void transform_filter(const float* from, int64_t width, float* to, int64_t point_stride) const override {
    const auto transform = cut_.taps == 3 ? transform_taps<3> : cut_.taps == 4 ? transform_taps<4> : transform_taps<5>;
    const int64_t floats = kLanes * width;
    for (int64_t tap = 0; tap < problem_.width.kernel; tap += cut_.taps, to += floats)
      transform(from + tap * floats, floats, problem_.width.kernel - tap, to, point_stride);
  }

  void transform_inputs(Range tiles, const float* input, Points to) const override {
    const int64_t dilation = problem_.width.dilation;
    const int64_t step = dilation * input_.strides.row;
    const int64_t block = input_.strides.block;
    Place place(*this, tiles.begin);
    for (int64_t tile = 0; tile < tiles.size(); ++tile, place.advance(), to.data += to.tile_stride) {
      const int64_t y = place.y * problem_.height.stride - problem_.height.pad_begin;
      const auto width = static_cast<size_t>(y >= 0 && y < input_.height ? input_.width : 0);
      for (int64_t piece = 0; piece < cut_.pieces; ++piece) {
        const int64_t left = place.x - problem_.width.pad_begin + piece * cut_.taps * dilation;
        const bool is_inside = left >= 0 && static_cast<size_t>(left + (kPoints - 1) * dilation) < width;
        int64_t first = place.image * input_.image_floats + (y * input_.width + left) * input_.strides.row;
        for (int64_t k = piece * kLanes; k < to.tile_stride; k += cut_.pieces * kLanes, first += block) {
          Floats d[kPoints];
          FRACTILE_UNROLL for (int i = 0; i < kPoints; ++i) {
            const bool exists = HWY_LIKELY(is_inside) || static_cast<size_t>(left + i * dilation) < width;
            d[i] = exists ? load(input + (first + i * step)) : zeros();
          }
          transform_input(d, to.data + k, to.point_stride);
        }
      }
    }
  }

  void transform_outputs(Range tiles, Range columns, Points sums, const ConvArguments& arguments) const override {
    const int64_t dilation = problem_.width.dilation;
    const int64_t outputs = cut_.outputs();
    BlockStrides strides = output_.strides;
    strides.row *= dilation;
    const RowWriter writer(output_at(problem_, arguments, strides, 0));
    Place place(*this, tiles.begin);
    for (int64_t tile = 0; tile < tiles.size(); ++tile, place.advance(), sums.data += sums.tile_stride) {
      const int64_t first =
          place.image * output_.image_floats + (place.y * output_.width + place.x) * output_.strides.row;
      const int64_t pixels = outputs_from(place.x);
      for (int64_t column = columns.begin; column < columns.end; column += kLanes) {
        Floats y[kMostOutputs];
        transform_output(sums.data + (column - columns.begin), sums.point_stride, outputs, y);
        writer.write<kMostOutputs>(y, first, pixels, column, columns.end - column);
      }
    }
  }

  Cut cut_;
  int64_t across_;
};

bool applies(const ConvProblem& p) {
  return can_be_tiled(p) && p.height.kernel == 1 && p.width.stride == 1 && p.width.kernel >= 3 &&
         p.width.kernel <= FilterPiece::kMostRows;
}

ConvMethod method() { return TiledConv::method<LineConv>("winograd_line", applies); }

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

ConvMethod winograd_line_conv() { return FRACTILE_DISPATCH(method)(); }

}  // namespace fractile::kernels
#endif
