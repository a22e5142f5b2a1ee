#include "base/tensor.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/platform/memory.hpp"

namespace fractile {
namespace {

Error another_kind(std::string_view expected, const Data& data) {
  return invalid_argument("expected {}, got {}", expected,
                          data.is_tensor()     ? "a tensor"
                          : data.is_sequence() ? "a sequence"
                          : data.is_map()      ? "a map"
                                               : "nothing");
}

}  // namespace

struct [[gnu::visibility("hidden")]] Tensor::State {
  DType dtype;
  Shape shape;
  size_t size_bytes;
  void* data;
  std::shared_ptr<const void> owner;
};

Tensor::Tensor(DType dtype, std::span<const int64_t> shape) {
  const std::shared_ptr<std::byte> memory = allocate(checked_bytes(shape, size_of(dtype)));
  *this = borrow(dtype, shape, memory.get(), memory);
  if (dtype == DType::kString) std::memset(data(), 0, size_bytes());
}

Tensor Tensor::borrow(DType dtype, std::span<const int64_t> shape, const void* data,
                      std::shared_ptr<const void> owner) {
  if (size_of(dtype) == 0) throw invalid_argument("{} is not the number of a dtype", static_cast<int>(dtype));
  Tensor tensor;
  tensor.state_ = std::make_shared<State>(
      State{dtype, shape, checked_bytes(shape, size_of(dtype)), const_cast<void*>(data), std::move(owner)});
  return tensor;
}

DType Tensor::dtype() const { return state_ ? state_->dtype : DType::kUndefined; }
std::span<const int64_t> Tensor::shape() const {
  if (!state_) return {};
  return {state_->shape.begin(), state_->shape.end()};
}
int64_t Tensor::size() const { return state_ ? state_->shape.product() : 0; }
size_t Tensor::size_bytes() const { return state_ ? state_->size_bytes : 0; }
void* Tensor::data() const { return state_ ? state_->data : nullptr; }

Data::Data(std::vector<Tensor> sequence) : parts_(std::make_shared<std::vector<Tensor>>(std::move(sequence))) {}

Data::Data(Map map) : is_map_(true) {
  const std::span<const int64_t> shape = map.values.shape();
  if (map.keys.shape().size() != 1 || shape.empty() || shape.size() > 2 || shape.back() != map.keys.size())
    throw invalid_argument("the keys {} and the values {} do not make a map", map.keys, map.values);
  parts_ = std::make_shared<std::vector<Tensor>>(std::vector{std::move(map.keys), std::move(map.values)});
}

const Tensor& Data::tensor() const {
  if (!is_tensor()) throw another_kind("a tensor", *this);
  return tensor_;
}

const std::vector<Tensor>& Data::sequence() const {
  if (!is_sequence()) throw another_kind("a sequence", *this);
  return *parts_;
}

Map Data::map() const {
  if (!is_map()) throw another_kind("a map", *this);
  return {parts_->front(), parts_->back()};
}

TensorView view_of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape(), tensor.data()}; }

Tensor copy_of(const TensorView& view) {
  Tensor copy(view.dtype, view.shape);
  convert(view.dtype, view.data, view.dtype, copy.data(), view.size());
  return copy;
}

Tensor zeros(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  std::memset(tensor.data(), 0, tensor.size_bytes());
  return tensor;
}

Tensor temporary_zeros(DType dtype, const Shape& shape) {
  const size_t bytes = checked_bytes(shape, size_of(dtype));
  if (bytes < kHugePage) return zeros(dtype, shape);
  const std::shared_ptr<std::byte> pages = allocate_pages(bytes);
  return Tensor::borrow(dtype, shape, pages.get(), pages);
}

Tensor converted(const Tensor& tensor, DType dtype, Overflow overflow) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  convert(tensor.dtype(), tensor.data(), dtype, result.data(), tensor.size(), overflow);
  return result;
}

Tensor reshaped(const Tensor& tensor, const Shape& shape) {
  FRACTILE_ASSERT(shape.product() == tensor.size());
  return Tensor::borrow(tensor.dtype(), shape, tensor.data(), std::make_shared<Tensor>(tensor));
}

bool same_bits(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || Shape(a.shape()) != Shape(b.shape())) return false;
  if (a.size_bytes() == 0 || a.data() == b.data()) return true;
  if (a.dtype() == DType::kString) return a.strings() == b.strings();
  return std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

std::string to_string(const Tensor& tensor) { return text("{}{}", short_name(tensor.dtype()), Shape(tensor.shape())); }

}  // namespace fractile
