#include "base/dtype.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "base/error.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

enum class Family { kNone, kFloat, kSigned, kUnsigned, kBool, kString };

struct Row {
  std::string_view name = "undefined";
  std::string_view short_name = "undefined";
  Family family = Family::kNone;
  int bits = 0;
  double highest_float = 0;
  std::array<std::string_view, 2> other_names;
};

// Indexed by the ONNX number. The gaps are complex numbers.
constexpr std::array<Row, 27> kRows = {{
    {},
    {"float32", "f32", Family::kFloat, 32, FLT_MAX, {"fp32", "single"}},
    {"uint8", "u8", Family::kUnsigned, 8},
    {"int8", "i8", Family::kSigned, 8},
    {"uint16", "u16", Family::kUnsigned, 16},
    {"int16", "i16", Family::kSigned, 16},
    {"int32", "i32", Family::kSigned, 32},
    {"int64", "i64", Family::kSigned, 64},
    {"string", "str", Family::kString, 64},
    {"bool", "bool", Family::kBool, 8},
    {"float16", "f16", Family::kFloat, 16, 65504, {"fp16", "half"}},
    {"float64", "f64", Family::kFloat, 64, DBL_MAX, {"fp64", "double"}},
    {"uint32", "u32", Family::kUnsigned, 32},
    {"uint64", "u64", Family::kUnsigned, 64},
    {},
    {},
    {"bfloat16", "bf16", Family::kFloat, 16, 0x1.FEp127},
    {"float8_e4m3fn", "f8e4m3fn", Family::kFloat, 8, 448},
    {"float8_e4m3fnuz", "f8e4m3fnuz", Family::kFloat, 8, 240},
    {"float8_e5m2", "f8e5m2", Family::kFloat, 8, 57344},
    {"float8_e5m2fnuz", "f8e5m2fnuz", Family::kFloat, 8, 57344},
    {"uint4", "u4", Family::kUnsigned, 4},
    {"int4", "i4", Family::kSigned, 4},
    {"float4_e2m1fn", "f4e2m1", Family::kFloat, 4, 6},
    {"float8_e8m0fnu", "f8e8m0", Family::kFloat, 8, 0x1p127},
    {"uint2", "u2", Family::kUnsigned, 2},
    {"int2", "i2", Family::kSigned, 2},
}};

const Row& row(DType dtype) {
  const auto number = static_cast<std::size_t>(dtype);
  return kRows[number < kRows.size() ? number : 0];
}

}  // namespace

std::size_t size_of(DType dtype) { return (row(dtype).bits + 7) / 8; }
std::string to_string(DType dtype) { return std::string(row(dtype).name); }
std::string_view short_name(DType dtype) { return row(dtype).short_name; }
bool is_float(DType dtype) { return row(dtype).family == Family::kFloat; }
bool is_signed_integer(DType dtype) { return row(dtype).family == Family::kSigned; }
bool is_unsigned_integer(DType dtype) { return row(dtype).family == Family::kUnsigned; }
int bit_width(DType dtype) { return row(dtype).bits; }

double highest_value(DType dtype) {
  if (is_float(dtype)) return row(dtype).highest_float;
  if (dtype == DType::kBool) return 1;
  return std::ldexp(1.0, bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0)) - 1;
}

double lowest_value(DType dtype) {
  if (dtype == DType::kFloat8E8M0) return 0x1p-127;
  if (is_float(dtype)) return -highest_value(dtype);
  return is_signed_integer(dtype) ? -std::ldexp(1.0, bit_width(dtype) - 1) : 0;
}

std::optional<DType> dtype_from_onnx(std::int64_t number) {
  if (number < 0 || number >= std::ssize(kRows) || kRows[number].family == Family::kNone) return std::nullopt;
  return static_cast<DType>(number);
}

DType parse_dtype(std::string_view name) {
  const std::string word = plain_word(name);
  for (std::size_t number = 0; number < kRows.size(); ++number) {
    const Row& candidate = kRows[number];
    const bool is_named = candidate.name == word || candidate.short_name == word ||
                          (!word.empty() && std::ranges::count(candidate.other_names, word) != 0);
    if (candidate.family != Family::kNone && candidate.family != Family::kString && is_named)
      return static_cast<DType>(number);
  }
  throw invalid_argument("unknown dtype \"{}\": expected a name such as float32, float16 or int8", name);
}

}  // namespace fractile
