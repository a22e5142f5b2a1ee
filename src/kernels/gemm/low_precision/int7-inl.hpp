// What int7 adds to the rounding and packing of int8. records.cpp includes this once per target, after words-inl.hpp.
#include <algorithm>

#include "kernels/gemm/low_precision/records.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// Adds a vector's parts of four lanes.
template <class D>
HWY_INLINE hn::Vec128<float> fold_to_four(D, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return x;
  } else {
    const hn::Half<D> half;
    return fold_to_four(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

// The greatest squared norm among the sets of a block's codes that meet in one short sum. The squares of integers add
// up exactly, so every instruction set finds the same.
HWY_INLINE float greatest_square(const float* values, int64_t size, float reciprocal) {
  const hn::Full128<float> four;
  auto greatest = hn::Zero(four);
  for (int64_t first = 0; first < size; first += kShortSumChannels) {
    Floats squares = zeros();
    FRACTILE_UNROLL for (int c = 0; c < kShortSumChannels; c += kLanes) {
      if (c >= kScaleGrain && first + kScaleGrain == size) break;
      const Floats code = hn::Round(hn::Mul(load(values + first + c), splat(reciprocal)));
      squares = hn::MulAdd(code, code, squares);
    }
    const auto sums = fold_to_four(kFloats, squares);
    greatest = hn::Max(greatest, hn::Add(sums, hn::Shuffle2301(sums)));
  }
  return hn::GetLane(hn::Max(greatest, hn::Shuffle1032(greatest)));
}

// What a peak must be multiplied by for a norm of codes to come within its limit.
HWY_INLINE Floats excess(Floats square, float limit) {
  return hn::Max(hn::Mul(hn::Sqrt(square), splat(1 / limit)), splat(1));
}

// For short sums, the norms are limited, and so is the sum of each pair, which vpmaddubsw multiplies by up to 255.
Floats excess_of_weights(const float* values, int64_t depth, Floats reciprocal) {
  Floats square = zeros();
  Floats pair = zeros();
  for (int64_t first = 0; first < depth; first += kShortSumChannels) {
    for (const int half : {0, 2}) {
      Floats squares = zeros();
      for (int64_t c = first + half; c < std::min(depth, first + kShortSumChannels); c += 4) {
        const Floats x = hn::Mul(load(values + c * kLanes), reciprocal);
        const Floats y = hn::Mul(load(values + (c + 1) * kLanes), reciprocal);
        squares = hn::Add(squares, hn::Add(hn::Mul(x, x), hn::Mul(y, y)));
        pair = hn::Max(pair, hn::Abs(hn::Add(x, y)));
      }
      square = hn::Max(square, squares);
    }
  }
  return hn::Max(excess(square, kShortWeightNorm), hn::Mul(pair, splat(1 / largest_code(DType::kInt8))));
}

// Each half of a word takes the unsigned offset out of its own sum, modulo 2^16.
void write_short_starts(float offset, const float* values, int64_t depth, float* starts, int64_t width) {
  for (int64_t first = 0; first < depth; first += kShortSumChannels, starts += width) {
    Floats sums[2] = {zeros(), zeros()};
    for (int64_t c = first; c < std::min(depth, first + kShortSumChannels); ++c)
      sums[c / 2 % 2] = hn::MulAdd(load(values + c * kLanes), splat(-offset), sums[c / 2 % 2]);
    const Words low = hn::And(hn::NearestInt(sums[0]), splat_integer(0xFFFF));
    store(as_floats(hn::Or(low, hn::ShiftLeft<16>(hn::NearestInt(sums[1])))), starts);
  }
}

}  // namespace
FRACTILE_END_TARGET
