#include <algorithm>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"
#include "ops/tensor/view.hpp"

namespace fractile {
namespace {

bool contains(const Dims& dims, const Dim& dim) { return std::find(dims.begin(), dims.end(), dim) != dims.end(); }

// The strides that read `from` in the shape `to`. There are none if an axis of `to` would span a gap.
std::optional<Shape> restride(const Shape& from, const Shape& strides, const Shape& to) {
  Shape result = to;
  size_t source = from.size();
  int64_t run = 1;   // The extent of the evenly spaced run that is being dealt out,
  int64_t step = 1;  // and its stride.
  for (size_t axis = to.size(); axis-- > 0;) {
    while (run % to[axis] != 0) {
      if (from[--source] == 1) continue;
      if (run == 1) step = strides[source];
      if (strides[source] != run * step) return std::nullopt;
      run *= from[source];
    }
    result[axis] = step;
    step *= to[axis];
    run /= to[axis];
  }
  return result;
}

// The extent that makes `others` hold as many elements as `input`. Equal extents cancel first: that divides by sums,
// which floor_div cannot, and lets an empty axis pass through.
std::optional<Dim> remaining_extent(Dims input, const Dims& others) {
  Dim divisor = 1;
  for (const Dim& extent : others) {
    const auto equal = std::find(input.begin(), input.end(), extent);
    if (equal == input.end()) {
      divisor = divisor * extent;
    } else {
      input.erase(equal);
    }
  }
  return divisor == 0 ? std::nullopt : std::optional(floor_div(product(input), divisor));
}

// The list of extents that a Reshape is given, in which 0 and -1 are instructions.
class Target {
 public:
  Target(Dims entries, const std::optional<Dims>& input, bool allowzero)
      : entries_(std::move(entries)), input_(input), allowzero_(allowzero) {}

  Dims resolve() const {
    check_entries();
    Dims shape;
    Shape open;
    for (size_t axis = 0; axis < entries_.size(); ++axis) {
      if (const std::optional<Dim> known = extent(axis)) {
        shape.push_back(*known);
      } else {
        open.push_back(static_cast<int64_t>(axis));
      }
    }
    const std::optional<Dim> rest = input_ && open.size() == 1 ? remaining_extent(*input_, shape) : std::nullopt;
    for (int64_t axis : open) {
      const Dim& entry = entries_[axis];
      if (entry == -1 && input_ && open.size() == 1 && !rest && product(*input_).is_constant()) throw mismatch();
      shape.insert(shape.begin() + axis, rest                  ? *rest
                                         : entry.typical() > 0 ? Dim::unknown(entry.typical())
                                                               : Dim::unknown());
    }
    if (input_ && differ(product(shape), product(*input_))) throw mismatch();
    return shape;
  }

 private:
  Error mismatch() const { return invalid_model("a tensor of shape {} cannot take the shape {}", *input_, entries_); }

  void check_entries() const {
    const auto is_below = [](const Dim& entry) { return entry.is_constant() && entry.value() < -1; };
    if (std::count(entries_.begin(), entries_.end(), Dim(-1)) > 1 ||
        std::any_of(entries_.begin(), entries_.end(), is_below)) {
      throw invalid_model("the shape {} may have one -1, and no other negative extent", entries_);
    }
  }

  std::optional<Dim> extent(size_t axis) const {
    const Dim& entry = entries_[axis];
    if (!entry.is_constant()) return is_plain_extent(axis) ? std::optional(entry) : std::nullopt;
    if (entry == -1) return std::nullopt;
    if (entry != 0 || allowzero_) return entry;
    if (!input_) return std::nullopt;
    if (axis >= input_->size()) throw mismatch();
    return (*input_)[axis];
  }

  // Whether a symbolic entry can turn into an instruction only when the tensor is empty.
  bool is_plain_extent(size_t axis) const {
    const Dim& entry = entries_[axis];
    if (input_ && (contains(*input_, entry) || product(entries_) == product(*input_))) return true;
    if (!entry.is_nonnegative() && !contains(entries_, -1)) return false;
    if (allowzero_ || !input_) return allowzero_;
    const Dim elements = product(*input_);
    return axis >= input_->size() || floor_div(elements, entry) * entry == elements;
  }

  Dims entries_;
  const std::optional<Dims>& input_;
  bool allowzero_;
};

}  // namespace

void Reshaping::infer(Inference& facts) const { set_output(facts, new_shape(facts)); }

std::optional<Strided> Reshaping::view(const Shape& input_strides, const Evaluation& tensors, size_t /*slot*/) const {
  const Shape& from = tensors.input(0).shape;
  const Shape& to = tensors.output(0).shape;
  if (to.product() == 0 || is_dense(from, input_strides)) return Strided{dense_strides(to)};
  const std::optional<Shape> strides = restride(from, input_strides, to);
  return strides ? std::optional(Strided{*strides}) : std::nullopt;
}

Dims Reshape::new_shape(const Inference& facts) const {
  const size_t rank = axis_list_length(facts, 1);
  std::optional<Dims> entries = known_integers(facts, 1);
  if (!entries) return unknown_shape_like(facts, rank);
  return Target(*std::move(entries), facts.fact(0).shape, allowzero).resolve();
}

Dims Flatten::new_shape(const Inference& facts) const {
  if (!facts.fact(0).shape) return unknown_shape_like(facts, 2);
  const Dims& x = facts.shape(0);
  const size_t split = axis == std::ssize(x) ? x.size() : resolve_axis(axis, x.size());
  return {product(x, 0, split), product(x, split)};
}

Dims Squeeze::new_shape(const Inference& facts) const {
  const Dims& x = facts.shape(0);
  Dims shape;
  if (!facts.has(1)) {
    std::copy_if(x.begin(), x.end(), std::back_inserter(shape), [](const Dim& extent) { return extent.value() != 1; });
    return shape;
  }
  const size_t count = axis_list_length(facts, 1);
  if (count > x.size()) throw invalid_model("{} axes cannot be removed from {}", count, facts.fact(0));
  if (!facts.fact(1).constant) return unknown_shape_like(facts, x.size() - count);
  const unsigned removed = resolve_axes(facts.ints(1), x.size());
  for (size_t axis = 0; axis < x.size(); ++axis) {
    if (((removed >> axis) & 1U) == 0) {
      shape.push_back(x[axis]);
    } else if (differ(x[axis], 1)) {
      throw invalid_model("axis {} of {} cannot be removed, since its extent is not 1", axis, facts.fact(0));
    }
  }
  return shape;
}

Dims Unsqueeze::new_shape(const Inference& facts) const {
  const size_t rank = axis_list_length(facts, 1) + facts.rank(0);
  if (!facts.fact(1).constant) return unknown_shape_like(facts, rank);
  const unsigned added = resolve_axes(facts.ints(1), rank);
  Dims shape = facts.shape(0);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (((added >> axis) & 1U) != 0) shape.insert(shape.begin() + static_cast<int64_t>(axis), 1);
  }
  return shape;
}

void register_reshape_ops(OpRegistry& registry) { registry.add<Reshape, Flatten, Squeeze, Unsqueeze>(); }

}  // namespace fractile
