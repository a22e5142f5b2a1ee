#include "kernels/typed/product.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/typed/product.cpp"
#include "kernels/cpu/each_target-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr int64_t kBlockDepth = TypedProduct::kBlockDepth;
constexpr int kTileRows = TypedProduct::kTileRows;

template <class T>
constexpr int64_t kPanelColumns = 2 * HWY_LANES(T);

template <class V>
HWY_INLINE void add_term(V& sum, V a, V b) {
  if constexpr (std::is_integral_v<hn::TFromV<V>>) {
    sum = hn::Add(sum, hn::Mul(a, b));
  } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && HWY_COMPILER_GCC_ACTUAL
    asm("vfmadd231pd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));  // As in add_product().
#else
    sum = hn::MulAdd(a, b, sum);
#endif
  }
}

template <class T>
struct TileOperands {
  const T* a;
  int64_t a_row_stride;
  int64_t a_step;
  const T* b;  // Rows of a whole panel.
  int64_t b_step;
  int64_t depth;
  T* c;
  int64_t c_row_stride;
  int64_t columns;
  bool adds;
};

template <class T, int kRows>
HWY_NOINLINE void store_partial(const T (&sums)[kRows][kPanelColumns<T>], const TileOperands<T>& tile) {
  const auto [c, stride, columns, adds] = std::tuple(tile.c, tile.c_row_stride, tile.columns, tile.adds);
  for (int64_t i = 0; i < columns; ++i) {
    FRACTILE_UNROLL for (int row = 0; row < kRows; ++row) c[row * stride + i] =
        adds ? sums[row][i] + c[row * stride + i] : sums[row][i];
  }
}

// A narrow tile has one vector of columns.
template <class T, int kRows, bool kIsNarrow = false>
HWY_NOINLINE void multiply_tile(const TileOperands<T>& tile) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kCount = HWY_LANES(T);
  hn::Vec<decltype(d)> sums[kRows][2];
  FRACTILE_UNROLL for (auto& row : sums) row[0] = row[1] = hn::Zero(d);
  const T* a = tile.a;
  const T* b = tile.b;
#pragma GCC unroll 2
  for (int64_t i = 0; i < tile.depth; ++i, a += tile.a_step, b += tile.b_step) {
    const auto left = hn::LoadU(d, b);
    const auto right = hn::LoadU(d, b + kCount);
    FRACTILE_UNROLL for (int row = 0; row < kRows; ++row) {
      const auto factor = hn::Set(d, a[row * tile.a_row_stride]);
      add_term(sums[row][0], factor, left);
      if (!kIsNarrow) add_term(sums[row][1], factor, right);
    }
  }
  if (kIsNarrow || tile.columns < kPanelColumns<T>) {
    T partial[kRows][kPanelColumns<T>];
    FRACTILE_UNROLL for (int row = 0; row < kRows; ++row) {
      hn::StoreU(sums[row][0], d, partial[row]);
      if (!kIsNarrow) hn::StoreU(sums[row][1], d, partial[row] + kCount);
    }
    return store_partial(partial, tile);
  }
  FRACTILE_UNROLL for (int row = 0; row < kRows; ++row) {
    FRACTILE_UNROLL for (int half = 0; half < 2; ++half) {
      T* c = tile.c + row * tile.c_row_stride + half * kCount;
      hn::StoreU(hn::Add(sums[row][half], tile.adds ? hn::LoadU(d, c) : hn::Zero(d)), d, c);
    }
  }
}

template <class T>
void pack_panel(const T* b, const TypedProductProblem::Operand& strides, int64_t depth, int64_t columns, T* panel) {
  for (int64_t i = 0; i < depth; ++i, b += strides.row_stride, panel += kPanelColumns<T>) {
    if (columns == kPanelColumns<T> && strides.column_stride == 1) {
      std::memcpy(panel, b, kPanelColumns<T> * sizeof(T));
    } else {
      for (int64_t j = 0; j < kPanelColumns<T>; ++j) panel[j] = j < columns ? b[j * strides.column_stride] : 0;
    }
  }
}

// Of kRows rows that lie `gap` rows apart.
template <class T, int kRows>
HWY_INLINE void dot_rows(const TypedProductProblem& p, const T* a, const T* b, T* c, int64_t gap) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kCount = HWY_LANES(T);
  const int64_t stride = gap * p.a.row_stride;
  hn::Vec<decltype(d)> sums[kRows][2];
  FRACTILE_UNROLL for (auto& row : sums) row[0] = row[1] = hn::Zero(d);
  int64_t i = 0;
  for (; i + 2 * kCount <= p.k; i += 2 * kCount) {
    FRACTILE_UNROLL for (int half = 0; half < 2; ++half) {
      const auto factors = hn::LoadU(d, b + i + half * kCount);
      FRACTILE_UNROLL for (int row = 0; row < kRows; ++row)
          add_term(sums[row][half], hn::LoadU(d, a + row * stride + i + half * kCount), factors);
    }
  }
  T totals[kRows];
  FRACTILE_UNROLL for (int row = 0; row < kRows; ++row) totals[row] =
      hn::GetLane(hn::SumOfLanes(d, hn::Add(sums[row][0], sums[row][1])));
  for (; i < p.k; ++i) {
    FRACTILE_UNROLL for (int row = 0; row < kRows; ++row) totals[row] += a[row * stride + i] * b[i];
  }
  FRACTILE_UNROLL for (int row = 0; row < kRows; ++row) c[row * gap] = totals[row];
}

// A matrix by one column would fill one lane of a tile. Memory gives several streams faster than one.
template <class T>
void multiply_by_column(const TypedProductProblem& p, const T* a, const T* b, T* c, int64_t rows) {
  constexpr int kStreams = 4;
  const int64_t gap = rows / kStreams;
  for (int64_t row = 0; row < gap; ++row) dot_rows<T, kStreams>(p, a + row * p.a.row_stride, b, c + row, gap);
  for (int64_t row = kStreams * gap; row < rows; ++row) dot_rows<T, 1>(p, a + row * p.a.row_stride, b, c + row, 0);
}

template <class T>
void multiply_block(const TypedProductProblem& p, const void* a, const void* b, void* c, int64_t rows, int64_t columns,
                    void* workspace) {
  if (p.n == 1 && p.a.column_stride == 1 && p.b.row_stride == 1)
    return multiply_by_column(p, static_cast<const T*>(a), static_cast<const T*>(b), static_cast<T*>(c), rows);
  constexpr int64_t kWidth = kPanelColumns<T>;
  // One tile of rows reads B once, so a copy would not pay. Fewer of its rows at a time keep them in the cache.
  const bool is_thin = rows <= kTileRows && p.b.column_stride == 1;
  // With few columns the product waits for A, so each row of a tile reads on through a part of A of its own.
  // The workspace then has room for deeper panels.
  const bool streams_a = 3 * p.n <= TypedProduct::kBlockColumns && p.a.column_stride == 1;
  const int64_t block_depth = is_thin ? kBlockDepth / 8 : streams_a ? 3 * kBlockDepth : kBlockDepth;
  const auto is_packed = [&](int64_t column) { return !is_thin || column + kWidth > columns; };
  for (int64_t first = 0; first == 0 || first < p.k; first += block_depth) {
    const int64_t depth = std::min(block_depth, p.k - first);
    const auto stored = [&](int64_t column) {
      return static_cast<const T*>(b) + first * p.b.row_stride + column * p.b.column_stride;
    };
    const auto panel = [&](int64_t column) { return static_cast<T*>(workspace) + column * depth; };
    for (int64_t column = 0; column < columns; column += kWidth) {
      if (is_packed(column)) pack_panel(stored(column), p.b, depth, std::min(kWidth, columns - column), panel(column));
    }
    const auto multiply_rows = [&](int64_t row, int64_t height, int64_t gap) {
      for (int64_t column = 0; column < columns; column += kWidth) {
        const bool is_narrow = 2 * (columns - column) <= kWidth;
        const auto multiply = height == 1   ? multiply_tile<T, 1>
                              : height == 2 ? multiply_tile<T, 2>
                              : is_narrow   ? multiply_tile<T, kTileRows, true>
                                            : multiply_tile<T, kTileRows>;
        multiply({static_cast<const T*>(a) + row * p.a.row_stride + first * p.a.column_stride, gap * p.a.row_stride,
                  p.a.column_stride, is_packed(column) ? panel(column) : stored(column),
                  is_packed(column) ? kWidth : p.b.row_stride, depth, static_cast<T*>(c) + row * p.n + column,
                  gap * p.n, std::min(kWidth, columns - column), first > 0});
      }
    };
    const int64_t tiles = rows / kTileRows;
    for (int64_t tile = 0; tile < tiles; ++tile)
      streams_a ? multiply_rows(tile, kTileRows, tiles) : multiply_rows(tile * kTileRows, kTileRows, 1);
    for (int64_t row = tiles * kTileRows; row < rows; row += 2) multiply_rows(row, std::min<int64_t>(rows - row, 2), 1);
  }
}

TypedProduct::Routine find_product(DType dtype) {
  if (dtype == DType::kFloat64) return multiply_block<double>;
  return size_of(dtype) == 4 ? multiply_block<std::uint32_t> : multiply_block<std::uint64_t>;
}

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {
namespace {

size_t panel_bytes(const TypedProductProblem& p) {
  return std::min(p.k, TypedProduct::kBlockDepth) * TypedProduct::kBlockColumns * size_of(p.dtype);
}

}  // namespace

TypedProduct::TypedProduct(const TypedProductProblem& p, Threads threads)
    : problem_(p),
      threads_(
          threads.for_work(estimate_ns(static_cast<double>(p.batch.product() * p.m * p.n) * static_cast<double>(p.k)))),
      routine_(FRACTILE_DISPATCH(find_product)(p.dtype)) {
  // Each block of rows packs B again, so rows are divided only as far as it takes to share the work evenly.
  constexpr int64_t kTasksPerThread = 4;
  const int64_t tasks = p.batch.product() * ceil_div(p.n, kBlockColumns);
  const int64_t row_blocks = threads_.count() == 1 ? 1 : ceil_div(kTasksPerThread * threads_.count(), tasks);
  block_rows_ = round_up(ceil_div(p.m, row_blocks), kTileRows);
}

bool TypedProduct::takes(DType dtype) { return dtype == DType::kFloat64 || (is_integer(dtype) && size_of(dtype) >= 4); }

double TypedProduct::estimate_ns(double multiplications) {
  return multiplications * 2 / float_lanes() * operation_ns();
}

size_t TypedProduct::workspace_bytes() const { return threads_.count() * panel_bytes(problem_); }

void TypedProduct::run(const void* a, const void* b, void* c, void* workspace) const {
  const TypedProductProblem& p = problem_;
  const int64_t row_blocks = ceil_div(p.m, block_rows_);
  const int64_t blocks = row_blocks * ceil_div(p.n, kBlockColumns);
  const size_t bytes = size_of(p.dtype);
  threads_.run(p.batch.product() * blocks, [&](int64_t task, int worker) {
    const int64_t row = task % row_blocks * block_rows_;
    const int64_t column = task % blocks / row_blocks * kBlockColumns;
    Shape index = p.batch;
    int64_t rest = task / blocks;
    for (size_t axis = index.size(); axis-- > 0; rest /= p.batch[axis]) index[axis] = rest % p.batch[axis];
    routine_(
        p, static_cast<const std::byte*>(a) + (offset_of(index, p.a.batch_strides) + row * p.a.row_stride) * bytes,
        static_cast<const std::byte*>(b) + (offset_of(index, p.b.batch_strides) + column * p.b.column_stride) * bytes,
        static_cast<std::byte*>(c) + ((task / blocks * p.m + row) * p.n + column) * bytes,
        std::min(block_rows_, p.m - row), std::min(kBlockColumns, p.n - column),
        static_cast<std::byte*>(workspace) + worker * panel_bytes(p));
  });
}

}  // namespace fractile::kernels
#endif
