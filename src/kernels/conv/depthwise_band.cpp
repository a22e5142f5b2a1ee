// A window rolls along each row: a column of the input is loaded once, for all the outputs that are under way. So no
// width leaves lanes or registers idle.
#include "kernels/conv/depthwise_band.hpp"

#include <algorithm>

#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/conv/depthwise_band.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// So many outputs of one vector of channels are still in the first-level cache when they are activated and summed.
constexpr int64_t kPixelsAtOnce = 256;
constexpr int64_t kMostRowsAtOnce = 16;

// `inputs` has the rows that these read, in order.
template <int kSize, int kStride, bool kIsClamped>
HWY_NOINLINE void roll_rows(const DepthwiseBand& band, const float* const* inputs, int64_t rows, int64_t channel,
                            float* to) {
  constexpr int kUnderWay = (kSize + kStride - 1) / kStride;
  constexpr int kHeldWeights = std::min(kSize * kSize, kRegisters - kUnderWay - (kIsClamped ? 4 : 2));
  const ConvAxis width = band.problem.width;
  const int64_t step = band.input_strides.row;
  const int64_t output_step = band.output_strides.row;
  const auto row_floats = static_cast<size_t>(width.input * step);
  const float* filter = band.filter + channel * kSize * kSize;
  const Floats bias = band.bias != nullptr ? load(band.bias + channel) : zeros();
  const Bounds bounds(band.problem.activation);
  const Floats low = splat(bounds.low);
  const Floats high = splat(bounds.high);
  Floats weights[kHeldWeights];
  FRACTILE_UNROLL for (int i = 0; i < kHeldWeights; ++i) weights[i] = load(filter + i * kLanes);

  for (; rows > 0; --rows, inputs += kStride) {
    const float* from[kSize];
    FRACTILE_UNROLL for (int r = 0; r < kSize; ++r) from[r] = inputs[r];
    Floats sums[kUnderWay];
    FRACTILE_UNROLL for (Floats& sum : sums) sum = bias;
    int64_t offset = -width.pad_begin * step;
    for (int64_t x = 1 - kUnderWay; x < width.output; ++x) {
      asm("" : "+r"(x));  // Keeps the compiler from making a copy of the loop for the first columns.
      FRACTILE_UNROLL for (int i = kUnderWay - 1; i > 0; --i) sums[i] = sums[i - 1];
      sums[0] = bias;
      FRACTILE_UNROLL for (int phase = 0; phase < kStride; ++phase, offset += step) {
        asm("" : "+r"(offset));  // Keeps one index for all rows.
        if (HWY_UNLIKELY(static_cast<size_t>(offset) >= row_floats)) continue;
        FRACTILE_UNROLL for (int r = 0; r < kSize; ++r) {
          const Floats value = load(from[r] + offset);
          FRACTILE_UNROLL for (int tap = phase; tap < kSize; tap += kStride) {
            const int i = r * kSize + tap;
            const Floats weight = i < kHeldWeights ? weights[i % kHeldWeights] : load(filter + i * kLanes);
            sums[tap / kStride] = hn::MulAdd(value, weight, sums[tap / kStride]);
          }
        }
      }
      if (HWY_UNLIKELY(x < 0)) continue;
      store(kIsClamped ? clamp(sums[kUnderWay - 1], low, high) : sums[kUnderWay - 1], to);
      to += output_step;
    }
  }
}

template <int kSize, int kStride>
HWY_FLATTEN void convolve_band(const DepthwiseBand& band) {
  const Activation& activation = band.problem.activation;
  const bool is_clamped = activation.is_clamp() && activation.kind != Activation::Kind::kNone;
  const int64_t width = band.problem.width.output;
  const int64_t rows_at_once = std::min(ceil_div(kPixelsAtOnce, std::max<int64_t>(width, 1)), kMostRowsAtOnce);
  const ConvAxis& height = band.problem.height;
  const int64_t pitch = band.problem.width.input * band.input_strides.row;
  const BlockStrides& strides = band.output_strides;
  for (int64_t c = band.channels.begin; c < band.channels.end; c += kLanes) {
    for (int64_t y = band.rows.begin; y < band.rows.end; y += rows_at_once) {
      const Range rows{y, std::min(band.rows.end, y + rows_at_once)};
      const int64_t pixels = rows.size() * width;
      float* to = band.output + offset_of(strides, (y - band.rows.begin) * width, c);
      const float* plane = band.input + offset_of(band.input_strides, 0, c);
      const float* inputs[(kMostRowsAtOnce - 1) * kStride + kSize];
      const int64_t top = y * kStride - height.pad_begin;
      int64_t held = top < band.held_rows ? std::max<int64_t>(top, 0) : top % band.held_rows;
      for (int64_t i = 0; i < (rows.size() - 1) * kStride + kSize; ++i) {
        const bool is_inside = top + i >= 0 && top + i < height.input;
        inputs[i] = is_inside ? plane + held * pitch : band.zeros;
        if (is_inside && ++held == band.held_rows) held = 0;
      }
      (is_clamped ? roll_rows<kSize, kStride, true> : roll_rows<kSize, kStride, false>)(band, inputs, rows.size(), c,
                                                                                        to);
      if (!activation.is_clamp()) activate_rows(activation, to, strides, pixels, 1);
      if (band.totals != nullptr)
        store(hn::Add(load(band.totals + c), fold_columns<Sum>(to, Part{}, pixels, strides.row)), band.totals + c);
    }
  }
}

}  // namespace

ConvolveBand square_convolver(int64_t size, int64_t stride) {
  if (size == 3) return stride == 1 ? convolve_band<3, 1> : convolve_band<3, 2>;
  if (size == 5) return stride == 1 ? convolve_band<5, 1> : convolve_band<5, 2>;
  return size == 7 && stride == 1 ? convolve_band<7, 1> : nullptr;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

ConvolveBand band_convolver(const ConvProblem& p) {
  const bool is_square = p.height.kernel == p.width.kernel && p.height.stride == p.width.stride &&
                         p.height.dilation == 1 && p.width.dilation == 1 && p.width.stride <= 2;
  const bool is_depthwise = p.in_channels == p.groups && p.out_channels == p.groups && !p.transposed && !p.depth;
  return is_square && is_depthwise ? FRACTILE_DISPATCH(square_convolver)(p.width.kernel, p.width.stride) : nullptr;
}

double depthwise_bands_ns(const ConvProblem& p) {
  const double per_pixel = static_cast<double>(p.taps()) * cost::kRollingTapOperations + cost::kRollingStoreOperations +
                           activation_operations(p.activation);
  const auto rows = static_cast<double>(p.batch * ceil_div(p.out_channels, float_lanes()) * p.height.output);
  return rows * (static_cast<double>(p.width.output) * per_pixel + cost::kRollingRowOperations) * operation_ns();
}

}  // namespace fractile::kernels
#endif
