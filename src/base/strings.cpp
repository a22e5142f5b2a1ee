#include "base/strings.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

constexpr size_t kExtraBytes = sizeof(size_t) + 1;  // The length, and the zero byte.
constexpr size_t kLeastBlockBytes = 256;
constexpr size_t kMostBlockBytes = size_t{64} << 10;

template <class String>
Tensor owning_tensor(const Shape& shape, std::span<String> strings) {
  struct Owner {
    std::vector<StringRef> elements;
    StringPool pool;
  };
  int64_t bytes = 0;
  for (const std::string_view string : strings) bytes = checked_add(bytes, std::ssize(string));
  const auto owner = std::make_shared<Owner>();
  owner->pool.reserve(strings.size(), bytes);
  owner->elements.reserve(strings.size());
  for (const std::string_view string : strings) owner->elements.push_back(owner->pool.add(string));
  return Tensor::borrow(DType::kString, shape, owner->elements.data(), owner);
}

}  // namespace

void StringPool::reserve(size_t count, size_t bytes) {
  block_bytes_ = checked_bytes({static_cast<int64_t>(bytes + count * kExtraBytes)}, 1);
  const std::shared_ptr<std::byte> block = allocate(block_bytes_);
  blocks_.push_back(block);
  room_ = {block.get(), block_bytes_};
}

StringRef StringPool::add(std::string_view first, std::string_view second) {
  const size_t length = first.size() + second.size();
  if (length + kExtraBytes > room_.size())
    reserve(1, std::max(length, std::clamp(2 * block_bytes_, kLeastBlockBytes, kMostBlockBytes)));
  std::memcpy(room_.data(), &length, sizeof(length));
  char* const characters = reinterpret_cast<char*>(room_.data()) + sizeof(length);
  *std::copy(second.begin(), second.end(), std::copy(first.begin(), first.end(), characters)) = '\0';
  room_ = room_.subspan(length + kExtraBytes);
  return StringRef(characters);
}

void StringPool::adopt(StringPool& other) {
  blocks_.insert(blocks_.end(), other.blocks_.begin(), other.blocks_.end());
  other.clear();
}

void StringPool::adopt(const Tensor& owner) { blocks_.push_back(std::make_shared<Tensor>(owner)); }

void StringPool::clear() {
  blocks_.clear();
  room_ = {};
  block_bytes_ = 0;
}

std::span<StringRef> strings_in(const TensorView& tensor) {
  if (tensor.dtype != DType::kString) throw invalid_argument("expected strings, got {}", tensor.dtype);
  return {static_cast<StringRef*>(tensor.data), static_cast<size_t>(tensor.size())};
}

Tensor with_own_strings(const TensorView& tensor) { return owning_tensor(tensor.shape, strings_in(tensor)); }

Tensor string_constant(const Shape& shape, std::span<const std::string_view> strings) try {
  return Tensor::of_strings(shape, strings);
} catch (const Error& error) {
  throw Error(error.kind() == ErrorKind::kInvalidArgument ? ErrorKind::kInvalidModel : error.kind(), error.what());
}

Tensor string_constant(const Shape& shape, const std::vector<std::string>& strings) {
  return string_constant(shape, std::vector<std::string_view>(strings.begin(), strings.end()));
}

void require_utf8(std::string_view bytes) {
  unsigned char all_bits = 0;
  for (const char byte : bytes) all_bits |= static_cast<unsigned char>(byte);
  for (size_t at = 0; all_bits >= 0x80 && at < bytes.size();) {
    const size_t length = utf8_length(bytes.substr(at));
    if (length == 0) throw invalid_argument("it is not valid UTF-8: byte {} is {}", at, as_text(bytes.substr(at, 1)));
    at += length;
  }
}

Tensor Tensor::of_strings(std::span<const int64_t> shape, std::span<const std::string_view> strings) {
  if (checked_bytes(shape, 1) != strings.size())
    throw invalid_argument("{} strings do not make a tensor of shape {}", strings.size(), Shape(shape));
  for (size_t i = 0; i < strings.size(); ++i) {
    try {
      require_utf8(strings[i]);
    } catch (const Error& error) {
      throw within(text("string {}", i), error);
    }
  }
  return owning_tensor(shape, strings);
}

std::vector<std::string_view> Tensor::strings() const {
  const std::span<const StringRef> elements = strings_in(view_of(*this));
  return {elements.begin(), elements.end()};
}

}  // namespace fractile
