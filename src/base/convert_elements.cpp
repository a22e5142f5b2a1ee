#include "base/convert_elements.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.hpp"

namespace fractile {
namespace {

using std::int64_t;
using std::uint32_t;
using std::uint64_t;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

// A sign-magnitude float of at most 16 bits.
struct MiniFloat {
  enum class Specials { kIeee, kNaNOnly, kNaNForMinusZero, kNone };
  int bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  uint32_t sign_bit() const { return 1U << (bits - 1); }
  uint32_t largest() const {
    if (specials == Specials::kIeee) return sign_bit() - (1U << mantissa_bits) - 1;
    return sign_bit() - (specials == Specials::kNaNOnly ? 2 : 1);
  }
  uint32_t nan(uint32_t sign) const {
    if (specials == Specials::kIeee) return sign | (largest() + 1) | (1U << (mantissa_bits - 1));
    return specials == Specials::kNaNOnly ? sign | (largest() + 1) : sign_bit();
  }

  double decode(uint32_t code) const {
    if (specials == Specials::kNaNForMinusZero && code == sign_bit()) return kNaN;
    const uint32_t magnitude = code & (sign_bit() - 1);
    const int exponent = std::max<int>(static_cast<int>(magnitude >> mantissa_bits), 1);
    double value = (magnitude - ((exponent - 1) << mantissa_bits)) * power_of_two(exponent - bias - mantissa_bits);
    if (magnitude > largest()) value = specials == Specials::kIeee && magnitude == largest() + 1 ? kInfinity : kNaN;
    return (code & sign_bit()) != 0 ? -value : value;
  }

  uint32_t encode(double value, Overflow overflow) const {
    const uint32_t sign = std::signbit(value) ? sign_bit() : 0;
    if (std::isnan(value)) return nan(sign);
    const double magnitude = std::min(std::abs(value), 0x1p200);
    const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52) - 1023, 1 - bias);
    // Adding 2^52 rounds to an integer, ties to even. A carry out of the mantissa raises the exponent, as it should.
    const double steps = (magnitude * power_of_two(mantissa_bits - exponent) + 0x1p52) - 0x1p52;
    const uint32_t code = static_cast<uint32_t>(steps) + ((exponent + bias - 1) << mantissa_bits);
    if (code <= largest()) return code == 0 && specials == Specials::kNaNForMinusZero ? 0 : sign | code;
    if (overflow == Overflow::kSaturate || specials == Specials::kNone) return sign | largest();
    return specials == Specials::kIeee ? sign | (largest() + 1) : nan(sign);
  }
};

MiniFloat mini_float(DType dtype) {
  using enum MiniFloat::Specials;
  switch (dtype) {
    case DType::kFloat16:
      return {16, 10, 15, kIeee};
    case DType::kBFloat16:
      return {16, 7, 127, kIeee};
    case DType::kFloat8E4M3FN:
      return {8, 3, 7, kNaNOnly};
    case DType::kFloat8E4M3FNUZ:
      return {8, 3, 8, kNaNForMinusZero};
    case DType::kFloat8E5M2:
      return {8, 2, 15, kIeee};
    case DType::kFloat8E5M2FNUZ:
      return {8, 2, 16, kNaNForMinusZero};
    default:
      FRACTILE_ASSERT(dtype == DType::kFloat4E2M1);
      return {4, 1, 1, kNone};
  }
}

// E8M0 is a bare exponent. It rounds up, which is ONNX's default for it.
std::uint8_t encode_exponent(double value, Overflow overflow) {
  if (std::isnan(value)) return 255;
  const double code = std::ceil(std::log2(std::abs(value))) + 127;
  return code > 254 && overflow == Overflow::kInfinity ? 255 : static_cast<std::uint8_t>(std::clamp(code, 0.0, 254.0));
}

template <class Stored, class Wide, class Decode>
void load_as(const void* source, Wide* wide, int64_t count, Decode decode) {
  for (int64_t i = 0; i < count; ++i) {
    Stored stored;
    std::memcpy(&stored, static_cast<const char*>(source) + i * sizeof(Stored), sizeof(Stored));
    wide[i] = static_cast<Wide>(decode(stored));
  }
}

template <class Stored, class Wide, class Encode>
void store_as(const Wide* wide, void* destination, int64_t count, Encode encode) {
  for (int64_t i = 0; i < count; ++i) {
    const auto stored = static_cast<Stored>(encode(wide[i]));
    std::memcpy(static_cast<char*>(destination) + i * sizeof(Stored), &stored, sizeof(Stored));
  }
}

constexpr auto kSame = [](auto value) { return value; };

template <class Visit>
void with_bits_type(DType dtype, Visit visit) {
  switch (size_of(dtype)) {
    case 1:
      return visit(std::uint8_t{});
    case 2:
      return visit(std::uint16_t{});
    case 4:
      return visit(uint32_t{});
    default:
      return visit(uint64_t{});
  }
}

void load_integers(DType from, const void* source, int64_t* wide, int64_t count) {
  const int spare = 64 - bit_width(from);
  with_bits_type(from, [&]<class Bits>(Bits) {
    if (from == DType::kBool) return load_as<Bits>(source, wide, count, [](Bits bits) { return bits != 0; });
    if (!is_signed_integer(from)) return load_as<Bits>(source, wide, count, kSame);
    load_as<Bits>(source, wide, count, [=](uint64_t bits) { return static_cast<int64_t>(bits << spare) >> spare; });
  });
}

void store_integers(const int64_t* wide, DType to, void* destination, int64_t count) {
  if (to == DType::kBool) return store_as<bool>(wide, destination, count, kSame);
  const uint64_t mask = ~uint64_t{0} >> (64 - bit_width(to));
  with_bits_type(to, [&]<class Bits>(Bits) {
    store_as<Bits>(wide, destination, count, [=](int64_t value) { return value & mask; });
  });
}

void load_floats(DType from, const void* source, double* wide, int64_t count) {
  if (from == DType::kFloat32) return load_as<float>(source, wide, count, kSame);
  if (from == DType::kFloat64) return load_as<double>(source, wide, count, kSame);
  if (from == DType::kFloat8E8M0) {
    return load_as<std::uint8_t>(source, wide, count,
                                 [](int code) { return code == 255 ? kNaN : power_of_two(code - 127); });
  }
  const auto decode = [format = mini_float(from)](uint32_t code) { return format.decode(code); };
  if (size_of(from) == 2) return load_as<std::uint16_t>(source, wide, count, decode);
  load_as<std::uint8_t>(source, wide, count, decode);
}

void store_floats(const double* wide, DType to, void* destination, int64_t count, Overflow overflow) {
  if (to == DType::kFloat32) return store_as<float>(wide, destination, count, kSame);
  if (to == DType::kFloat64) return store_as<double>(wide, destination, count, kSame);
  if (to == DType::kFloat8E8M0) {
    return store_as<std::uint8_t>(wide, destination, count,
                                  [=](double value) { return encode_exponent(value, overflow); });
  }
  const auto encode = [overflow, format = mini_float(to)](double value) { return format.encode(value, overflow); };
  if (size_of(to) == 2) return store_as<std::uint16_t>(wide, destination, count, encode);
  store_as<std::uint8_t>(wide, destination, count, encode);
}

// C++ leaves an out-of-range cast undefined; this one clamps, and takes NaN to zero.
int64_t truncate(double value, DType to) {
  if (to == DType::kBool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  if (value < 0x1p63) return static_cast<int64_t>(std::max(value, -0x1p63));
  if (to != DType::kUInt64) return std::numeric_limits<int64_t>::max();
  return value < 0x1p64 ? static_cast<int64_t>(static_cast<uint64_t>(value)) : -1;
}

// ONNX leaves these undefined. For integers narrower than a byte, its reference evaluator gives zero.
void zero_out_of_range(const double* floats, DType to, int64_t* integers, int64_t count) {
  const double lowest = lowest_value(to);
  const double end = highest_value(to) + 1;
  for (int64_t i = 0; i < count; ++i) {
    if (floats[i] <= lowest - 1 || floats[i] >= end) integers[i] = 0;
  }
}

}  // namespace

void convert(DType from, const void* source, DType to, void* destination, int64_t count, Overflow overflow) {
  if (count == 0) return;
  if (from == to) {
    std::memmove(destination, source, count * size_of(from));
    return;
  }
  if (from == DType::kString || to == DType::kString) throw invalid_argument("{} cannot be read as {}", from, to);
  constexpr int64_t kChunk = 256;
  std::array<double, kChunk> floats;
  std::array<int64_t, kChunk> integers;
  const bool from_float = is_float(from);
  const bool to_float = is_float(to);
  for (int64_t start = 0; start < count; start += kChunk) {
    const int64_t length = std::min(kChunk, count - start);
    const void* in = static_cast<const char*>(source) + start * size_of(from);
    void* out = static_cast<char*>(destination) + start * size_of(to);
    from_float ? load_floats(from, in, floats.data(), length) : load_integers(from, in, integers.data(), length);
    for (int64_t i = 0; from_float && !to_float && i < length; ++i) integers[i] = truncate(floats[i], to);
    if (from_float && !to_float && bit_width(to) < 8) zero_out_of_range(floats.data(), to, integers.data(), length);
    for (int64_t i = 0; !from_float && to_float && i < length; ++i) {
      floats[i] = from == DType::kUInt64 ? static_cast<double>(static_cast<uint64_t>(integers[i]))
                                         : static_cast<double>(integers[i]);
    }
    to_float ? store_floats(floats.data(), to, out, length, overflow)
             : store_integers(integers.data(), to, out, length);
  }
}

}  // namespace fractile
