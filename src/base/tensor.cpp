#include "base/tensor.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/platform/memory.hpp"

namespace fractile {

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

Data::Data(std::vector<Tensor> sequence) : sequence_(std::make_shared<std::vector<Tensor>>(std::move(sequence))) {}

const Tensor& Data::tensor() const {
  if (!is_tensor()) throw invalid_argument("expected a tensor, got {}", is_none() ? "nothing" : "a sequence");
  return tensor_;
}

const std::vector<Tensor>& Data::sequence() const {
  if (!is_sequence()) throw invalid_argument("expected a sequence, got {}", is_none() ? "nothing" : "a tensor");
  return *sequence_;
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
  return a.dtype() == b.dtype() && Shape(a.shape()) == Shape(b.shape()) &&
         (a.size_bytes() == 0 || a.data() == b.data() || std::memcmp(a.data(), b.data(), a.size_bytes()) == 0);
}

std::string to_string(const Tensor& tensor) { return text("{}{}", short_name(tensor.dtype()), Shape(tensor.shape())); }

}  // namespace fractile
