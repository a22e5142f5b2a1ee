#include "kernels/gemm/product.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/gemm/product.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// A tile of sums, one row of its panel and one element of A fill the registers. With 16 of them, 4 rows by 3 vectors
// take fewer loads than 6 by 2 and run 5 to 8% faster, but leave none for a product that is not fused with its sum.
constexpr int kPanelVectors = kRegisters == 32 ? 4 : kLanes == 8 ? 3 : 2;
constexpr int kPanelColumns = kPanelVectors * kLanes;
constexpr int kMaxTileRows = 8;  // Each takes an address register.
constexpr int tile_rows(int vectors) {
  if (kRegisters == 16 && vectors == 2) return 5;  // GCC spills a sixth row.
  return std::min(kMaxTileRows, kRegisters * 3 / 4 / vectors);
}
// Steps of k per turn of the inner loop: small tiles need several to hide the loop's own instructions.
constexpr int kUnroll = kRegisters == 16 ? 4 : 2;
// A block of a wide panel outgrows L1. Asking for its lines early gains 5% on Skylake.
constexpr bool kPanelStreamsFromL2 = kLanes == 16;
constexpr int kL1LeadFloats = 512;
// Lines of the next panel that a turn asks for, when there are so few tiles that one would not keep memory busy.
constexpr int kEagerFetches = kLanes == 16 ? 4 : 2;
constexpr bool can_be_eager(int64_t rows, int vectors) {
  return vectors == kPanelVectors || rows + 1 >= tile_rows(vectors);
}
// Lower tiles wait for B whatever they do, and get it 15% sooner from the core's own prefetcher alone.
constexpr int kLeastFetchingRows = 3;

// Up to this k a tile is over before its output could arrive, and asking for that only takes time.
constexpr int64_t kShallowDepth = 32;

// The results of this many tiles are still in the first-level cache when they are activated.
constexpr int64_t kActivatedTiles = 16;

// All rows of A times one panel of B, over one block of k.
struct Pass {
  const Product& product;
  std::span<const Segment> segments;
  Output output;
  const float* b = nullptr;
  int64_t column = 0;
  int64_t columns = 0;
  bool simple = false;
  bool activates_later = false;  // Simple tiles leave all but a clamp to activate_rows().
  // The tiles fetch the next pass's B into L2 between them, advancing this far with each step of k.
  const char* ahead = nullptr;
  int64_t ahead_step_bytes = 0;
  bool eager = false;
  const float* first_sums = nullptr;  // What the sums of each row start from: the bias, or zeros.
};

template <int kRows, int kVectors>
struct Tile {
  Floats sums[kRows][kVectors];

  HWY_INLINE void start(const Pass& pass) {
    const float* first = pass.first_sums;
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      // With no register to spare, copies of one row would leave moves in the inner loop. This loads each anew.
      if constexpr (kRegisters == 16) asm volatile("" : "+r"(first));
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = load(first + v * kLanes);
    }
  }

  HWY_INLINE void step(const float* const* rows, int64_t k, const float* b) {
    Floats weights[kVectors];
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load(b + v * kLanes);
    if constexpr (kPanelStreamsFromL2 && kRows >= kLeastFetchingRows) {
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) __builtin_prefetch(b + v * kLanes + kL1LeadFloats);
    }
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats a = splat(rows[r][k]);
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], a, weights[v]);
    }
  }

  template <int kFetches>
  HWY_INLINE void accumulate(Pass& pass, int64_t row) {
    const Product& product = pass.product;
    const float* rows[kRows];
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      rows[r] = product.a + (product.a_rows != nullptr ? product.a_rows[row + r] : (row + r) * product.a_stride);
    }
    const float* b = pass.b;
    const char* ahead = pass.ahead;
    const int64_t ahead_step = pass.ahead_step_bytes;
    for (const Segment& segment : pass.segments) {
      int64_t k = segment.offset;
      for (const int64_t end = k + (segment.depth & -kUnroll); k != end; k += kUnroll) {
        asm("" : "+r"(k));  // Keeps one index for all rows, where the compiler would advance a pointer for each.
        FRACTILE_UNROLL for (int u = 0; u < kUnroll; ++u, b += kVectors * kLanes) {
          FRACTILE_UNROLL for (int fetch = u; fetch < kFetches; fetch += kUnroll) {
            __builtin_prefetch(ahead += ahead_step, 0, 2);
          }
          step(rows, k + u, b);
        }
      }
      for (const int64_t end = segment.offset + segment.depth; HWY_UNLIKELY(k != end); ++k, b += kVectors * kLanes) {
        asm("" : "+r"(k));
        step(rows, k, b);
      }
    }
    pass.ahead = ahead;
  }

  // Calls visit(sum, address) for each vector of the tile.
  template <class T, class Visit>
  HWY_INLINE void for_each(T* first, int64_t row_stride, int64_t vector_stride, const Visit& visit) {
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r, first += row_stride) {
      asm("" : "+r"(first));  // Keeps the compiler from computing every address in advance, and spilling them.
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) visit(sums[r][v], first + v * vector_stride);
    }
  }

  template <class T, class Visit>
  HWY_INLINE void for_each(T* matrix, const BlockStrides& strides, int64_t row, int64_t column, const Visit& visit) {
    for_each(matrix + offset_of(strides, row, column), strides.row, block_stride(strides), visit);
  }

  HWY_INLINE void prefetch_output(const Pass& pass, int64_t row) {
    const Output& output = pass.output;
    const auto fetch = [](const Floats&, const float* address) HWY_ATTR { prefetch(address); };
    for_each(output.c, output.c_strides, row, pass.column, fetch);
    if (output.addend != nullptr && output.addend != output.c) {
      for_each(output.addend, output.addend_strides, row, pass.column, fetch);
    }
  }

  template <Activation::Kind kKind>
  HWY_INLINE void store_activated(const Pass& pass, int64_t row) {
    const Output& output = pass.output;
    const ActivationFunction<kKind> activate{splat(output.activation.alpha), splat(output.activation.beta)};
    const int64_t row_stride = output.c_strides.row;
    const int64_t vector_stride = block_stride(output.c_strides);
    float* c = output.c + offset_of(output.c_strides, row, pass.column);
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r, c += row_stride) {
      asm("" : "+r"(c));
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) store(activate(sums[r][v]), c + v * vector_stride);
    }
  }

  // The last vector may end in the output's padding.
  HWY_INLINE void store_simple(const Pass& pass, int64_t row) {
    const Output& output = pass.output;
    if (output.addend != nullptr) {
      for_each(output.addend, output.addend_strides, row, pass.column,
               [](Floats& sum, const float* addend) HWY_ATTR { sum = hn::Add(sum, load(addend)); });
    }
    using enum Activation::Kind;
    if (output.activation.kind == kClip) {
      store_activated<kClip>(pass, row);
    } else if (output.activation.kind == kRelu) {
      store_activated<kRelu>(pass, row);
    } else {
      store_activated<kNone>(pass, row);
    }
    if (const int64_t count = pass.columns - (kVectors - 1) * kLanes; HWY_UNLIKELY(count != kLanes)) {
      float* last = output.c + offset_of(output.c_strides, row, pass.column + (kVectors - 1) * kLanes);
      for (int r = 0; r < kRows; ++r, last += output.c_strides.row) store(keep_first(load(last), count), last);
    }
  }
};

template <int kRows, int kVectors>
void multiply_tiles(Pass& pass, int64_t row, int64_t end_row) {
  for (; row < end_row; row += kRows) {
    Tile<kRows, kVectors> tile;
    tile.start(pass);
    if (pass.product.k > kShallowDepth) tile.prefetch_output(pass, row);
    if (kRows >= kLeastFetchingRows && can_be_eager(kRows, kVectors) && pass.eager) {
      tile.template accumulate<kEagerFetches>(pass, row);
    } else {
      tile.template accumulate<kRows >= kLeastFetchingRows ? 1 : 0>(pass, row);
    }
    if (pass.simple) {
      tile.store_simple(pass, row);
    } else {
      HWY_ALIGN float sums[kRows * kVectors * kLanes];
      FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
        store(tile.sums[i / kVectors][i % kVectors], sums + i * kLanes);
      }
      store_sums(pass.output, {row, kRows, pass.column, pass.columns}, sums);
    }
  }
}

using TileFunction = void (*)(Pass&, int64_t, int64_t);

// Entry (vectors - 1) * kMaxTileRows + rows - 1.
template <int... kIndex>
constexpr std::array<TileFunction, sizeof...(kIndex)> tile_functions(std::integer_sequence<int, kIndex...>) {
  return {&multiply_tiles<std::min(kIndex % kMaxTileRows + 1, tile_rows(kIndex / kMaxTileRows + 1)),
                          kIndex / kMaxTileRows + 1>...};
}
constexpr auto kTileFunctions = tile_functions(std::make_integer_sequence<int, kPanelVectors * kMaxTileRows>());

// Tiles of two neighbouring heights share the rows, so that none is left with too few to keep the core busy.
void multiply_panel(Pass& pass, int64_t depth, const float* next_b, int64_t next_floats) {
  const int vectors = static_cast<int>(ceil_div(pass.columns, kLanes));
  const int64_t m = pass.product.m;
  const int64_t tiles = ceil_div(m, tile_rows(vectors));
  const int64_t rows = m / tiles;
  const int64_t taller_end = (m - rows * tiles) * (rows + 1);

  pass.ahead = reinterpret_cast<const char*>(next_b != nullptr ? next_b : pass.b);
  pass.ahead_step_bytes = 0;
  pass.eager = false;
  if (next_b != nullptr && (tiles > 1 || !pass.product.cold_b)) {
    constexpr int64_t kLineBytes = 64;
    const int64_t turns = std::max<int64_t>(1, tiles * depth / kUnroll);
    const int64_t bytes_per_turn = ceil_div(next_floats * sizeof(float), turns);
    pass.eager = bytes_per_turn > kLineBytes && can_be_eager(rows, vectors);
    pass.ahead_step_bytes = std::min(ceil_div(bytes_per_turn, pass.eager ? kEagerFetches : 1), kLineBytes);
  }
  const TileFunction* functions = &kTileFunctions[(vectors - 1) * kMaxTileRows];
  const auto multiply_rows = [&](int64_t height, int64_t row, int64_t end) {
    const Output& output = pass.output;
    for (const int64_t at_once = pass.activates_later ? kActivatedTiles * height : end; row < end; row += at_once) {
      const int64_t count = std::min(at_once, end - row);
      functions[height - 1](pass, row, row + count);
      if (!pass.activates_later) return;
      activate_rows(output.activation, output.c + offset_of(output.c_strides, row, pass.column), output.c_strides,
                    count, vectors);
    }
  };
  multiply_rows(rows + 1, 0, taller_end);
  multiply_rows(rows, taller_end, m);
}

// Two blocks of a panel, one in use and one on its way, stay in L2.
int64_t block_depth() {
  static const int64_t depth =
      std::clamp<int64_t>(machine().l2_bytes / 4 / (kPanelColumns * sizeof(float)) / 64 * 64, 128, 1024);
  return depth;
}

// The first block of k takes the bias and the addend; later ones add to it; the last applies the activation.
Output output_of_block(Output output, bool first, bool last) {
  if (!last) output.activation = {};
  if (first) return output;
  output.bias = nullptr;
  output.addend = output.c;
  output.addend_strides = output.c_strides;
  return output;
}

void multiply_block(const Product& product, std::span<const Segment> segments, int64_t first_k, int64_t depth) {
  const auto width = [&](int64_t column) {
    return std::min<int64_t>(kPanelColumns, round_up(product.n - column, kLanes));
  };
  const auto panel = [&](int64_t column, int64_t k) { return product.b + column * product.k + k * width(column); };
  const bool last = first_k + depth == product.k;

  Pass pass{product, segments, output_of_block(product.output, first_k == 0, last)};
  const float* bias = pass.output.alpha == 1 ? std::exchange(pass.output.bias, nullptr) : nullptr;
  HWY_ALIGN float first_sums[kPanelColumns] = {};
  const bool simple = has_vectors(pass.output) && pass.output.alpha == 1 && product.first_column % kLanes == 0;
  for (int64_t column = 0; column < product.n; column += kPanelColumns) {
    pass.b = panel(column, first_k);
    pass.column = product.first_column + column;
    pass.columns = std::min<int64_t>(kPanelColumns, product.n - column);
    pass.first_sums = first_sums;
    if (bias != nullptr && pass.columns % kLanes == 0) pass.first_sums = bias + pass.column;
    if (bias != nullptr && pass.columns % kLanes != 0) std::copy_n(bias + pass.column, pass.columns, first_sums);
    const int64_t next = column + kPanelColumns;
    pass.output.zero_padding = product.output.zero_padding && next >= product.n;
    const bool is_clamp = pass.output.activation.is_clamp();
    pass.simple = simple && (pass.columns % kLanes == 0 || (is_clamp && pass.output.zero_padding));
    pass.activates_later = pass.simple && !is_clamp;
    if (!product.cold_b) {
      const auto share = [&](int64_t end) {
        return std::ssize(product.upcoming) * std::min(end, product.n) / product.n;
      };
      const bool fetches = last && !product.upcoming.empty();
      multiply_panel(pass, depth, fetches ? product.upcoming.data() + share(column) : nullptr,
                     fetches ? share(next) - share(column) : 0);
    } else if (next < product.n) {
      multiply_panel(pass, depth, panel(next, first_k), depth * width(next));
    } else {
      multiply_panel(pass, depth, last ? product.next_b : panel(0, first_k + depth), depth * width(0));
    }
  }
}

void multiply(const Product& product) {
  if (product.m == 0) return;
  // A single tile of rows reuses nothing, and reads B best from end to end.
  const bool whole = product.k <= block_depth() || product.m <= tile_rows(kPanelVectors);
  const int64_t even_depth = whole ? product.k : round_up(ceil_div(product.k, ceil_div(product.k, block_depth())), 4);
  int64_t k = 0;
  const Segment* next = product.segments.data();
  do {
    Segment block{k, std::min(even_depth, product.k - k)};
    if (product.segments.empty()) {
      multiply_block(product, {&block, 1}, k, block.depth);
    } else {
      const Segment* first = next;
      block.depth = next++->depth;
      while (k + block.depth < product.k && block.depth + next->depth / 2 < even_depth) block.depth += next++->depth;
      multiply_block(product, {first, next}, k, block.depth);
    }
    k += block.depth;
  } while (k < product.k);
}

// Packs up to one vector of columns into a panel that is `width` wide.
void pack_columns(const StridedMatrix& b, int64_t k, int64_t columns, float* panel, int64_t width) {
  int64_t row = 0;
  for (; b.row_stride == 1 && row + kLanes <= k; row += kLanes) {
    Floats square[kLanes];
    FRACTILE_UNROLL for (int j = 0; j < kLanes; ++j) {
      square[j] = j < columns ? load(b.data + j * b.column_stride + row) : zeros();
    }
    transpose_square(square);
    FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) store(square[i], panel + (row + i) * width);
  }
  for (; row < k; ++row) {
    store(zeros(), panel + row * width);
    for (int64_t j = 0; j < columns; ++j) {
      std::memcpy(panel + row * width + j, b.data + row * b.row_stride + j * b.column_stride, sizeof(float));
    }
  }
}

// A few rows at a time across all panels, so that both the reads and the writes run on for whole pages.
void pack_rows(const StridedMatrix& b, int64_t k, int64_t n, float* packed) {
  constexpr int64_t kRowsAtOnce = 16;
  for (int64_t first_row = 0; first_row < k; first_row += kRowsAtOnce) {
    for (int64_t column = 0; column < n; column += kPanelColumns) {
      const int64_t columns = std::min<int64_t>(kPanelColumns, n - column);
      const int64_t width = round_up(columns, kLanes);
      for (int64_t row = first_row; row < std::min(k, first_row + kRowsAtOnce); ++row) {
        const float* from = b.data + row * b.row_stride + column;
        float* to = packed + column * k + row * width;
        int64_t j = 0;
        for (; j + kLanes <= columns; j += kLanes) store(load(from + j), to + j);
        if (j < columns) store(load_first(from + j, columns - j), to + j);
      }
    }
  }
}

void pack(const StridedMatrix& b, int64_t k, int64_t n, float* packed) {
  if (b.column_stride == 1) return pack_rows(b, k, n, packed);
  for (int64_t column = 0; column < n; column += kLanes) {
    const int64_t panel = column / kPanelColumns * kPanelColumns;
    pack_columns({b.data + column * b.column_stride, b.row_stride, b.column_stride}, k,
                 std::min<int64_t>(kLanes, n - column), packed + panel * k + (column - panel),
                 std::min<int64_t>(kPanelColumns, round_up(n - panel, kLanes)));
  }
}

double spin(int64_t rounds) {
  constexpr int kChains = kRegisters * 3 / 4;
  volatile float opaque = 0;
  const Floats factor = splat(opaque);
  Floats sums[kChains];
  FRACTILE_UNROLL for (Floats& sum : sums) sum = splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    FRACTILE_UNROLL for (Floats& sum : sums) sum = hn::MulAdd(sum, factor, sum);
  }
  FRACTILE_UNROLL for (const Floats& sum : sums) opaque = hn::GetLane(sum);
  return 2.0 * kLanes * kChains * static_cast<double>(rounds);
}

}  // namespace

const ProductKernels& target_product_kernels() {
  static const ProductKernels kernels{kLanes, kPanelColumns, block_depth(), pack, multiply, spin};
  return kernels;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

const ProductKernels& product_kernels() { return FRACTILE_DISPATCH(target_product_kernels)(); }

}  // namespace fractile::kernels
#endif
