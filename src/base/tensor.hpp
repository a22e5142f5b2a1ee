#pragma once

#include <vector>

#include "base/convert_elements.hpp"
#include "base/shape.hpp"
#include "fractile/tensor.hpp"

namespace fractile {

// Dense elements that something else owns. The default is an absent optional input.
struct TensorView {
  DType dtype = DType::kUndefined;
  Shape shape;
  void* data = nullptr;

  explicit operator bool() const { return dtype != DType::kUndefined; }
  size_t rank() const { return shape.size(); }
  int64_t size() const { return shape.product(); }
  size_t size_bytes() const { return size() * size_of(dtype); }
  std::byte* bytes() const { return static_cast<std::byte*>(data); }
};

TensorView view_of(const Tensor& tensor);
Tensor copy_of(const TensorView& view);
Tensor zeros(DType dtype, const Shape& shape);
// The heap would keep a large block after it is freed, so this maps pages for one.
Tensor temporary_zeros(DType dtype, const Shape& shape);
Tensor converted(const Tensor& tensor, DType dtype, Overflow overflow = Overflow::kInfinity);
// Shares the elements.
Tensor reshaped(const Tensor& tensor, const Shape& shape);
bool same_bits(const Tensor& a, const Tensor& b);
std::string to_string(const Tensor& tensor);  // Its type: "f32[1,3]"

template <class T>
Tensor make_tensor(const Shape& shape, const std::vector<T>& values, DType dtype = dtype_of<T>()) {
  Tensor tensor(dtype, shape);
  convert(dtype_of<T>(), values.data(), dtype, tensor.data(), tensor.size());
  return tensor;
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), dtype_of<T>(), values.data(), tensor.size());
  return values;
}

}  // namespace fractile
