#include "kernels/integer/codes.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#define HWY_TARGET_INCLUDE "kernels/integer/codes.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"
#include "kernels/integer/rounding-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

using std::uint8_t;

// The last piece of a pixel overlaps the one before it.
template <int kPiece>
void copy_pieces(CodeBox extents, const uint8_t* from, CodeBox from_strides, uint8_t* to, CodeBox to_strides,
                 uint8_t flip) {
  const hn::CappedTag<uint8_t, kPiece> piece;
  const auto flips = hn::Set(piece, flip);
  const int64_t last = extents.channels - kPiece;
  for (int64_t row = 0; row < extents.rows; ++row) {
    const uint8_t* source = from + row * from_strides.rows;
    uint8_t* target = to + row * to_strides.rows;
    const auto move = [&](int64_t pixel, int64_t c) HWY_ATTR {
      hn::StoreU(hn::Xor(hn::LoadU(piece, source + pixel * from_strides.pixels + c), flips), piece,
                 target + pixel * to_strides.pixels + c);
    };
    if (last == 0) {
      _Pragma("GCC unroll 2") for (int64_t pixel = 0; pixel < extents.pixels; ++pixel) move(pixel, 0);
      continue;
    }
    for (int64_t pixel = 0; pixel < extents.pixels; ++pixel) {
      move(pixel, 0);
      for (int64_t c = kPiece; HWY_UNLIKELY(c < last); c += kPiece) move(pixel, c);
      move(pixel, last);
    }
  }
}

void copy(const CodeBox& box, const uint8_t* from, const CodeBox& from_strides, uint8_t* to, const CodeBox& to_strides,
          uint8_t flip) {
  CodeBox extents = box;
  const bool has_runs = from_strides.channels == 1 && to_strides.channels == 1;
  if (has_runs && from_strides.pixels == box.channels && to_strides.pixels == box.channels)
    extents = {box.rows, 1, box.pixels * box.channels};
  if (const int64_t run = extents.channels; has_runs && run >= 4) {
    const auto pieces = run >= kByteLanes ? copy_pieces<kByteLanes>
                        : run >= 16       ? copy_pieces<16>
                        : run >= 8        ? copy_pieces<8>
                                          : copy_pieces<4>;
    return pieces(extents, from, from_strides, to, to_strides, flip);
  }
  const int64_t from_step = from_strides.pixels;
  const int64_t to_step = to_strides.pixels;
  for (int64_t row = 0; row < extents.rows; ++row) {
    for (int64_t c = 0; c < extents.channels; ++c) {
      const uint8_t* source = from + row * from_strides.rows + c * from_strides.channels;
      uint8_t* target = to + row * to_strides.rows + c * to_strides.channels;
      for (int64_t pixel = 0; pixel < extents.pixels; ++pixel)
        target[pixel * to_step] = source[pixel * from_step] ^ flip;
    }
  }
}

// Writes result(a + i, b + i) for each vector. The last one goes through copies, so that it touches nothing beyond.
template <class Result>
HWY_INLINE void map_bytes(const uint8_t* a, const uint8_t* b, int64_t size, uint8_t* to, const Result& result) {
  HWY_ALIGN uint8_t rest[2][kByteLanes] = {};
  const int64_t whole = size / kByteLanes * kByteLanes;
  for (int64_t i = 0; i < whole; i += kByteLanes) hn::StoreU(result(a + i, b + i), kBytes, to + i);
  if (whole == size) return;
  std::memcpy(rest[0], a + whole, size - whole);
  std::memcpy(rest[1], b + whole, size - whole);
  hn::Store(result(rest[0], rest[1]), kBytes, rest[0]);
  std::memcpy(to + whole, rest[0], size - whole);
}

// A shuffle reads 16 entries, and gives zero for a negative index. So the differences up to an index's own row of 16
// add up to its entry.
HWY_INLINE Bytes looked_up(const uint8_t* differences, Bytes codes) {
  Bytes index = hn::And(codes, hn::Set(kBytes, 0x7F));
  Bytes halves[2] = {hn::Zero(kBytes), hn::Zero(kBytes)};
  FRACTILE_UNROLL for (int row = 0; row < 8; ++row, index = hn::Sub(index, hn::Set(kBytes, 16))) {
    const Bytes within = HWY_ARCH_X86 ? index : hn::And(index, hn::Set(kBytes, 0x8F));
    FRACTILE_UNROLL for (int half = 0; half < 2; ++half) {
      const Bytes entries = hn::LoadDup128(kBytes, differences + 128 * half + 16 * row);
      halves[half] = hn::Xor(halves[half], hn::TableLookupBytesOr0(entries, within));
    }
  }
  return hn::IfThenElse(hn::TestBit(codes, hn::Set(kBytes, 0x80)), halves[1], halves[0]);
}

void look_up(const CodeTable& table, const uint8_t* from, int64_t size, uint8_t* to) {
  if (table.is_clamp) {
    const Bytes flip = hn::Set(kBytes, table.flip);
    const Bytes low = hn::Set(kBytes, table.low);
    const Bytes high = hn::Set(kBytes, table.high);
    return map_bytes(from, from, size, to, [&](const uint8_t* codes, const uint8_t*) HWY_ATTR {
      return hn::Xor(hn::Min(hn::Max(hn::Xor(hn::LoadU(kBytes, codes), flip), low), high), flip);
    });
  }
  HWY_ALIGN const std::array<uint8_t, 256> differences = table.differences;
  map_bytes(from, from, size, to, [&](const uint8_t* codes, const uint8_t*) HWY_ATTR {
    return looked_up(differences.data(), hn::LoadU(kBytes, codes));
  });
}

// second(b, v) gives vector v of the floats that meet the next four of a.
template <class Second>
HWY_INLINE void combine_with(const CodeArithmetic& arithmetic, const CodeRange& range, const uint8_t* a,
                             const uint8_t* b, int64_t size, uint8_t* to, const Second& second) {
  const Decoder decode(arithmetic.a);
  const Divisor divide(arithmetic.y.scale);
  const Rounder round(range);
  const auto run = [&](const auto& operation) HWY_ATTR {
    map_bytes(a, b, size, to, [&](const uint8_t* left, const uint8_t* right) HWY_ATTR {
      const auto other = second(right);
      return round([&](int v) HWY_ATTR { return divide(operation(decode(left + v * kLanes), other(v))); });
    });
  };
  if (arithmetic.kind == CodeArithmetic::Kind::kMul) return run([](Floats x, Floats y) HWY_ATTR { return x * y; });
  const Floats sign = splat(arithmetic.kind == CodeArithmetic::Kind::kSub ? -1 : 1);
  run([&](Floats x, Floats y) HWY_ATTR { return hn::MulAdd(y, sign, x); });
}

template <class Code>
HWY_INLINE void combine_linearly(const CodeCombination& combination, const uint8_t* a, const uint8_t* b, int64_t size,
                                 uint8_t* to) {
  const Rounder round(combination.range);
  const Floats a_factor = splat(combination.a_factor);
  const Floats b_factor = splat(combination.b_factor);
  const Floats constant = splat(combination.constant);
  const auto number = [](const uint8_t* codes) HWY_ATTR {
    return hn::ConvertTo(kFloats, hn::PromoteTo(kWords, load_as(hn::Rebind<Code, FloatTag>(), codes)));
  };
  map_bytes(a, b, size, to, [&](const uint8_t* left, const uint8_t* right) HWY_ATTR {
    return round([&](int v) HWY_ATTR {
      return hn::MulAdd(number(left + v * kLanes), a_factor,
                        hn::MulAdd(number(right + v * kLanes), b_factor, constant));
    });
  });
}

HWY_FLATTEN void combine(const CodeCombination& combination, const uint8_t* a, const uint8_t* b, int64_t size,
                         uint8_t* to) {
  const CodeArithmetic& arithmetic = combination.arithmetic;
  if (combination.is_linear) {
    return arithmetic.a.is_signed ? combine_linearly<std::int8_t>(combination, a, b, size, to)
                                  : combine_linearly<uint8_t>(combination, a, b, size, to);
  }
  const Decoder decode(arithmetic.b);
  combine_with(arithmetic, combination.range, a, b, size, to, [&](const uint8_t* codes) HWY_ATTR {
    return [&decode, codes](int v) HWY_ATTR { return decode(codes + v * kLanes); };
  });
}

HWY_FLATTEN void combine_with_cycle(const CodeArithmetic& arithmetic, const uint8_t* a, const Cycle& b, int64_t size,
                                    uint8_t* to) {
  Cycle cycle = b;
  const int64_t step = kByteLanes % cycle.period;
  combine_with(arithmetic, CodeRange(arithmetic.y, arithmetic.low, arithmetic.high), a, a, size, to,
               [&](const uint8_t*) HWY_ATTR {
                 const float* values = cycle.values + cycle.phase;
                 cycle.phase += step - (cycle.phase + step >= cycle.period ? cycle.period : 0);
                 return [values](int v) HWY_ATTR { return load(values + v * kLanes); };
               });
}

template <int kVectors>
HWY_INLINE void average_vectors(const CodeBox& extents, const uint8_t* from, const CodeBox& strides,
                                const Coding& coding, float divisor, float* to) {
  const int flip = coding.is_signed ? 0x80 : 0;
  const auto start = static_cast<std::int32_t>(-(coding.zero_point + flip) * extents.rows * extents.pixels);
  Words sums[kVectors];
  FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = splat_integer(start);
  for (int64_t row = 0; row < extents.rows; ++row) {
    for (int64_t pixel = 0; pixel < extents.pixels; ++pixel) {
      const uint8_t* codes = from + row * strides.rows + pixel * strides.pixels;
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = hn::Add(sums[v], hn::Xor(load_widened(codes + v * kLanes), splat_integer(flip)));
      }
    }
  }
  FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
    store(hn::ConvertTo(kFloats, sums[v]) * splat(coding.scale) / splat(divisor), to + v * kLanes);
  }
}

void average(const CodeBox& extents, const uint8_t* from, const CodeBox& strides, const Coding& coding, float divisor,
             float* to) {
  int64_t c = 0;
  for (; c + kByteLanes <= extents.channels; c += kByteLanes)
    average_vectors<4>(extents, from + c, strides, coding, divisor, to + c);
  for (; c < extents.channels && extents.channels >= kLanes; c += kLanes) {
    const int64_t first = std::min(c, extents.channels - kLanes);
    average_vectors<1>(extents, from + first, strides, coding, divisor, to + first);
  }
  for (; c < extents.channels; ++c) {
    std::int32_t sum = 0;
    for (int64_t row = 0; row < extents.rows; ++row) {
      for (int64_t pixel = 0; pixel < extents.pixels; ++pixel) {
        const uint8_t code = from[row * strides.rows + pixel * strides.pixels + c];
        sum += (coding.is_signed ? static_cast<std::int8_t>(code) : code) - coding.zero_point;
      }
    }
    to[c] = static_cast<float>(sum) * coding.scale / divisor;
  }
}

void widen_rows(const uint8_t* from, int64_t stride, int64_t count, int64_t size, std::int16_t* to) {
  const hn::Repartition<std::int16_t, FloatTag> shorts;
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t c = 0; c < size; c += 2 * kLanes) {
      const auto codes = hn::LoadU(hn::Half<ByteTag>(), from + row * stride + c);
      hn::StoreU(hn::PromoteTo(shorts, codes), shorts, to + row * size + c);
    }
  }
}

void sum_rows(const uint8_t* from, int64_t stride, int64_t count, int64_t size, uint8_t flip, std::uint32_t* sums) {
  const hn::Full64<uint8_t> eight;
  for (int64_t row = 0; row < count; ++row) {
    const uint8_t* codes = from + row * stride;
    Words parts = hn::Zero(kWords);
    int64_t c = 0;
    for (; c + kByteLanes <= size; c += kByteLanes)
      parts = hn::Add(parts, as_words(hn::SumsOf8(hn::Xor(hn::LoadU(kBytes, codes + c), hn::Set(kBytes, flip)))));
    auto sum = static_cast<std::uint32_t>(hn::GetLane(hn::SumOfLanes(kWords, parts)));
    for (; c + 8 <= size; c += 8)
      sum += hn::GetLane(hn::SumsOf8(hn::Xor(hn::LoadU(eight, codes + c), hn::Set(eight, flip))));
    for (; c < size; ++c) sum += codes[c] ^ flip;
    sums[row] = sum;
  }
}

}  // namespace

const CodeRoutines& target_code_routines() {
  static constexpr CodeRoutines kRoutines{copy, look_up, combine, combine_with_cycle, average, widen_rows, sum_rows};
  return kRoutines;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

CodeTable::CodeTable(const std::array<std::uint8_t, 256>& results) : differences(results) {
  for (int code = 0; code < 256; ++code) differences[code] ^= code % 128 < 16 ? 0 : results[code - 16];
  for (int sign = 0; sign <= 0x80 && !is_clamp; sign += 0x80) {
    flip = sign;
    low = results[sign] ^ sign;
    high = results[255 ^ sign] ^ sign;
    is_clamp = true;
    for (int code = 0; code < 256; ++code)
      is_clamp &= (results[code ^ sign] ^ sign) == std::min<int>(std::max<int>(code, low), high);
  }
}

CodeCombination::CodeCombination(const CodeArithmetic& arithmetic)
    : arithmetic(arithmetic), range(arithmetic.y, arithmetic.low, arithmetic.high) {
  const auto& [kind, a, b, y, low, high] = arithmetic;
  if (kind == CodeArithmetic::Kind::kMul || a.is_signed != b.is_signed) return;
  constexpr int kPairs = 256 * 256;
  std::vector<std::uint8_t> left(kPairs), right(kPairs), exact(kPairs), linear(kPairs);
  for (int code = 0; code < 256; ++code) {
    std::fill_n(&left[code * 256], 256, code);
    std::iota(&right[code * 256], &right[code * 256] + 256, std::uint8_t{0});
  }
  const auto combine = code_routines().combine;
  combine(*this, left.data(), right.data(), kPairs, exact.data());
  a_factor = a.scale / y.scale;
  b_factor = b.scale / y.scale * (kind == CodeArithmetic::Kind::kSub ? -1.0F : 1.0F);
  // The few pairs that are all but ties may round the model's way with a slightly different constant.
  is_linear = true;
  for (const double nudge : {0.0, 4e-6, -4e-6, 1.2e-5, -1.2e-5, 3e-5, -3e-5}) {
    constant = static_cast<float>(nudge - a.zero_point * double{a_factor} - b.zero_point * double{b_factor});
    combine(*this, left.data(), right.data(), kPairs, linear.data());
    if (linear == exact) return;
  }
  is_linear = false;
}

const CodeRoutines& code_routines() { return FRACTILE_DISPATCH(target_code_routines)(); }

}  // namespace fractile::kernels
#endif
