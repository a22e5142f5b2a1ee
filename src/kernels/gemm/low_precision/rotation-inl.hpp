// The Hadamard rotation of blocks of channels. A file includes this once per target, after words-inl.hpp.
#include <algorithm>

#include "kernels/gemm/low_precision/records.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr int kMostVectorsRotated = 8;

HWY_INLINE Floats load_channels(const float* from, int64_t remaining) {
  return remaining >= kLanes ? load(from) : load_first(from, std::max<int64_t>(remaining, 0));
}

HWY_INLINE void butterfly(Floats& low, Floats& high) {
  const Floats sum = hn::Add(low, high);
  high = hn::Sub(low, high);
  low = sum;
}

// The butterflies between lanes 1, 2, 4 and 8 apart. Every instruction set takes them in this order, and rounds alike.
HWY_INLINE Floats rotate_lanes(Floats x) {
  const auto signs = [](int distance) HWY_ATTR {
    const auto is_high = hn::TestBit(hn::Iota(kWords, 0), splat_integer(distance));
    return hn::IfThenElse(hn::RebindMask(kFloats, is_high), splat(-1), splat(1));
  };
  x = hn::MulAdd(x, signs(1), hn::Shuffle2301(x));
  x = hn::MulAdd(x, signs(2), hn::Shuffle1032(x));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  x = hn::MulAdd(x, signs(4), hn::SwapAdjacentBlocks(x));
#endif
#if HWY_TARGET == HWY_AVX3
  x = hn::MulAdd(x, signs(8), Floats{_mm512_shuffle_f32x4(x.raw, x.raw, _MM_SHUFFLE(1, 0, 3, 2))});
#endif
  return x;
}

// The butterflies between vectors from `first` up to `last` floats apart.
void rotate_vectors(float* values, int64_t size, int64_t first, int64_t last) {
  for (int64_t distance = first; distance <= last; distance *= 2) {
    for (int64_t start = 0; start < size; start += 2 * distance) {
      for (float* at = values + start; at < values + start + distance; at += kLanes) {
        Floats low = load(at);
        Floats high = load(at + distance);
        butterfly(low, high);
        store(low, at);
        store(high, at + distance);
      }
    }
  }
}

void rotate(float* block, int64_t size) {
  for (int64_t c = 0; c < size; c += kLanes) store(rotate_lanes(load(block + c)), block + c);
  rotate_vectors(block, size, kLanes, rotation_size(size) / 2);
}

// Rotates each column of a block whose rows are whole vectors.
void rotate_columns(float* block, int64_t size, int64_t width) {
  rotate_vectors(block, size * width, width, rotation_size(size) / 2 * width);
}

// As integers, magnitudes keep their order, and NaN is the greatest.
HWY_INLINE Words magnitude(Floats x) { return hn::And(as_words(x), splat_integer(0x7FFFFFFF)); }

Words peak_of(const float* values, int64_t size) {
  Words peak = hn::Zero(kWords);
  for (int64_t i = 0; i < size; i += kLanes) peak = hn::Max(peak, magnitude(load(values + i)));
  return peak;
}

// Keeps the reciprocal of a block of zeros finite.
HWY_INLINE Floats floored(Words peak) { return as_floats(hn::Max(peak, as_words(splat(1e-30F)))); }

// Multiplies one block of a row by its factors, and rotates it, kVectors at a time in registers. The row's vectors are
// `stride` apart, and it has `channels` from here on. Gives the greatest magnitudes.
template <int kVectors>
HWY_INLINE Words weigh_and_rotate(const float* from, int64_t stride, int64_t channels, const float* factors,
                                  int64_t depth, float* to) {
  Words peak = hn::Zero(kWords);
  for (int64_t c = 0; c < depth; c += kVectors * kLanes) {
    Floats x[kVectors];
    if (HWY_LIKELY(c + kVectors * kLanes <= channels)) {
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) x[v] = load(from + v * stride);
    } else {
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        x[v] = load_channels(from + v * stride, channels - c - v * kLanes);
      }
    }
    from += kVectors * stride;
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
      x[v] = rotate_lanes(hn::Mul(x[v], load(factors + c + v * kLanes)));
    }
    FRACTILE_UNROLL for (int distance = 1; distance < kVectors; distance *= 2) {
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        if ((v & distance) == 0) butterfly(x[v], x[v | distance]);
      }
    }
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
      store(x[v], to + c + v * kLanes);
      peak = hn::Max(peak, magnitude(x[v]));
    }
  }
  if (kVectors * kLanes >= rotation_size(depth)) return peak;
  rotate_vectors(to, depth, kVectors * kLanes, rotation_size(depth) / 2);
  return peak_of(to, depth);
}

}  // namespace
FRACTILE_END_TARGET
