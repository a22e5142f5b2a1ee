#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "ir/graph.hpp"

namespace fractile {

// Numbers constants so that those with one number have the same contents, without computing any. The values must
// outlive it.
class ConstantIds {
 public:
  // Two imports of a model find most weights at the same addresses, but each has its own copies of some. Those for
  // which `is_copy` holds are matched by their contents.
  explicit ConstantIds(std::function<bool(const Tensor&)> is_copy = nullptr) : is_copy_(std::move(is_copy)) {}

  size_t of(const Value& value) { return of(value, 0); }

 private:
  size_t of(const Value& value, size_t depth);
  size_t of(const Tensor& tensor);

  std::function<bool(const Tensor&)> is_copy_;
  size_t count_ = 0;
  std::unordered_map<const Value*, size_t> by_value_;
  std::map<std::string, size_t> by_formula_;
  std::map<std::pair<const void*, std::string>, std::pair<Tensor, size_t>> by_address_;
  std::multimap<std::string, std::pair<Tensor, size_t>> by_digest_;
};

}  // namespace fractile
