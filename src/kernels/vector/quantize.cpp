// The routines of quantize.hpp and integer_routines.hpp.
#include "kernels/vector/quantize.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/gemm/low_precision/integer_routines.hpp"

#define HWY_TARGET_INCLUDE "kernels/vector/quantize.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr hn::Rebind<std::uint8_t, FloatTag> kBytes;

template <bool kDivides>
struct Encoder {
  HWY_INLINE explicit Encoder(const Coding& coding)
      : scale(splat(coding.scale)),
        low(splat(static_cast<float>((coding.is_signed ? -128 : 0) - coding.zero_point))),
        high(hn::Add(low, splat(255))),
        offset(splat_integer(coding.zero_point)) {}

  HWY_INLINE auto operator()(Floats x) const {
    if constexpr (kDivides) x = hn::Div(x, scale);
    const Floats clamped = hn::IfThenElse(hn::IsNaN(x), low, clamp(x, low, high));
    return low_bytes(hn::Add(as_words(hn::Add(clamped, splat(kRoundingOffset))), offset));
  }

  Floats scale;
  Floats low;
  Floats high;
  Words offset;
};

template <bool kDivides>
void quantize_run(const float* from, int64_t size, const Coding& coding, std::uint8_t* to) {
  const Encoder<kDivides> encode(coding);
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) store_at(encode(load(from + i)), to + i);
  if (i == size) return;
  std::uint8_t rest[kLanes];
  store_at(encode(load_first(from + i, size - i)), rest);
  std::memcpy(to + i, rest, size - i);
}

void quantize(const float* from, int64_t size, const Coding& coding, std::uint8_t* to) {
  (coding.scale == 1 ? quantize_run<false> : quantize_run<true>)(from, size, coding, to);
}

void dequantize(const std::uint8_t* from, int64_t size, const Coding& coding, float* to) {
  const Words flip = splat_integer(coding.is_signed ? 0x80 : 0);
  const Words zero_point = hn::Add(splat_integer(coding.zero_point), flip);
  const Floats scale = splat(coding.scale);
  const auto decode = [&](const std::uint8_t* codes) HWY_ATTR {
    const Words code = hn::Xor(hn::PromoteTo(kWords, hn::LoadU(kBytes, codes)), flip);
    return hn::Mul(hn::ConvertTo(kFloats, hn::Sub(code, zero_point)), scale);
  };
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) store(decode(from + i), to + i);
  if (i == size) return;
  std::uint8_t rest[kLanes] = {};
  std::memcpy(rest, from + i, size - i);
  store_first(decode(rest), to + i, size - i);
}

Interval widen(Interval interval, const float* values, int64_t size) {
  Floats lows[2] = {splat(interval.low), splat(interval.low)};
  Floats highs[2] = {splat(interval.high), splat(interval.high)};
  int64_t i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    FRACTILE_UNROLL for (int chain = 0; chain < 2; ++chain) {
      const Floats x = load(values + i + chain * kLanes);
      lows[chain] = at_most(lows[chain], x);
      highs[chain] = at_least(highs[chain], x);
    }
  }
  interval = {hn::GetLane(hn::MinOfLanes(kFloats, hn::Min(lows[0], lows[1]))),
              hn::GetLane(hn::MaxOfLanes(kFloats, hn::Max(highs[0], highs[1])))};
  for (; i < size; ++i) interval = {std::min(interval.low, values[i]), std::max(interval.high, values[i])};
  return interval;
}

// Copies the channels that fill whole vectors, and returns how many that is.
HWY_INLINE int64_t copy_vectors(const std::uint8_t* from, int64_t channels, std::uint8_t flip, bool widens,
                                std::byte* to) {
  const hn::Repartition<std::uint8_t, FloatTag> bytes;
  const hn::Repartition<std::int16_t, FloatTag> pairs;
  const hn::Half<decltype(bytes)> half;
  int64_t c = 0;
  for (; !widens && c + 4 * kLanes <= channels; c += 4 * kLanes) {
    store_at(hn::Xor(hn::LoadU(bytes, from + c), hn::Set(bytes, flip)), to + c);
  }
  for (; c + 2 * kLanes <= channels; c += 2 * kLanes) {
    const auto codes = hn::Xor(hn::LoadU(half, from + c), hn::Set(half, flip));
    widens ? store_at(hn::PromoteTo(pairs, codes), to + 2 * c) : store_at(codes, to + c);
  }
  const hn::Full64<std::uint8_t> eight;
  for (; !widens && c + 8 <= channels; c += 8)
    store_at(hn::Xor(hn::LoadU(eight, from + c), hn::Set(eight, flip)), to + c);
  return c;
}

// Codes that are widened to int16 have a high byte of zero.
HWY_INLINE std::uint32_t sum_of_bytes(const std::uint8_t* bytes, int64_t size, bool are_signed) {
  const hn::Repartition<std::uint8_t, FloatTag> whole;
  const std::uint8_t flip = are_signed ? 128 : 0;
  Words sums = hn::Zero(kWords);
  int64_t i = 0;
  for (; i + 4 * kLanes <= size; i += 4 * kLanes) {
    sums = hn::Add(sums, as_words(hn::SumsOf8(hn::Xor(hn::LoadU(whole, bytes + i), hn::Set(whole, flip)))));
  }
  auto sum = static_cast<std::uint32_t>(hn::GetLane(hn::SumOfLanes(kWords, sums)));
  for (; i < size; ++i) sum += bytes[i] ^ flip;
  return sum - static_cast<std::uint32_t>(size) * flip;
}

void copy_rows(const PanelForm& form, const CodeRows& code_rows, bool with_sums, std::byte* record) {
  const CodeRows rows = code_rows;  // Copies, which no store can alias.
  const int64_t channels = form.channels;
  const int64_t words_bytes = form.words_bytes;
  const bool widens = form.tiles->group == 2;
  const int64_t step = widens ? 2 : 1;
  for (int64_t r = 0; r < rows.count; ++r, record += form.record_bytes) {
    const std::uint8_t* from = rows.first + r * rows.row_stride;
    auto* to = reinterpret_cast<std::uint8_t*>(record);
    int64_t c = rows.channel_stride == 1 ? copy_vectors(from, channels, rows.flip, widens, record) : 0;
    if (c * step < words_bytes) std::memset(to + c * step, 0, words_bytes - c * step);
    for (; c < channels; ++c) to[c * step] = from[c * rows.channel_stride] ^ rows.flip;
    if (!with_sums) continue;
    const std::uint32_t sum = sum_of_bytes(to, words_bytes, form.tiles->signed_rows);
    std::memcpy(to + words_bytes, &sum, sizeof(sum));
  }
}

// One vector of a row's raw sums, less what the zero points added. `offset` is that of its columns.
HWY_INLINE Words true_sums(const ColumnTerms& terms, int64_t column, Words offset, std::uint32_t row_sum,
                           const float* raw) {
  const Words sums = hn::Add(as_words(load(raw)), offset);
  if (terms.zero_points == nullptr) return sums;
  return hn::Sub(
      sums, hn::Mul(hn::LoadU(kWords, terms.zero_points + column), splat_integer(static_cast<std::int32_t>(row_sum))));
}

void apply_terms(const ColumnTerms& column_terms, const TileSite& site, const std::uint32_t* row_sums, float* sums) {
  const ColumnTerms terms = column_terms;
  const int64_t rows = site.pixels.size();
  const int64_t width = site.width;
  for (int64_t j = 0, column = site.columns.begin; j < width; j += kLanes, column += kLanes) {
    const Words offset = hn::LoadU(kWords, terms.offsets + column);
    for (int64_t r = 0; r < rows; ++r) {
      const Words sum = true_sums(terms, column, offset, row_sums[r], sums + r * width + j);
      const bool scales = terms.scales != nullptr;
      store(scales ? hn::Mul(hn::ConvertTo(kFloats, sum), load(terms.scales + column)) : as_floats(sum),
            sums + r * width + j);
    }
  }
}

template <bool kDivides>
void store_codes_as(const ColumnTerms& column_terms, const TileSite& site, const std::uint32_t* row_sums,
                    const float* sums, const CodeOutput& code_output) {
  const ColumnTerms terms = column_terms;  // Copies, which no store can alias.
  const CodeOutput output = code_output;
  const Encoder<kDivides> encode(output.coding);
  const Bounds bounds(output.activation);
  const int64_t rows = site.pixels.size();
  const int64_t width = site.width;
  const int64_t end = site.columns.end;
  std::uint8_t* const top = output.image + site.pixels.begin * output.row_stride;
  for (int64_t column = site.columns.begin; column < end; column += kLanes, sums += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, end - column);
    const Words offset = hn::LoadU(kWords, terms.offsets + column);
    const Floats scale = load(terms.scales + column);
    const Floats bias = output.bias != nullptr ? load_first(output.bias + column, count) : zeros();
    for (int64_t r = 0; r < rows; ++r) {
      const Words sum = true_sums(terms, column, offset, row_sums[r], sums + r * width);
      const Floats value = hn::Add(hn::Mul(hn::ConvertTo(kFloats, sum), scale), bias);
      const auto codes = encode(clamp(value, splat(bounds.low), splat(bounds.high)));
      std::uint8_t* to = top + r * output.row_stride + column;
      if (HWY_LIKELY(count == kLanes)) {
        store_at(codes, to);
      } else {
        std::uint8_t whole[kLanes];
        store_at(codes, whole);
        FRACTILE_UNROLL for (int i = 0; i < kLanes - 1; ++i) {
          if (i < count) to[i] = whole[i];
        }
      }
    }
  }
}

void store_codes(const ColumnTerms& terms, const TileSite& site, const std::uint32_t* row_sums, const float* sums,
                 const CodeOutput& output) {
  (output.coding.scale == 1 ? store_codes_as<false> : store_codes_as<true>)(terms, site, row_sums, sums, output);
}

}  // namespace

const QuantizeRoutines& target_quantize_routines() {
  static constexpr QuantizeRoutines kRoutines{quantize, dequantize, widen};
  return kRoutines;
}

const IntegerRoutines& target_integer_routines() {
  static constexpr IntegerRoutines kRoutines{copy_rows, apply_terms, store_codes};
  return kRoutines;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

constexpr int64_t kGrain = 1024;

const QuantizeRoutines& quantize_routines() { return FRACTILE_DISPATCH(target_quantize_routines)(); }

const IntegerRoutines& integer_routines() { return FRACTILE_DISPATCH(target_integer_routines)(); }

void recode(const QuantizeRoutines& routines, bool quantizes, const void* from, void* to, int64_t size, int64_t run,
            FunctionRef<Coding(int64_t)> coding_of_run, Threads threads) {
  threads.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int) {
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min(end - begin, run - begin % run);
      const Coding coding = coding_of_run(begin / run);
      if (quantizes) {
        routines.quantize(static_cast<const float*>(from) + begin, count, coding,
                          static_cast<std::uint8_t*>(to) + begin);
      } else {
        routines.dequantize(static_cast<const std::uint8_t*>(from) + begin, count, coding,
                            static_cast<float*>(to) + begin);
      }
    }
  });
}

Coding quantize_to_fit(const QuantizeRoutines& routines, const float* from, int64_t size, std::uint8_t* to,
                       Threads threads) {
  std::array<Interval, Threads::kMax> parts;
  threads.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int worker) {
    parts[worker] = routines.widen(parts[worker], from + begin, end - begin);
  });
  Interval all;
  for (int i = 0; i < threads.count(); ++i) all = {std::min(all.low, parts[i].low), std::max(all.high, parts[i].high)};

  const float scale = all.low == all.high ? 1 : (all.high - all.low) / 255;
  const float minus_low = -all.low;
  std::uint8_t zero_point = 0;
  routines.quantize(&minus_low, 1, {scale}, &zero_point);
  const Coding coding{scale, zero_point};
  threads.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int) {
    routines.quantize(from + begin, end - begin, coding, to + begin);
  });
  return coding;
}

}  // namespace fractile::kernels
#endif
