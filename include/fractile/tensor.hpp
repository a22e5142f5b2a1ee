#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fractile/error.hpp"

namespace fractile {

// Numbered as in ONNX. Types narrower than a byte take one byte per element, in its low bits, as in ml_dtypes.
enum class DType : std::int32_t {
  kUndefined = 0,
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kBFloat16 = 16,
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2FNUZ = 20,
  kUInt4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUInt2 = 25,
  kInt2 = 26,
};

FRACTILE_API std::size_t size_of(DType dtype);
// The name that NumPy or ml_dtypes gives it, such as "float32", or "string".
FRACTILE_API std::string to_string(DType dtype);
// Of numbers or booleans.
FRACTILE_API DType parse_dtype(std::string_view name);

// A dense, row-major array in host memory. Copies share the elements.
class FRACTILE_API Tensor {
 public:
  Tensor() = default;
  // Allocates the elements and leaves them uninitialised. Strings start empty.
  Tensor(DType dtype, std::span<const std::int64_t> shape);
  Tensor(DType dtype, std::initializer_list<std::int64_t> shape)
      : Tensor(dtype, std::span(shape.begin(), shape.end())) {}
  // Refers to `data` without copying it. `owner`, if given, lives as long as any copy of the tensor.
  static Tensor borrow(DType dtype, std::span<const std::int64_t> shape, const void* data,
                       std::shared_ptr<const void> owner = nullptr);
  // Copies the strings, which must be UTF-8. The elements of the result can be read as `const char*`, each ending in a
  // zero byte, but not written. Only the data() of such a tensor can be borrowed as strings.
  static Tensor of_strings(std::span<const std::int64_t> shape, std::span<const std::string_view> strings);

  explicit operator bool() const noexcept { return state_ != nullptr; }
  DType dtype() const;
  std::span<const std::int64_t> shape() const;
  std::int64_t size() const;
  std::size_t size_bytes() const;
  void* data() const;
  template <class T>
  std::span<T> elements() const {
    return {static_cast<T*>(data()), size_bytes() / sizeof(T)};
  }
  // The elements of a string tensor, which live as long as it does. Throws for another dtype.
  std::vector<std::string_view> strings() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// One map, if `values` has the shape [K], or a sequence of N maps with the same keys, if it has the shape [N, K].
struct Map {
  Tensor keys;  // [K]
  Tensor values;
};

// What a model takes or gives: a tensor, a sequence of tensors, a Map, or nothing (an absent optional).
class FRACTILE_API Data {
 public:
  Data() = default;
  Data(Tensor tensor) : tensor_(std::move(tensor)) {}
  Data(std::vector<Tensor> sequence);
  Data(Map map);  // Throws if the shapes of its keys and values do not fit.

  bool is_tensor() const noexcept { return static_cast<bool>(tensor_); }
  bool is_sequence() const noexcept { return parts_ != nullptr && !is_map_; }
  bool is_map() const noexcept { return parts_ != nullptr && is_map_; }
  bool is_none() const noexcept { return !is_tensor() && parts_ == nullptr; }
  // Each throws if the value is of another kind.
  const Tensor& tensor() const;
  const std::vector<Tensor>& sequence() const;
  Map map() const;

 private:
  friend std::span<const Tensor> tensors_in(const Data& data);

  Tensor tensor_;
  std::shared_ptr<const std::vector<Tensor>> parts_;  // The elements of a sequence, or a map's keys and values.
  bool is_map_ = false;
};

}  // namespace fractile
