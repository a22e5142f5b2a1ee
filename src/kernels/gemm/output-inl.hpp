// Storing sums as an Output asks.
#include <algorithm>
#include <limits>

#include "base/shape.hpp"
#include "kernels/gemm/product.hpp"

FRACTILE_BEGIN_TARGET

HWY_INLINE int64_t block_stride(const BlockStrides& strides) {
  return strides.block != 0 ? strides.block : kLanes * strides.lane;
}

HWY_INLINE int64_t offset_of(const BlockStrides& strides, int64_t row, size_t column) {
  return row * strides.row + static_cast<int64_t>(column / kLanes) * block_stride(strides) +
         static_cast<int64_t>(column % kLanes) * strides.lane;
}

HWY_INLINE Floats plus_times(Floats a, float factor, Floats b) {
  if (__builtin_constant_p(factor) && factor == 1) return hn::Add(a, b);
  if (__builtin_constant_p(factor) && factor == -1) return hn::Sub(a, b);
  return hn::MulAdd(splat(factor), b, a);
}

// Turns kLanes rows into kLanes columns, by log2(kLanes) rounds of separating even and odd lanes.
HWY_INLINE void transpose_square(Floats (&rows)[kLanes]) {
  FRACTILE_UNROLL for (int round = 1; round < kLanes; round *= 2) {
    Floats next[kLanes];
    FRACTILE_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(kFloats, rows[2 * i + 1], rows[2 * i]);
      next[i + kLanes / 2] = hn::ConcatOdd(kFloats, rows[2 * i + 1], rows[2 * i]);
    }
    FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

// None, Relu and Clip as one clamp, which is cheap enough to compile into every micro-kernel.
struct Bounds {
  explicit Bounds(const Activation& activation) {
    if (activation.kind == Activation::Kind::kRelu) low = 0;
    if (activation.kind != Activation::Kind::kClip) return;
    low = activation.alpha;
    high = activation.beta;
  }
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

HWY_INLINE bool has_vectors(const Output& output) {
  return output.c_strides.lane == 1 && (output.addend == nullptr || output.addend_strides.lane == 1);
}

// Whether a micro-kernel can store whole vectors itself. Otherwise it hands them to store_sums().
HWY_INLINE bool is_simple(const Output& output) { return output.activation.is_clamp() && has_vectors(output); }

// A rectangle of an Output.
struct Patch {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

// Stores any patch. `sums` holds its rows, each padded to whole vectors, and is overwritten.
void store_sums(const Output& output, const Patch& patch, float* sums);

// Applies an activation to rows of whole vectors where they lie. A long loop hides the latency of its functions, which
// one tile at a time would not.
void activate_rows(const Activation& activation, float* first, const BlockStrides& strides, int64_t rows,
                   int64_t vectors);

// Stores sums that are in registers, one vector of columns at a time, to an output whose alpha is 1.
class RowWriter {
 public:
  explicit RowWriter(const Output& output) : output_(output), bounds_(output.activation), simple_(is_simple(output)) {}

  // The first `rows` of the sums, `offset` floats into the output, which has `columns_left` from `column` on.
  template <int kRows>
  HWY_INLINE void write(const Floats* sums, int64_t offset, int64_t rows, int64_t column, int64_t columns_left) const {
    if (HWY_UNLIKELY(!simple_ || (columns_left < kLanes && !output_.zero_padding))) {
      HWY_ALIGN float values[kRows * kLanes];
      FRACTILE_UNROLL for (int i = 0; i < kRows; ++i) store(sums[i], values + i * kLanes);
      Output moved = output_;
      moved.c += offset;
      if (moved.addend != nullptr) moved.addend += offset;
      return store_sums(moved, {0, rows, column, std::min<int64_t>(kLanes, columns_left)}, values);
    }
    const int64_t count = std::min<int64_t>(kLanes, columns_left);
    const Floats bias = output_.bias != nullptr ? load_first(output_.bias + column, count) : zeros();
    offset += static_cast<int64_t>(static_cast<size_t>(column) / kLanes) * output_.c_strides.block;
    FRACTILE_UNROLL for (int i = 0; i < kRows; ++i, offset += output_.c_strides.row) {
      if (i >= rows) break;
      Floats value = hn::Add(sums[i], bias);
      if (output_.addend != nullptr) value = hn::Add(value, load(output_.addend + offset));
      store(keep_first(clamp(value, splat(bounds_.low), splat(bounds_.high)), count), output_.c + offset);
    }
  }

 private:
  Output output_;
  Bounds bounds_;
  bool simple_;
};

FRACTILE_END_TARGET
