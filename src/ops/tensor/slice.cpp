#include <algorithm>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"
#include "ops/tensor/view.hpp"

namespace fractile {
namespace {

enum SliceInput : size_t { kData, kStarts, kEnds, kAxes, kSteps };

// No extent reaches this, so a bound or a step past it acts as it does. Clamping to it keeps sums from overflowing.
constexpr int64_t kFar = limits::kTensorBytes + 1;

// The elements that a slice takes from one axis.
struct Selection {
  Dim first;
  Dim count;
};

bool is_negative(const Dim& dim) { return dim.is_constant() ? dim.value() < 0 : (-1 - dim).is_nonnegative(); }

// A bound counted from the front. It may lie outside the axis.
Dim from_front(const Dim& bound, const Dim& extent) {
  if (bound.is_constant() && bound.value() >= kFar) return extent;
  if (bound.is_constant() && bound.value() <= -kFar) return -1;
  return is_negative(bound) ? bound + extent : bound;
}

// The cases keep the common slices in their simplest form, so that equal extents can be proved equal.
Selection select_forwards(const Dim& start, const Dim& end, const Dim& extent) {
  const Dim from = from_front(start, extent);
  const Dim first = is_negative(start) ? max(from, 0) : from;
  const Dim last = min(from_front(end, extent), extent);
  if (first == 0 && !is_negative(end)) return {first, last};
  if (is_negative(start) && last == extent) return {first, min(extent - from, extent)};
  return {first, max(last - first, 0)};
}

Selection select_backwards(const Dim& start, const Dim& end, const Dim& extent) {
  const Dim from = from_front(start, extent);
  const Dim first = from == extent || from == extent - 1 ? extent - 1 : min(max(from, 0), extent - 1);
  const Dim span = first - max(from_front(end, extent), -1);
  return {first, span == extent ? extent : max(span, 0)};
}

// The sign of each bound must be known: one that is not provably negative is taken as not negative.
Selection select(const Dim& start, const Dim& end, int64_t step, const Dim& extent) {
  const auto [first, span] = step > 0 ? select_forwards(start, end, extent) : select_backwards(start, end, extent);
  return {first, ceil_div(span, Dim(std::abs(std::clamp(step, -kFar, kFar))))};
}

Dim sliced_extent(const Dim& start, const Dim& end, const Dim& step, const Dims& shape, size_t axis) {
  if (step == 0) throw invalid_model("the step for axis {} is zero", axis);
  const auto has_known_sign = [&](const Dim& bound) {
    return bound.is_nonnegative() || is_negative(bound) || std::find(shape.begin(), shape.end(), bound) != shape.end();
  };
  if (step.is_constant() && has_known_sign(start) && has_known_sign(end)) {
    return select(start, end, step.value(), shape[axis]).count;
  }
  const int64_t typical_step = step.typical() == 0 ? 1 : step.typical();
  const int64_t typical_extent = std::max<int64_t>(shape[axis].typical(), 1);
  return Dim::unknown(select(start.typical(), end.typical(), typical_step, typical_extent).count.value());
}

Dims equal_parts(const Dim& extent, int64_t count, bool may_end_short) {
  const Dim part = may_end_short ? ceil_div(extent, Dim(count)) : floor_div(extent, count);
  Dims lengths(count, part);
  if (may_end_short) lengths.back() = extent - part * (count - 1);
  if (is_negative(lengths.back()) || (!may_end_short && differ(part * count, extent))) {
    throw invalid_model("an extent of {} cannot be split into {} equal parts", extent, count);
  }
  return lengths;
}

Dims listed_parts(const Inference& facts, const Dim& extent, int64_t count) {
  require_element_count(facts, 1, count);
  std::optional<Dims> lengths = known_integers(facts, 1);
  if (!lengths) {
    lengths.emplace(count);
    for (Dim& length : *lengths) length = Dim::unknown(extent.typical() / count);
  }
  Dim total = 0;
  for (const Dim& length : *lengths) total = total + length;
  if (differ(total, extent) || std::any_of(lengths->begin(), lengths->end(), is_negative)) {
    throw invalid_model("an extent of {} cannot be split into the lengths {}", extent, *lengths);
  }
  return *lengths;
}

}  // namespace

void Slice::infer(Inference& facts) const {
  for (size_t input : {kStarts, kEnds, kAxes, kSteps}) require_integer(facts, input);
  Dims shape = facts.shape(kData);
  const std::optional<Dims>& list_shape = facts.fact(kStarts).shape;
  if (!list_shape || !product(*list_shape).is_constant() || (facts.has(kAxes) && !facts.fact(kAxes).constant)) {
    return facts.set(0, facts.dtype(kData), unknown_shape_like(facts, shape.size()));
  }
  const size_t count = axis_list_length(facts, kStarts);
  for (size_t input : {kEnds, kSteps}) require_element_count(facts, input, static_cast<int64_t>(count));
  const Shape axes = listed_axes(facts, kAxes, count, shape.size());
  const std::optional<Dims> starts = known_integers(facts, kStarts);
  const std::optional<Dims> ends = known_integers(facts, kEnds);
  const std::optional<Dims> steps = facts.has(kSteps) ? known_integers(facts, kSteps) : Dims(count, 1);
  for (size_t i = 0; i < count; ++i) {
    Dim& extent = shape[axes[i]];
    extent = starts && ends && steps ? sliced_extent((*starts)[i], (*ends)[i], (*steps)[i], facts.shape(kData), axes[i])
                                     : Dim::unknown(extent.typical());
  }
  set_output(facts, shape);
}

std::optional<Strided> Slice::view(const Shape& input_strides, const Evaluation& tensors, size_t /*slot*/) const {
  const Shape& shape = tensors.input(kData).shape;
  Strided result{input_strides};
  if (tensors.output(0).size() == 0) return result;
  for (int64_t i = 0; i < tensors.input(kStarts).size(); ++i) {
    const auto entry = [&](size_t input, int64_t absent) { return tensors.scalar<int64_t>(input, absent, i); };
    const size_t axis = resolve_axis(entry(kAxes, i), shape.size());
    const int64_t step = entry(kSteps, 1);
    const auto [first, count] = select(entry(kStarts, 0), entry(kEnds, 0), step, shape[axis]);
    result.offset += first.value() * input_strides[axis];
    if (count != 1) result.strides[axis] *= step;
  }
  return result;
}

void Prefix::infer(Inference& facts) const {
  require_element_count(facts, 1, 1);
  Dims shape = facts.shape(0);
  Dim& extent = shape[resolve_axis(axis, shape.size())];
  const Dim length = facts.dims(1).at(0);
  if (length.is_constant() && (length.value() < 0 || (extent.is_constant() && length.value() > extent.value())))
    throw invalid_argument("{} tokens do not fit a cache of {}", length, extent);
  extent = length;
  set_output(facts, shape);
}

std::optional<Strided> Prefix::view(const Shape& input_strides, const Evaluation& /*tensors*/, size_t /*slot*/) const {
  return Strided{input_strides};
}

void Split::infer(Inference& facts) const {
  const auto count = static_cast<int64_t>(facts.output_count());
  if (num_outputs.value_or(count) != count) {
    throw invalid_model("num_outputs is {}, but it has {} outputs", *num_outputs, count);
  }
  const size_t along = resolve_axis(axis, facts.rank(0));
  const Dim& extent = facts.shape(0)[along];
  const Dims lengths =
      facts.has(1) ? listed_parts(facts, extent, count) : equal_parts(extent, count, num_outputs.has_value());
  std::vector<Dims> shapes(count, facts.shape(0));
  for (int64_t slot = 0; slot < count; ++slot) shapes[slot][along] = lengths[slot];
  set_outputs(facts, shapes);
}

std::optional<Strided> Split::view(const Shape& input_strides, const Evaluation& tensors, size_t slot) const {
  const size_t along = resolve_axis(axis, input_strides.size());
  Strided result{input_strides};
  if (tensors.output(slot).size() == 0) return result;
  for (size_t earlier = 0; earlier < slot; ++earlier) {
    result.offset += tensors.output(earlier).shape[along] * input_strides[along];
  }
  return result;
}

void register_slice_ops(OpRegistry& registry) { registry.add<Slice, Prefix, Split>(); }

}  // namespace fractile
