#pragma once

#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.hpp"

namespace fractile {

// An element of a string tensor. It points to characters that something else owns, so an operator that only moves
// elements treats it as any 8 bytes. The length lies just before the characters, and a zero byte after them. An element
// of zero bits is the empty string.
class StringRef {
 public:
  StringRef() = default;

  // NOLINTNEXTLINE(google-explicit-constructor): it stands for the string.
  operator std::string_view() const {
    if (characters_ == nullptr) return "";
    size_t length = 0;
    std::memcpy(&length, characters_ - sizeof(length), sizeof(length));
    return {characters_, length};
  }

 private:
  friend class StringPool;
  explicit StringRef(const char* characters) : characters_(characters) {}

  const char* characters_ = nullptr;
};

// Owns the characters of strings, until it is cleared or destroyed.
class StringPool {
 public:
  StringPool() = default;
  StringPool(const StringPool&) = delete;
  StringPool(StringPool&&) = default;

  // Copies `first` and then `second` into one string.
  StringRef add(std::string_view first, std::string_view second = {});
  // Makes one block with room for `count` strings that have `bytes` in all.
  void reserve(size_t count, size_t bytes);
  // Keeps alive the strings of another pool, which is left empty, or those that a tensor owns.
  void adopt(StringPool& other);
  void adopt(const Tensor& owner);
  void clear();

 private:
  std::vector<std::shared_ptr<const void>> blocks_;
  std::span<std::byte> room_;  // What is left of the newest block.
  size_t block_bytes_ = 0;     // Of that block.
};

// The elements of a string tensor. Throws for another dtype.
std::span<StringRef> strings_in(const TensorView& tensor);

// A copy of a string tensor that owns its characters. All other copies only refer to them, so this is what a tensor
// needs to outlive the run or the constants that it came from.
Tensor with_own_strings(const TensorView& tensor);

// Tensor::of_strings() for the strings of a model, which is to blame for an error.
Tensor string_constant(const Shape& shape, std::span<const std::string_view> strings);
Tensor string_constant(const Shape& shape, const std::vector<std::string>& strings);

// Throws an error that says where `bytes` stop being UTF-8.
void require_utf8(std::string_view bytes);

}  // namespace fractile
