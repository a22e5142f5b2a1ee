#include "generate/cache.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/platform/reserved_pages.hpp"

namespace fractile {
namespace {

struct Place {
  const Tensor& tensor;
  size_t row;
  int64_t token;
};

void copy_tokens(const DecoderForm::State& state, const Place& from, const Place& to, int64_t count) {
  const int64_t heads = state.shape.product(1, state.axis);
  const size_t token_bytes = state.shape.product(state.axis) * size_of(state.dtype);
  for (int64_t head = 0; count > 0 && head < heads; ++head) {
    const auto address = [&](const Place& place) {
      const int64_t token = (place.row * heads + head) * place.tensor.shape()[state.axis] + place.token;
      return static_cast<std::byte*>(place.tensor.data()) + token * token_bytes;
    };
    std::memcpy(address(to), address(from), count * token_bytes);
  }
}

}  // namespace

Cache::Cache(const DecoderForm& form, size_t rows, int64_t longest)
    : form_(form), lengths_(rows), width_(form.capacity.value_or(longest)), end_(longest) {
  for (size_t i = 0; i < form.states.size(); ++i) tensors_.push_back(allocate_state(i, width_));
}

int64_t Cache::end() const { return form_.pads_rows ? end_ : std::ranges::max(lengths_); }

Tensor Cache::allocate_state(size_t state, int64_t width) const {
  const DecoderForm::State& described = form_.states[state];
  Shape shape = described.shape;
  shape[0] = std::ssize(lengths_);
  shape[described.axis] = width;
  const std::shared_ptr<std::byte> memory = reserve_pages(checked_bytes(shape, size_of(described.dtype)));
  return Tensor::borrow(described.dtype, shape, memory.get(), memory);
}

void Cache::reallocate(int64_t width) {
  std::vector<Tensor> made;
  for (size_t i = 0; i < tensors_.size(); ++i) made.push_back(allocate_state(i, width));

  for (size_t i = 0; i < tensors_.size(); ++i) {
    for (size_t row = 0; row < rows(); ++row)
      copy_tokens(form_.states[i], {tensors_[i], row, start(row)}, {made[i], row, start(row)}, lengths_[row]);
    tensors_[i] = std::move(made[i]);
  }
  width_ = width;
}

void Cache::reserve(int64_t tokens) {
  if (form_.has_buffers && tokens > width_) reallocate(tokens);
}

void Cache::truncate(int64_t length) {
  lengths_[0] = end_ = length;
  if (!form_.has_buffers && length < width_) reallocate(length);
}

void Cache::copy_row(size_t row, const Cache& source) {
  lengths_[row] = source.length();
  for (size_t i = 0; i < tensors_.size(); ++i)
    copy_tokens(form_.states[i], {source.tensors_[i], 0, 0}, {tensors_[i], row, start(row)}, lengths_[row]);
}

void Cache::remove_row(size_t row) {
  const size_t last = rows() - 1;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    Tensor& tensor = tensors_[i];
    if (row != last)
      copy_tokens(form_.states[i], {tensor, last, start(last)}, {tensor, row, start(last)}, lengths_[last]);
    Shape shape = tensor.shape();
    --shape[0];
    tensor = Tensor::borrow(tensor.dtype(), shape, tensor.data(), std::make_shared<Tensor>(tensor));
  }
  lengths_[row] = lengths_[last];
  lengths_.pop_back();
}

void Cache::advance(int64_t count, std::span<Data> outputs) {
  if (!form_.has_buffers) {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const Tensor& present = outputs[form_.states[i].output].tensor();
      Shape expected = tensors_[i].shape();
      expected[form_.states[i].axis] += count;
      if (expected != present.shape())
        throw unsupported("after {} more tokens its cache went from {} to {}", count, tensors_[i], present);
    }
    for (size_t i = 0; i < tensors_.size(); ++i)
      tensors_[i] = std::exchange(outputs[form_.states[i].output], {}).tensor();
    width_ += count;
  }
  end_ += count;
  for (int64_t& length : lengths_) length += count;
}

}  // namespace fractile
