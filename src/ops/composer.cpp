#include "ops/composer.hpp"

#include <algorithm>
#include <numeric>

namespace fractile {

Value* Composer::input(size_t index, size_t rank) const {
  Value* value = input(index);
  if (value != nullptr && value->fact.shape && value->rank() != rank) {
    throw invalid_model("input {} must have {} axes, but is {}", index, rank, value->fact);
  }
  return value;
}

void Composer::refuse(size_t index, std::string_view name) const {
  if (input(index) != nullptr) throw unsupported("input {} ({}) is not supported", index, name);
}

Value* Composer::integer(int64_t value) const { return builder_.constant(make_tensor<int64_t>({}, {value})); }

Value* Composer::plus(Value* x, Value* addend) const {
  if (x == nullptr || addend == nullptr) return x != nullptr ? x : addend;
  return builder_.add("Add", {x, addend});
}

Value* Composer::times(Value* x, double factor) const {
  return factor == 1 ? x : builder_.add("Mul", {x, like(x, factor)});
}

Value* Composer::cast(Value* x, DType dtype) const {
  return x == nullptr || x->dtype() == dtype ? x : builder_.add("Cast", {x}, {{"to", dtype}});
}

Value* Composer::transpose(Value* x, std::vector<int64_t> permutation) const {
  return std::ranges::is_sorted(permutation) ? x : builder_.add("Transpose", {x}, {{"perm", std::move(permutation)}});
}

Value* Composer::swap_last_axes(Value* x) const {
  std::vector<int64_t> permutation(x->rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  if (permutation.size() >= 2) std::swap(permutation.back(), permutation[permutation.size() - 2]);
  return transpose(x, permutation);
}

Value* Composer::reshape(Value* x, const std::vector<int64_t>& shape) const {
  return builder_.add("Reshape", {x, ints(shape)});
}

Value* Composer::unsqueeze(Value* x, const std::vector<int64_t>& axes) const {
  return axes.empty() ? x : builder_.add("Unsqueeze", {x, ints(axes)});
}

Value* Composer::concat(const Values& parts, int64_t axis) const {
  Values present = parts;
  std::erase(present, nullptr);
  return present.size() == 1 ? present[0] : builder_.add("Concat", present, {{"axis", axis}});
}

Value* Composer::slice(Value* x, int64_t axis, int64_t start, int64_t end, int64_t step) const {
  return builder_.add("Slice", {x, ints({start}), ints({end}), ints({axis}), ints({step})});
}

Value* Composer::extents(Value* x, int64_t first_axis, int64_t end_axis) const {
  return builder_.add("Shape", {x}, {{"start", first_axis}, {"end", end_axis}});
}

Value* Composer::extent(Value* x, int64_t axis) const {
  return extents(x, axis, axis == -1 ? int64_t{limits::kRank} : std::min<int64_t>(axis, limits::kRank) + 1);
}

Value* Composer::reshape_to(Value* x, const Values& extents) const {
  return builder_.add("Reshape", {x, concat(extents, 0)}, {{"allowzero", 1}});
}

Value* Composer::shaped_as(Value* y, Value* x) const {
  return y->fact.shape && y->fact.shape == x->fact.shape ? y : reshape_to(y, {builder_.add("Shape", {x})});
}

Value* Composer::positions(Value* x, int64_t axis) const {
  return builder_.add("Range", {integer(0), builder_.add("Squeeze", {extent(x, axis)}), integer(1)});
}

}  // namespace fractile
