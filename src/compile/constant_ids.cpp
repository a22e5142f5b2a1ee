#include "compile/constant_ids.hpp"

#include <algorithm>

#include "base/io/checksum.hpp"
#include "ir/constants.hpp"
#include "ir/text.hpp"

namespace fractile {
namespace {

// A weight at the end of a longer chain of nodes matches no other.
constexpr size_t kLongestFormula = 256;

std::string digest_of(const Tensor& tensor) {
  const size_t bytes = std::min(tensor.size_bytes(), kEagerFoldBytes);
  return text("{} {}", tensor, checksum({static_cast<const char*>(tensor.data()), bytes}));
}

}  // namespace

size_t ConstantIds::of(const Tensor& tensor) {
  const auto [found, is_new] = by_address_.try_emplace({tensor.data(), to_string(tensor)}, tensor, count_);
  size_t& id = found->second.second;
  if (!is_new) return id;
  ++count_;
  if (!is_copy_ || !is_copy_(tensor)) return id;
  const std::string digest = digest_of(tensor);
  const auto [first, last] = by_digest_.equal_range(digest);
  const auto same = std::find_if(first, last, [&](const auto& known) { return same_bits(known.second.first, tensor); });
  if (same != last) return id = same->second.second;
  by_digest_.emplace(digest, found->second);
  return id;
}

size_t ConstantIds::of(const Value& value, size_t depth) {
  if (const auto found = by_value_.find(&value); found != by_value_.end()) return found->second;
  if (value.fact.constant) return by_value_[&value] = of(value.fact.constant);
  if (depth == kLongestFormula) return by_value_[&value] = count_++;
  const Node& node = *value.producer();
  std::string formula = text("{} {} {} of {}", node.op().name(), to_text(attributes_of(node.op())),
                             std::ranges::find(node.outputs(), &value) - node.outputs().begin(), node.outputs().size());
  for (const Value* input : node.inputs()) formula += input != nullptr ? text(" {}", of(*input, depth + 1)) : " _";
  return by_value_[&value] = by_formula_.try_emplace(std::move(formula), count_++).first->second;
}

}  // namespace fractile
