#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "fractile/tensor.hpp"

namespace fractile {

bool is_float(DType dtype);
bool is_signed_integer(DType dtype);
bool is_unsigned_integer(DType dtype);  // Not bool.
inline bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
// The bits that carry the value: 4 for int4, though it is stored in a byte.
int bit_width(DType dtype);
// The range of finite values.
double lowest_value(DType dtype);
double highest_value(DType dtype);
// The spelling of the text form, such as "f32". parse_dtype() reads it too.
std::string_view short_name(DType dtype);
std::optional<DType> dtype_from_onnx(std::int64_t number);

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::kFloat32;
  if constexpr (std::is_same_v<T, double>) return DType::kFloat64;
  if constexpr (std::is_same_v<T, bool>) return DType::kBool;
  if constexpr (std::is_same_v<T, std::int8_t>) return DType::kInt8;
  if constexpr (std::is_same_v<T, std::int16_t>) return DType::kInt16;
  if constexpr (std::is_same_v<T, std::int32_t>) return DType::kInt32;
  if constexpr (std::is_same_v<T, std::int64_t>) return DType::kInt64;
  if constexpr (std::is_same_v<T, std::uint8_t>) return DType::kUInt8;
  if constexpr (std::is_same_v<T, std::uint16_t>) return DType::kUInt16;
  if constexpr (std::is_same_v<T, std::uint32_t>) return DType::kUInt32;
  if constexpr (std::is_same_v<T, std::uint64_t>) return DType::kUInt64;
  return DType::kUndefined;
}

}  // namespace fractile
