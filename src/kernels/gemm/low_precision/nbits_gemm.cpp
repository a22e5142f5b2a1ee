#include "kernels/gemm/low_precision/nbits_gemm.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/low_precision/nbits_gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/words-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

constexpr int kWidth = NBitsForm::kPanelVectors * kLanes;
constexpr int kVectors = NBitsForm::kPanelVectors;
constexpr int kLeadWords = 512;

// Masking a code out of its word saves shifting it down. It is then too large by a power of two, as this says.
template <int kBits>
constexpr float weight_of_field(int field) {
  return field == 32 / kBits - 1 ? 1 : static_cast<float>(1 << (field * kBits));
}

template <int kBits>
HWY_INLINE Floats masked_field(Words word, int field) {
  const auto top = hn::ShiftRight<32 - kBits>(hn::BitCast(hn::RebindToUnsigned<FloatTag>(), word));
  if (field == 32 / kBits - 1) return hn::ConvertTo(kFloats, as_words(top));
  return hn::ConvertTo(kFloats, hn::And(word, splat_integer(((1 << kBits) - 1) << (field * kBits))));
}

template <int kBits>
HWY_INLINE Floats zero_points_at(const NBitsWeights& panel, int64_t index) {
  if (panel.zero_points == nullptr) return splat(1 << (kBits - 1));
  const hn::Rebind<std::uint8_t, FloatTag> bytes;
  return hn::ConvertTo(kFloats, hn::PromoteTo(kWords, hn::LoadU(bytes, panel.zero_points + index)));
}

template <int kBits>
void prepare_row(const NBitsForm& form, const float* a, float* row) {
  constexpr int kFields = 32 / kBits;
  const int64_t depth = form.blocks() * form.block_size;
  std::fill(std::copy_n(a, form.k, row), row + depth, 0.0F);
  for (int64_t block = 0, i = 0; i < depth; ++block) {
    float sums[kFields] = {};
    for (const int64_t end = i + form.block_size; i < end; i += kFields) {
      FRACTILE_UNROLL for (int f = 0; f < kFields; ++f) {
        sums[f] += row[i + f];
        row[i + f] *= 1 / weight_of_field<kBits>(f);
      }
    }
    row[depth + block] = std::reduce(sums, sums + kFields);
  }
}

template <int kBits, int kRows>
HWY_INLINE void add_word(Floats (&sums)[kRows][kVectors], const float* a, int64_t stride, const std::int32_t* codes) {
  FRACTILE_UNROLL for (int i = 0; i < kWidth; i += 16) __builtin_prefetch(codes + kLeadWords + i);
  FRACTILE_UNROLL for (int f = 0; f < 32 / kBits; ++f) {
    Floats factors[kRows];
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) factors[r] = splat(a[r * stride + f]);
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Floats weights = masked_field<kBits>(hn::Load(kWords, codes + v * kLanes), f);
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) add_product(sums[r][v], factors[r], weights);
    }
  }
}

// Adds to `totals`, [kRows][kWidth].
template <int kBits, int kRows>
HWY_NOINLINE void multiply_tile(const NBitsForm& form, const float* a, NBitsWeights panel, float* totals) {
  const int64_t blocks = form.blocks();
  const int64_t block_size = form.block_size;
  const int64_t stride = form.row_floats();
  const float* block_sums = a + blocks * block_size;
  for (int64_t block = 0; block < blocks; ++block) {
    Floats sums[kRows][kVectors];
    FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
    for (const float* end = a + block_size; a != end; a += 32 / kBits, panel.codes += kWidth) {
      add_word<kBits>(sums, a, stride, panel.codes);
    }
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t index = block * kWidth + v * kLanes;
      __builtin_prefetch(panel.scales + index + kLeadWords);
      const Floats zero_points = zero_points_at<kBits>(panel, index);
      const Floats scales = load(panel.scales + index);
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Floats centred = hn::NegMulAdd(zero_points, splat(block_sums[r * stride + block]), sums[r][v]);
        float* total = totals + r * kWidth + v * kLanes;
        store(hn::MulAdd(centred, scales, load(total)), total);
      }
    }
  }
}

template <int kBits>
void multiply_rows(const NBitsForm& form, const float* rows, int64_t count, const NBitsWeights& panel,
                   const Output& output, Range columns) {
  constexpr int kMostRows = kRegisters / 8;
  for (int64_t row = 0, height = 0; row < count; row += height) {
    height = count - row >= kMostRows ? kMostRows : std::min<int64_t>(count - row, 2);
    const auto multiply = height == 1   ? multiply_tile<kBits, 1>
                          : height == 2 ? multiply_tile<kBits, 2>
                                        : multiply_tile<kBits, kMostRows>;
    HWY_ALIGN float totals[kMostRows * kWidth] = {};
    multiply(form, rows + row * form.row_floats(), panel, totals);
    for (int64_t r = 0; r < height; ++r) {
      store_sums(output, {row + r, 1, columns.begin, columns.size()}, totals + r * kWidth);
    }
  }
}

// Writes one vector of a panel's columns as rows of floats, `stride` apart.
template <int kBits>
void widen_columns(const NBitsForm& form, const NBitsWeights& panel, int64_t column, float* to, int64_t stride) {
  const std::int32_t* codes = panel.codes + column;
  for (int64_t index = column; index < form.blocks() * kWidth; index += kWidth) {
    const Floats scale = load(panel.scales + index);
    const Floats offset = hn::Neg(zero_points_at<kBits>(panel, index));
    for (const std::int32_t* end = codes + form.block_words() * kWidth; codes != end; codes += kWidth) {
      const Words word = hn::Load(kWords, codes);
      __builtin_prefetch(codes + kLeadWords);
      FRACTILE_UNROLL for (int f = 0; f < 32 / kBits; ++f, to += stride) {
        const Floats unit = splat(1 / weight_of_field<kBits>(f));
        store(hn::Mul(hn::MulAdd(masked_field<kBits>(word, f), unit, offset), scale), to);
      }
    }
  }
}

template <int kBits>
constexpr NBitsGemm::Routines kRoutines{prepare_row<kBits>, multiply_rows<kBits>, widen_columns<kBits>};

}  // namespace

const NBitsGemm::Routines* nbits_routines(int64_t bits) { return bits == 4 ? &kRoutines<4> : &kRoutines<8>; }

}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {
namespace {

// From [n][words] to panels of [words][columns].
void transpose_words(const void* source, int64_t n, int64_t words, void* packed) {
  const int64_t width = NBitsForm::panel_columns();
  for (int64_t j = 0; j < n; ++j) {
    const auto* from = static_cast<const std::byte*>(source) + j * words * 4;
    auto* to = static_cast<std::int32_t*>(packed) + j / width * width * words + j % width;
    for (int64_t i = 0; i < words; ++i) std::memcpy(to + i * width, from + i * 4, 4);
  }
}

}  // namespace

HWY_EXPORT(nbits_routines);

int64_t NBitsForm::panel_columns() { return int64_t{kPanelVectors} * float_lanes(); }

void NBitsForm::pack_codes(const void* codes, void* packed) const {
  transpose_words(codes, n, blocks() * block_words(), packed);
}

void NBitsForm::pack_scales(const void* scales, void* packed) const { transpose_words(scales, n, blocks(), packed); }

void NBitsForm::pack_zero_points(const std::uint8_t* zero_points, std::uint8_t* packed) const {
  const int64_t width = panel_columns();
  for (int64_t j = 0; j < n; ++j, zero_points += ceil_div(blocks() * bits, 8)) {
    for (int64_t block = 0; block < blocks(); ++block) {
      packed[(j / width * blocks() + block) * width + j % width] =
          (zero_points[block * bits / 8] >> (block * bits % 8)) & ((1 << bits) - 1);
    }
  }
}

NBitsGemm::NBitsGemm(const NBitsForm& form, int64_t m, float alpha, const Activation& activation, Threads threads)
    : form_(form), m_(m), alpha_(alpha), activation_(activation) {
  // In multiply-adds of one vector of weights: a row's share of a pass over its codes, and widening it for a block of
  // rows.
  constexpr double kRowCost = 1.4;
  constexpr double kWideningCost = 12;
  constexpr int64_t kMostRowsAlone = 32;
  constexpr int64_t kMostBlockRows = 256;
  FRACTILE_ASSERT(form.bits == 4 || form.bits == 8);
  routines_ = HWY_DYNAMIC_DISPATCH(nbits_routines)(form.bits);
  if (m > kMostRowsAlone) row_blocks_ = ceil_div(m, kMostBlockRows);
  const auto rows = static_cast<double>(m);
  const double passes = row_blocks_ == 0 ? kRowCost * rows : kWideningCost * static_cast<double>(row_blocks_) + rows;
  const auto vectors = static_cast<double>(ceil_div(form.n, products_->lanes) * form.k);
  const double work_ns =
      overlapped_ns(passes * vectors * Machine::kFmaNs,
                    static_cast<double>(form.codes_bytes() + form.scales_bytes()) * Machine::kMemoryNsPerByte);
  threads_ = threads.for_work(work_ns);
  estimate_ns_ = Machine::kCallNs + work_ns / threads_.count();
}

size_t NBitsGemm::workspace_bytes() const {
  if (row_blocks_ == 0) return m_ * form_.row_floats() * sizeof(float);
  return checked_bytes({threads_.count(), form_.blocks(), form_.block_size, panel_columns_}, sizeof(float));
}

NBitsWeights NBitsGemm::panel_of(const NBitsWeights& weights, int64_t panel) const {
  const int64_t index = panel * panel_columns_ * form_.blocks();
  return {weights.codes + index * form_.block_words(), weights.scales + index,
          weights.zero_points != nullptr ? weights.zero_points + index : nullptr};
}

Output NBitsGemm::output_from(const GemmArguments& arguments, int64_t row) const {
  return {.c = arguments.c + row * form_.n,
          .c_strides = {.row = form_.n},
          .alpha = alpha_,
          .bias = arguments.bias,
          .addend = arguments.residual != nullptr ? arguments.residual + row * form_.n : nullptr,
          .addend_strides = {.row = form_.n},
          .activation = activation_};
}

void NBitsGemm::multiply_rows(const GemmArguments& arguments, const NBitsWeights& weights, float* workspace) const {
  const int64_t stride = form_.row_floats();
  for (int64_t i = 0; i < m_; ++i) routines_->prepare_row(form_, arguments.a + i * form_.k, workspace + i * stride);
  threads_.run(ceil_div(form_.n, panel_columns_), [&](int64_t panel, int) {
    const Range columns{panel * panel_columns_, std::min(form_.n, (panel + 1) * panel_columns_)};
    routines_->multiply_rows(form_, workspace, m_, panel_of(weights, panel), output_from(arguments, 0), columns);
  });
}

void NBitsGemm::multiply_blocks(const GemmArguments& arguments, const NBitsWeights& weights, float* workspace) const {
  const int64_t depth = form_.blocks() * form_.block_size;
  const int64_t step = std::min<int64_t>(products_->panel_columns, panel_columns_);
  const int64_t strips = ceil_div(form_.n, step);
  threads_.run(row_blocks_ * strips, [&](int64_t task, int worker) {
    const Range rows = part_of(m_, row_blocks_, task / strips);
    const Range columns = part_of(form_.n, strips, task % strips, step);
    float* floats = workspace + worker * depth * panel_columns_;
    for (int64_t j = columns.begin; j < columns.end; j += products_->lanes) {
      routines_->widen_columns(form_, panel_of(weights, j / panel_columns_), j % panel_columns_,
                               floats + (j - columns.begin), round_up(columns.size(), products_->lanes));
    }
    products_->multiply({.m = rows.size(),
                         .n = columns.size(),
                         .k = form_.k,
                         .a = arguments.a + rows.begin * form_.k,
                         .a_stride = form_.k,
                         .b = floats,
                         .output = output_from(arguments, rows.begin),
                         .first_column = columns.begin});
  });
}

void NBitsGemm::run(const GemmArguments& arguments, const NBitsWeights& weights, void* workspace) const {
  if (row_blocks_ == 0) return multiply_rows(arguments, weights, static_cast<float*>(workspace));
  multiply_blocks(arguments, weights, static_cast<float*>(workspace));
}

}  // namespace fractile::kernels
#endif
