// The two products of attention for a few queries that share their keys and values, which are read once and in order.
#include "base/shape.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/cpu/words-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

using Half = hwy::float16_t;
// Without hardware for it, Highway's float16 does not know infinity.
[[maybe_unused]] constexpr bool kReadsHalves = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);

constexpr int64_t kLineBytes = kLineFloats * sizeof(float);
// Keys and values are taken this many at a time, and stay in the first-level cache for all the queries.
constexpr int64_t kBlockKeys = 96;
// Beyond this many queries, one in each lane takes fewer instructions than sums across lanes do.
constexpr int64_t kMostStreamedQueries = kLanes * 3 / 4;
constexpr int kQuad = 4;                                // The floats of 128 bits, inside which shuffles are cheap.
constexpr int kMostQueries = kRegisters == 32 ? 4 : 3;  // At once, with a quad of sums each.

// Rows of keys or values. Those of float16 are whole vectors.
template <class T>
struct Block {
  const T* data;
  int64_t rows;
  int64_t size;
  const void* next;  // What will be read after these, in one piece.
  int64_t stride = size;
};

template <class T>
HWY_INLINE Floats read(const T* from, Part part) {
  if constexpr (std::is_same_v<T, float>) {
    return part.read(from);
  } else {
    return hn::PromoteTo(kFloats, load_as(hn::Rebind<Half, FloatTag>(), from));
  }
}

// Brings the next block to the second-level cache at the pace at which this one is read, however many passes read it.
// On Zen 4, fetching into the first level was slower by a sixth.
template <class T>
class Fetcher {
 public:
  Fetcher(const Block<T>& block, int64_t passes)
      : next_(static_cast<const char*>(block.next)), vector_bytes_(kLanes * sizeof(T) / passes) {}

  template <int kVectors>
  HWY_INLINE void keep_up_with() {
    FRACTILE_UNROLL for (int v = 0; v < kVectors; v += kLineBytes / (kLanes * sizeof(T))) {
      __builtin_prefetch(next_ + v * vector_bytes_, 0, 2);
    }
    next_ += kVectors * vector_bytes_;
  }

 private:
  const char* next_;
  int64_t vector_bytes_;
};

// Each quad of the result holds the sums of that quad of a, b, c and d.
HWY_INLINE Floats sum_quads(const Floats (&x)[kQuad]) {
  const hn::Repartition<std::uint64_t, FloatTag> pairs;
  const auto halve = [](auto d, auto a, auto b) HWY_ATTR {
    return hn::Add(as_floats(hn::InterleaveLower(d, a, b)), as_floats(hn::InterleaveUpper(d, a, b)));
  };
  return halve(pairs, hn::BitCast(pairs, halve(kFloats, x[0], x[1])), hn::BitCast(pairs, halve(kFloats, x[2], x[3])));
}

// Quad i of the result is the sum of the quads of x[i].
template <int kCount>
HWY_INLINE Floats sum_across_quads(const Floats (&x)[kCount]) {
  const auto halve = [](Floats a, Floats b) HWY_ATTR {
    return hn::Add(hn::ConcatLowerLower(kFloats, b, a), hn::ConcatUpperUpper(kFloats, b, a));
  };
  if constexpr (kCount == 1) {
    return x[0];
  } else if constexpr (kCount == 2) {
    return halve(x[0], x[1]);
  } else {
    const Floats even = halve(x[0], x[2]);
    const Floats odd = halve(x[1], x[3]);
    return hn::Add(hn::OddEvenBlocks(odd, even), hn::SwapAdjacentBlocks(hn::OddEvenBlocks(even, odd)));
  }
}

template <int kQueries, class T>
HWY_FLATTEN HWY_NOINLINE Fetcher<T> score_keys_for(Block<T> keys, const float* queries, float scale, float* scores,
                                                   int64_t stride, Fetcher<T> fetcher) {
  for (int64_t top = 0; top < keys.rows; top += kLanes) {
    Floats quads[kQueries][kLanes / kQuad];
    for (int quad = 0; quad < kLanes / kQuad; ++quad) {
      const T* rows[kQuad];
      Floats sums[kQueries][kQuad];
      FRACTILE_UNROLL for (int k = 0; k < kQuad; ++k) {
        rows[k] = keys.data + std::min(top + quad * kQuad + k, keys.rows - 1) * keys.stride;
        FRACTILE_UNROLL for (int q = 0; q < kQueries; ++q) sums[q][k] = zeros();
      }
      for_vectors(keys.size, [&](int64_t i, Part part) HWY_ATTR {
        fetcher.template keep_up_with<kQuad>();
        Floats query[kQueries];
        FRACTILE_UNROLL for (int q = 0; q < kQueries; ++q) query[q] = part.read(queries + q * keys.size + i);
        FRACTILE_UNROLL for (int k = 0; k < kQuad; ++k) {
          const Floats key = read(rows[k] + i, part);
          FRACTILE_UNROLL for (int q = 0; q < kQueries; ++q) add_product(sums[q][k], query[q], key);
        }
      });
      FRACTILE_UNROLL for (int q = 0; q < kQueries; ++q) quads[q][quad] = sum_quads(sums[q]);
    }
    FRACTILE_UNROLL
    for (int q = 0; q < kQueries; ++q)
      store(hn::Mul(sum_across_quads(quads[q]), splat(scale)), scores + q * stride + top);
  }
  return fetcher;
}

// kVectors vectors of each value, from `column` on.
template <int kQueries, int kVectors, class T>
HWY_INLINE void add_value_columns(Block<T> values, int64_t column, Part part, const float* weights, int64_t stride,
                                  float* outputs, Fetcher<T>& fetcher) {
  Floats sums[kQueries][kVectors];
  FRACTILE_UNROLL for (int q = 0; q < kQueries; ++q) {
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) sums[q][v] = zeros();
  }
  const T* row = values.data + column;
  for (int64_t k = 0; k < values.rows; ++k, row += values.stride) {
    fetcher.template keep_up_with<kVectors>();
    Floats weight[kQueries];
    FRACTILE_UNROLL for (int q = 0; q < kQueries; ++q) weight[q] = splat(weights[q * stride + k]);
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Floats value = read(row + v * kLanes, part);
      FRACTILE_UNROLL for (int q = 0; q < kQueries; ++q) add_product(sums[q][v], weight[q], value);
    }
  }
  FRACTILE_UNROLL for (int q = 0; q < kQueries; ++q) {
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
      float* to = outputs + q * values.size + column + v * kLanes;
      part.write(hn::Add(part.read(to), sums[q][v]), to);
    }
  }
}

template <int kQueries, class T>
HWY_FLATTEN HWY_NOINLINE Fetcher<T> add_values_for(Block<T> values, const float* weights, int64_t stride,
                                                   float* outputs, Fetcher<T> fetcher) {
  int64_t column = 0;
  for (; column + kQuad * kLanes <= values.size; column += kQuad * kLanes) {
    add_value_columns<kQueries, kQuad>(values, column, Part{}, weights, stride, outputs, fetcher);
  }
  for_vectors(values.size - column, [&](int64_t i, Part part) HWY_ATTR {
    add_value_columns<kQueries, 1>(values, column + i, part, weights, stride, outputs, fetcher);
  });
  return fetcher;
}

// Calls body(first, count) for even shares of the queries, with the count as a type.
template <class Body>
HWY_INLINE void for_query_shares(int64_t queries, const Body& body) {
  for (int64_t first = 0, shares = ceil_div(queries, kMostQueries); shares > 0; --shares) {
    const int64_t count = ceil_div(queries - first, shares);
    if (count == 1) body(first, std::integral_constant<int, 1>());
    if (count == 2) body(first, std::integral_constant<int, 2>());
    if (count == 3) body(first, std::integral_constant<int, 3>());
    if (count > 3) body(first, std::integral_constant<int, kMostQueries>());
    first += count;
  }
}

// scores[q, k] = scale * dot(query q, key k). Each row of scores, `stride` apart, is written in whole vectors.
template <class T>
void score_keys(const Block<T>& keys, const float* queries, int64_t count, float scale, float* scores, int64_t stride) {
  Fetcher fetcher(keys, ceil_div(count, kMostQueries));
  for_query_shares(count, [&](int64_t q, auto share) HWY_ATTR {
    fetcher = score_keys_for<share()>(keys, queries + q * keys.size, scale, scores + q * stride, stride, fetcher);
  });
}

// outputs[q] += the sum of weights[q, k] * value k.
template <class T>
void add_values(const Block<T>& values, const float* weights, int64_t stride, int64_t count, float* outputs) {
  Fetcher fetcher(values, ceil_div(count, kMostQueries));
  for_query_shares(count, [&](int64_t q, auto share) HWY_ATTR {
    fetcher = add_values_for<share()>(values, weights + q * stride, stride, outputs + q * values.size, fetcher);
  });
}

}  // namespace
FRACTILE_END_TARGET
