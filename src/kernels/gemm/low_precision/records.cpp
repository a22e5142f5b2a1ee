#include "kernels/gemm/low_precision/records.hpp"

#include <algorithm>
#include <numeric>

#define HWY_TARGET_INCLUDE "kernels/gemm/low_precision/records.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"
#include "kernels/gemm/low_precision/int7-inl.hpp"
#include "kernels/gemm/low_precision/rotation-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr float kLargestCode = 127;

// VNNI takes A unsigned. The sums then start from -128 times those of B.
HWY_INLINE float offset_of_codes(const Tiles& tiles) { return tiles.group == 4 && !tiles.signed_rows ? 128 : 0; }

HWY_INLINE void store_words(Floats words, std::byte* to, int64_t remaining) {
  auto* floats = reinterpret_cast<float*>(to);
  remaining >= kLanes ? store(words, floats) : store_first(words, floats, remaining);
}

// With AVX-512, only micro-kernels whose CPUs have this instruction take pairs.
HWY_INLINE Floats bfloat16_pairs(Floats low, Floats high) {
#if HWY_TARGET == HWY_AVX3
  Floats pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(low.raw), "v"(high.raw));
  return pairs;
#else
  const hn::Repartition<std::uint16_t, FloatTag> halves;
  return as_floats(
      hn::ConcatOdd(halves, hn::BitCast(halves, round_to_bfloat16(high)), hn::BitCast(halves, round_to_bfloat16(low))));
#endif
}

void bfloat16_rows(const PanelForm& form, const float* row, const BlockStrides& strides, int64_t count,
                   std::byte* record) {
  const int64_t block = block_stride(strides);
  const int64_t channels = form.channels;
  const int64_t words = form.words_bytes / 4;
  const bool in_pairs = form.tiles->group == 2;
  for (int64_t i = 0; i < count; ++i, row += strides.row, record += words * 4) {
    const float* from = row;
    for (int64_t w = 0; in_pairs && w < words; w += kLanes, from += 2 * block) {
      const Floats low = load_channels(from, channels - 2 * w);
      const Floats high = channels - 2 * w > kLanes ? load_channels(from + block, channels - 2 * w - kLanes) : zeros();
      store_words(bfloat16_pairs(low, high), record + w * 4, words - w);
    }
    if (in_pairs) continue;
    for (int64_t w = 0; w < words; w += kLanes, from += block) {
      store_words(round_to_bfloat16(load_channels(from, channels - w)), record + w * 4, words - w);
    }
  }
}

// Lane i of the result combines the lanes of vector i.
template <class Combine>
HWY_INLINE Words fold_each(Words (&vectors)[kLanes], const Combine& combine) {
  FRACTILE_UNROLL for (int count = kLanes / 2; count > 0; count /= 2) {
    FRACTILE_UNROLL for (int i = 0; i < count; ++i) {
      const Words high = vectors[2 * i + 1];
      const Words low = vectors[2 * i];
      vectors[i] = combine(hn::ConcatEven(kWords, high, low), hn::ConcatOdd(kWords, high, low));
    }
  }
  return vectors[0];
}

// One block of channels of up to kLanes rows.
struct BlockOfRows {
  int64_t depth;
  int64_t rows;
  HWY_ALIGN float values[kLanes][kScaleBlock];
  Words peaks[kLanes];

  template <int kVectors>
  HWY_NOINLINE void rotate(const float* row, const BlockStrides& strides, int64_t channels, const float* factors) {
    const int64_t block = block_stride(strides);
    for (int64_t r = 0; r < rows; ++r, row += strides.row)
      peaks[r] = weigh_and_rotate<kVectors>(row, block, channels, factors, depth, values[r]);
  }

  // Lane r is the peak of row r.
  HWY_INLINE Floats gather_peaks() {
    for (int64_t r = rows; r < kLanes; ++r) peaks[r] = hn::Zero(kWords);
    return floored(fold_each(peaks, [](Words x, Words y) HWY_ATTR { return hn::Max(x, y); }));
  }

  HWY_INLINE void encode(const PanelForm& form, int64_t first_channel, std::byte* record) {
    HWY_ALIGN float scales[kLanes];
    HWY_ALIGN float reciprocals[kLanes];
    const float largest = largest_code(form.encoding.codes);
    Floats peak = gather_peaks();
    store(hn::Div(splat(largest), peak), reciprocals);
    if (form.encoding.has_short_sums) {
      HWY_ALIGN float squares[kLanes] = {};
      for (int64_t r = 0; r < rows; ++r) squares[r] = greatest_square(values[r], depth, reciprocals[r]);
      peak = hn::Mul(peak, excess(load(squares), kShortActivationNorm));
      store(hn::Div(splat(largest), peak), reciprocals);
    }
    store(hn::Mul(peak, splat(1 / largest)), scales);
    const bool in_bytes = form.tiles->group == 4;
    const Floats offset = splat(kRoundingOffset + offset_of_codes(*form.tiles));
    const int64_t scale_offset = form.words_bytes + first_channel / kScaleBlock * sizeof(float);
    const int64_t stride = form.record_bytes;
    const int64_t size = depth;
    for (int64_t r = 0; r < rows; ++r, record += stride) {
      std::memcpy(record + scale_offset, scales + r, sizeof(float));
      const Floats reciprocal = splat(reciprocals[r]);
      const float* from = values[r];
      if (in_bytes) {
        for (int64_t c = 0; c < size; c += kLanes) {
          const Floats sum = hn::Add(hn::Mul(load(from + c), reciprocal), offset);
          store_at(low_bytes(as_words(sum)), record + first_channel + c);
        }
        continue;
      }
      for (int64_t c = 0; c < size; c += kLanes) {
        const Words codes = hn::NearestInt(hn::Mul(load(from + c), reciprocal));
        store_at(hn::DemoteTo(hn::Rebind<std::int16_t, FloatTag>(), codes), record + 2 * (first_channel + c));
      }
    }
  }
};

void int8_rows(const PanelForm& form, const float* first, const BlockStrides& strides, int64_t count,
               const float* factors, std::byte* records) {
  BlockOfRows block;
  for (int64_t row = 0; row < count; row += kLanes) {
    block.rows = std::min<int64_t>(kLanes, count - row);
    for (int64_t c = 0; c < form.depth; c += kScaleBlock) {
      block.depth = std::min(kScaleBlock, form.depth - c);
      const int64_t vectors = rotation_size(block.depth) / kLanes;
      const auto rotate = vectors >= kMostVectorsRotated ? &BlockOfRows::rotate<kMostVectorsRotated>
                          : vectors == 4                 ? &BlockOfRows::rotate<4>
                                                         : &BlockOfRows::rotate<1>;
      (block.*rotate)(first + offset_of(strides, row, c), strides, form.channels - c, factors + c);
      block.encode(form, c, records + row * form.record_bytes);
    }
  }
}

template <int kBits>
void float_rows(const PanelForm& form, const float* a, int64_t stride, int64_t count, std::byte* record) {
  constexpr int kFields = 32 / kBits;
  for (; count > 0; --count, a += stride, record += form.record_bytes) {
    auto* row = reinterpret_cast<float*>(record);
    std::fill(std::copy_n(a, form.channels, row), row + form.depth, 0.0F);
    for (int64_t block = 0, i = 0; i < form.depth; ++block) {
      float sums[kFields] = {};
      for (const int64_t end = i + form.block; i < end; i += kFields) {
        FRACTILE_UNROLL for (int f = 0; f < kFields; ++f) {
          sums[f] += row[i + f];
          row[i + f] *= 1 / factor_of_field(kBits, f);
        }
      }
      row[form.depth + block] = std::reduce(sums, sums + kFields);
    }
  }
}

// Writes some channels of a row, from the start of a block of the rotation on, weighed and rotated.
void rotate_channels(const PanelForm& form, const float* row, const BlockStrides& strides, Range channels,
                     const float* factors, float* to) {
  const int64_t stride = block_stride(strides);
  for (int64_t c = channels.begin; c < channels.end; c += kScaleBlock, to += kScaleBlock) {
    const int64_t depth = std::min(kScaleBlock, form.depth - c);
    const int64_t vectors = rotation_size(depth) / kLanes;
    const float* from = row + c / kLanes * stride;
    vectors >= kMostVectorsRotated
        ? weigh_and_rotate<kMostVectorsRotated>(from, stride, form.channels - c, factors + c, depth, to)
    : vectors == 4 ? weigh_and_rotate<4>(from, stride, form.channels - c, factors + c, depth, to)
                   : weigh_and_rotate<1>(from, stride, form.channels - c, factors + c, depth, to);
  }
}

// Rounds each block to int8 as ONNX Runtime does. For 4-bit weights, each eight codes are reordered to meet the low
// halves of four bytes and then the high halves. A vector's worth of blocks shares the work across lanes.
template <bool kIsRotated>
void int8_block_row(const PanelForm& form, const float* a, const BlockStrides& strides, const float* factors,
                    std::byte* record) {
  static_assert(kLanes * kShortInt4Block % kScaleBlock == 0);
  const int64_t size = form.block;
  const int64_t channels = form.channels;
  const int bits = 32 / form.tiles->group;
  HWY_ALIGN float rotated[kLanes * kInt4Block];
  std::byte* terms = record + form.words_bytes;
  for (int64_t first = 0; first < form.depth; first += kLanes * size) {
    const int64_t blocks = std::min<int64_t>(kLanes, (form.depth - first) / size);
    if constexpr (kIsRotated) rotate_channels(form, a, strides, {first, first + blocks * size}, factors, rotated);
    const auto at = [&](int64_t c) HWY_ATTR {
      return kIsRotated ? load(rotated + (c - first)) : load_channels(a + c, channels - c);
    };
    Words words[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) {
      words[i] = hn::Zero(kWords);
      for (int64_t c = 0; i < blocks && c < size; c += kLanes)
        words[i] = hn::Max(words[i], magnitude(at(first + i * size + c)));
    }
    const Floats peaks = floored(fold_each(words, [](Words x, Words y) HWY_ATTR { return hn::Max(x, y); }));
    HWY_ALIGN float reciprocals[kLanes];
    store(hn::Div(splat(kLargestCode), peaks), reciprocals);
    for (int64_t i = 0; i < blocks; ++i) {
      words[i] = hn::Zero(kWords);
      for (int64_t c = first + i * size; c < first + (i + 1) * size; c += kLanes) {
        const Words codes = hn::Sub(as_words(hn::Add(hn::Mul(at(c), splat(reciprocals[i])), splat(kRoundingOffset))),
                                    as_words(splat(kRoundingOffset)));
        words[i] = hn::Add(words[i], codes);
        store_at(low_bytes(codes), record + c);
      }
    }
    HWY_ALIGN float pairs[2][kLanes];
    store(hn::Div(peaks, splat(kLargestCode)), pairs[0]);
    store(as_floats(
              hn::ShiftLeftSame(fold_each(words, [](Words x, Words y) HWY_ATTR { return hn::Add(x, y); }), bits - 1)),
          pairs[1]);
    for (int64_t i = 0; i < 2 * blocks; ++i, terms += 4) std::memcpy(terms, &pairs[i % 2][i / 2], 4);
  }
  const hn::Full128<std::uint8_t> bytes;
  alignas(16) static constexpr std::uint8_t kOrder[16] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  for (int64_t c = 0, depth = form.depth; bits == 4 && c < depth; c += 16) {
    store_at(hn::TableLookupBytes(load_as(bytes, record + c), hn::Load(bytes, kOrder)), record + c);
  }
}

void make_records(const PanelForm& form, const float* first, const BlockStrides& strides, int64_t count,
                  const float* factors, std::byte* records) {
  if (form.is(Encoding::Scheme::kBFloat16)) return bfloat16_rows(form, first, strides, count, records);
  if (form.is(Encoding::Scheme::kRotated)) return int8_rows(form, first, strides, count, factors, records);
  if (!form.encoding.meets_int8)
    return (form.tiles->group == 8 ? float_rows<4> : float_rows<8>)(form, first, strides.row, count, records);
  const auto make = form.encoding.is_rotated ? int8_block_row<true> : int8_block_row<false>;
  for (int64_t r = 0; r < count; ++r)
    make(form, first + r * strides.row, strides, factors, records + r * form.record_bytes);
}

constexpr hn::Rebind<std::uint16_t, FloatTag> kHalves;
constexpr hn::Rebind<std::int16_t, FloatTag> kShorts;
constexpr int64_t kGroup = EncodedWeight::kGroup;

void encode_block(const Encoding& encoding, float* values, int64_t depth, const float* factors, std::byte* elements,
                  float* scales) {
  if (encoding.codes == DType::kBFloat16) {
    for (int64_t c = 0; c < depth; ++c) {
      const auto bits = hn::BitCast(hn::RebindToUnsigned<FloatTag>(), round_to_bfloat16(load(values + c * kLanes)));
      store_at(hn::DemoteTo(kHalves, as_words(hn::ShiftRight<16>(bits))), elements + c * kGroup * 2);
    }
    return;
  }
  for (int64_t c = 0; c < depth; ++c) {
    store(hn::Mul(load(values + c * kLanes), splat(1 / factors[c])), values + c * kLanes);
  }
  rotate_columns(values, depth, kLanes);
  const float largest = largest_code(encoding.codes);
  Floats peak = as_floats(peak_of(values, depth * kLanes));
  Floats reciprocal = hn::Div(splat(largest), floored(as_words(peak)));
  if (encoding.has_short_sums) {
    const Floats growth = excess_of_weights(values, depth, reciprocal);
    peak = hn::Mul(peak, growth);
    reciprocal = hn::Div(reciprocal, growth);
  }
  for (int64_t c = 0; c < depth; ++c) {
    const Words codes = hn::NearestInt(hn::Mul(load(values + c * kLanes), reciprocal));
    encoding.codes == DType::kInt16 ? store_at(hn::DemoteTo(kShorts, codes), elements + c * kGroup * 2)
                                    : store_at(low_bytes(codes), elements + c * kGroup);
  }
  store(hn::Mul(peak, splat(1 / largest / static_cast<float>(rotation_size(depth)))), scales);
}

void widen_block(DType dtype, const std::byte* elements, int64_t depth, float* values) {
  const hn::Rebind<std::int8_t, FloatTag> bytes;
  for (int64_t c = 0; c < depth; ++c) {
    store(dtype == DType::kBFloat16
              ? as_floats(hn::ShiftLeft<16>(hn::PromoteTo(kWords, load_as(kHalves, elements + c * kGroup * 2))))
          : dtype == DType::kInt16
              ? hn::ConvertTo(kFloats, hn::PromoteTo(kWords, load_as(kShorts, elements + c * kGroup * 2)))
              : hn::ConvertTo(kFloats, hn::PromoteTo(kWords, load_as(bytes, elements + c * kGroup))),
          values + c * kLanes);
  }
}

void pack_block(const PanelForm& form, const float* values, int64_t depth, const float* scales, PanelCursor& cursor) {
  if (form.is(Encoding::Scheme::kRotated)) {
    Floats sum = zeros();
    for (int64_t c = 0; c < depth; ++c) sum = hn::Add(sum, load(values + c * kLanes));
    auto* header = reinterpret_cast<float*>(cursor.row) + cursor.column;
    store(as_floats(hn::NearestInt(hn::Mul(sum, splat(-offset_of_codes(*form.tiles))))), header);
    if (form.tiles->has_short_sums)
      write_short_starts(offset_of_codes(*form.tiles), values, depth, header, cursor.width);
    store(load_as(kFloats, scales), header + (form.header_bytes / 4 - 1) * cursor.width);
    cursor.row += cursor.width * form.header_bytes;
  }
  const bool is_float = form.is(Encoding::Scheme::kBFloat16);
  const int group = form.tiles->group;
  const int bytes = form.tiles->weight_bytes;
  const int bits = 8 * bytes / group;
  const bool pairs_steps = form.tiles->pairs_steps;
  Words previous = hn::Zero(kWords);
  for (int64_t c = 0; c < depth; c += group, cursor.row += cursor.width * bytes) {
    Words word = hn::Zero(kWords);
    for (int i = 0; i < group; ++i) {
      const Floats x = load(values + (c + i) * kLanes);
      const Words code = is_float ? hn::ShiftRight<16>(as_words(round_to_bfloat16(x))) : hn::NearestInt(x);
      word = hn::Or(word, hn::ShiftLeftSame(hn::And(code, splat_integer((1 << bits) - 1)), i * bits));
    }
    if (pairs_steps) {
      std::byte* pairs = cursor.row + 2 * cursor.column * bytes;
      if ((c & group) != 0) {
        hn::StoreInterleaved2(previous, word, kWords, reinterpret_cast<std::int32_t*>(pairs - cursor.width * bytes));
      }
      previous = word;
      continue;
    }
    std::byte* to = cursor.row + cursor.column * bytes;
    bytes == 4 ? store_at(word, to) : store_at(hn::DemoteTo(hn::Rebind<std::uint16_t, FloatTag>(), word), to);
  }
}

HWY_INLINE void prefetch(const float* matrix, const BlockStrides& strides, const TileSite& site) {
  const int64_t block = block_stride(strides);
  const float* row = matrix + offset_of(strides, site.pixels.begin, site.columns.begin);
  for (int64_t r = site.pixels.size(); r > 0; --r, row += strides.row) {
    FRACTILE_UNROLL for (int v = 0; v < kRegisters / 8; ++v) __builtin_prefetch(row + v * block, 0, 2);
  }
}

void prefetch_output(const Output& output, const TileSite& site) {
  prefetch(output.c, output.c_strides, site);
  if (output.addend != nullptr && output.addend != output.c) prefetch(output.addend, output.addend_strides, site);
}

void store_output(const Output& output, const TileSite& site, float* sums) {
  const int64_t rows = site.pixels.size();
  const int64_t width = round_up(site.columns.size(), kLanes);
  for (int64_t r = 1; width != site.width && r < rows; ++r) {
    for (int64_t j = 0; j < width; j += kLanes) store(load(sums + r * site.width + j), sums + r * width + j);
  }
  store_sums(output, {site.pixels.begin, rows, site.columns.begin, site.columns.size()}, sums);
}

}  // namespace

const RecordRoutines& target_record_routines() {
  static constexpr RecordRoutines kRoutines{make_records, encode_block,   widen_block,     pack_block,
                                            rotate,       rotate_columns, prefetch_output, store_output};
  return kRoutines;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

const RecordRoutines& record_routines() { return FRACTILE_DISPATCH(target_record_routines)(); }

}  // namespace fractile::kernels
#endif
