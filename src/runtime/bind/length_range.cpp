#include "runtime/bind/length_range.hpp"

#include <algorithm>
#include <map>

#include "ir/constants.hpp"

namespace fractile {
namespace {

constexpr int64_t kNarrowestSpan = 2;  // It takes three lengths to check a line.
constexpr int64_t kShortestWantedSpan = 64;
constexpr int64_t kWidestSpan = int64_t{1} << 16;
constexpr int64_t kFreeGrowthBytes = int64_t{4} << 20;

void require(bool condition) {
  if (!condition) throw unsupported("no binding can serve a range of these lengths");
}

bool is_zero(std::span<const int64_t> slopes) { return std::ranges::count(slopes, 0) == std::ssize(slopes); }

// Walks a segment's steps at the least length. Where a step depends on the length, inference with the increment as a
// symbol gives the line that each extent follows. That inference skips the checks that it cannot decide, so concrete
// inference confirms the line at both ends, and next to one, which covers conditions of divisibility.
class RangeFinder {
 public:
  RangeFinder(const Plan& plan, Trends inputs) : plan_(plan), range_{kShortestWantedSpan, std::move(inputs)} {}

  LengthRange run(const Segment& segment, std::span<const Data> values) {
    for (SlotId slot : segment.inputs) {
      const Fact& fact = least_[slot] = input_fact(plan_, segment, slot, values[slot].tensor());
      const Trend* trend = range_.trend_of(slot);
      if (trend == nullptr) continue;
      require(trend->extents.empty() || !fact.constant);
      range_.span = std::max(range_.span, std::min(length_in(slot, *trend), kWidestSpan));
    }
    for (const auto& [slot, trend] : range_.trends) check_growth(slot, trend);
    for (size_t step = segment.first_step; step < segment.end_step; ++step) add_step(plan_.steps[step]);
    return std::move(range_);
  }

 private:
  // An extent or a value that grows, at the least length.
  int64_t length_in(SlotId slot, const Trend& trend) const {
    const Fact& fact = least_.at(slot);
    if (trend.extents.empty())
      return to_vector<int64_t>(fact.constant)[std::ranges::max_element(trend.values) - trend.values.begin()];
    return (*fact.shape)[std::ranges::max_element(trend.extents) - trend.extents.begin()].value();
  }

  // Extents of 0 and 1 have rules of their own, so they start no range. A large tensor at most doubles.
  void check_growth(SlotId slot, const Trend& trend) {
    if (trend.extents.empty()) return;
    const int64_t slope = std::ranges::max(trend.extents);
    const int64_t extent = length_in(slot, trend);
    const Storage& storage = plan_.slots[slot].storage;
    require(slope > 0 && std::ranges::count(trend.extents, 0) + 1 == std::ssize(trend.extents) && extent >= 2);
    require(storage.layout.is_plain() && storage.device == nullptr && !storage.encoding);
    const auto bytes = static_cast<int64_t>(storage.size_bytes(concrete(*least_.at(slot).shape)));
    if (bytes > 0) narrow_to(std::min(range_.span, std::max(bytes, kFreeGrowthBytes) / (bytes / extent) / slope));
  }

  const Fact* least_fact(SlotId slot) const {
    if (slot == kAbsent) return nullptr;
    return plan_.slots[slot].is_constant ? &plan_.slots[slot].type : &least_.at(slot);
  }

  Fact symbolic_fact(SlotId slot, const Trend& trend) const {
    const Fact& least = least_.at(slot);
    Fact fact = least.type();
    for (size_t axis = 0; axis < trend.extents.size(); ++axis) {
      if (trend.extents[axis] != 0) (*fact.shape)[axis] = (*fact.shape)[axis] + increment_ * trend.extents[axis];
    }
    if (trend.values.empty()) return fact;
    fact.values.emplace();
    for (const int64_t value : to_vector<int64_t>(least.constant))
      fact.values->push_back(value + increment_ * trend.values[fact.values->size()]);
    return fact;
  }

  // Infers from the inputs' facts, of which `change` replaces those that have a trend.
  template <class Infer, class Change>
  std::vector<Fact> infer_with(const KernelInfo& step, Infer infer, Change change) const {
    std::vector<Fact> changed(step.inputs.size());
    std::vector<const Fact*> inputs;
    for (SlotId slot : step.inputs) {
      const Trend* trend = range_.trend_of(slot);
      inputs.push_back(trend != nullptr ? &(changed[inputs.size()] = change(slot, *trend)) : least_fact(slot));
    }
    return infer(inputs);
  }

  std::vector<Fact> infer_at(const KernelInfo& step, int64_t increment) const {
    return infer_with(
        step, [&](std::span<const Fact* const> inputs) { return infer_step(step, inputs); },
        [&](SlotId slot, const Trend&) { return range_.moved(slot, least_.at(slot), increment); });
  }

  std::vector<Fact> infer_symbolically(const KernelInfo& step) const {
    return infer_with(
        step,
        [&](std::span<const Fact* const> inputs) {
          return step.node != nullptr ? infer_outputs(*step.node, inputs) : std::vector{inputs[0]->type()};
        },
        [&](SlotId slot, const Trend& trend) { return symbolic_fact(slot, trend); });
  }

  // Narrows the range to where the expression is a line. One with a minimum or a maximum in it often is, for a while.
  int64_t slope_of(const Dim& dim) {
    if (dim.is_constant()) return 0;
    const auto [known, is_new] = slopes_.try_emplace(to_string(dim));
    if (!is_new) return known->second;
    dim.for_each_symbol([&](const std::string& symbol) { require(symbol == *increment_.as_symbol()); });
    const auto at = [&](int64_t increment) {
      return dim.substitute([&](const std::string&) { return Dim(increment); });
    };
    const Dim first = at(0);
    const Dim slope = at(1) - first;
    if (dim != first + slope * increment_) {
      int64_t last = 1;
      while (last < range_.span && at(last + 1) == first + slope * (last + 1)) ++last;
      narrow_to(last);
    }
    return known->second = slope.value();
  }

  void narrow_to(int64_t span) {
    require(span >= kNarrowestSpan);
    range_.span = span;
  }

  void add_trend(SlotId slot, const Fact& symbolic, bool needs_values) {
    require(symbolic.shape && symbolic.shape->size() == least_.at(slot).shape->size());
    Trend trend;
    for (const Dim& extent : *symbolic.shape) trend.extents.push_back(slope_of(extent));
    if (is_zero(trend.extents)) trend.extents = {};
    if (needs_values && !symbolic.constant) {
      require(symbolic.values.has_value());
      for (const Dim& value : *symbolic.values) trend.values.push_back(slope_of(value));
      if (is_zero(trend.values)) trend.values.clear();
      require(trend.values.empty() || is_integer(symbolic.dtype));
    }
    if (trend.extents.empty() && trend.values.empty()) return;
    check_growth(slot, trend);
    range_.trends[slot] = std::move(trend);
  }

  bool follows_trends(const KernelInfo& step, int64_t increment) const {
    try {
      const std::vector<Fact> outputs = infer_at(step, increment);
      for (size_t i = 0; i < outputs.size(); ++i) {
        const Fact expected = range_.moved(step.outputs[i], least_.at(step.outputs[i]), increment);
        if (outputs[i].shape != expected.shape) return false;
        if (expected.constant && !same_bits(expected.constant, outputs[i].constant)) return false;
      }
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void add_step(const KernelInfo& step) {
    const auto changes = [&](SlotId slot) { return range_.trend_of(slot) != nullptr; };
    const bool depends = std::ranges::any_of(step.inputs, changes);
    const bool is_at_bind = step.role == KernelInfo::Role::kAtBind;
    std::vector<Fact> outputs = infer_at(step, 0);
    for (size_t i = 0; i < outputs.size(); ++i)
      least_[step.outputs[i]] = is_at_bind ? std::move(outputs[i]) : outputs[i].type();
    if (!depends) return;
    outputs = infer_symbolically(step);
    for (size_t i = 0; i < outputs.size(); ++i) add_trend(step.outputs[i], outputs[i], is_at_bind);
    // No kernel that packs weights takes shapes at launch. Saying so here ends the search early for most models.
    const auto packs = [](const Port& port) { return !port.packing.empty(); };
    require(std::ranges::none_of(step.outputs, changes) || std::ranges::none_of(step.signature.inputs, packs));
    require(follows_trends(step, 1));
    if (follows_trends(step, range_.span)) return;
    int64_t good = 1;
    for (int64_t bad = range_.span; bad - good > 1;) {
      const int64_t middle = good + (bad - good) / 2;
      (follows_trends(step, middle) ? good : bad) = middle;
    }
    narrow_to(good);
  }

  const Plan& plan_;
  LengthRange range_;
  const Dim increment_ = Dim::symbol("increment", 1);
  std::unordered_map<SlotId, Fact> least_;
  std::map<std::string, int64_t> slopes_;  // By the text of an expression.
};

}  // namespace

const Trend* LengthRange::trend_of(SlotId slot) const {
  const auto found = trends.find(slot);
  return found != trends.end() ? &found->second : nullptr;
}

Fact LengthRange::moved(SlotId slot, Fact fact, int64_t change) const {
  const Trend* trend = trend_of(slot);
  if (trend == nullptr || change == 0) return fact;
  for (size_t axis = 0; axis < trend->extents.size(); ++axis)
    (*fact.shape)[axis] = (*fact.shape)[axis] + checked_mul(change, trend->extents[axis]);
  if (trend->values.empty()) return fact;
  std::vector<int64_t> values = to_vector<int64_t>(fact.constant);
  for (size_t i = 0; i < values.size(); ++i) values[i] = checked_add(values[i], checked_mul(change, trend->values[i]));
  fact.constant = make_tensor(fact.constant.shape(), values, fact.dtype);
  require(to_vector<int64_t>(fact.constant) == values);  // A narrow type has not wrapped.
  return fact;
}

LengthRange find_length_range(const Plan& plan, const Segment& segment, std::span<const Data> values, Trends inputs) {
  try {
    return RangeFinder(plan, std::move(inputs)).run(segment, values);
  } catch (const NotKnown&) {
    throw unsupported("a shape depends on contents that are not followed");
  }
}

Fact input_fact(const Plan& plan, const Segment& segment, SlotId slot, const Tensor& tensor) {
  Fact fact{plan.slots[slot].type.dtype, to_dims(tensor.shape())};
  if (std::ranges::binary_search(segment.keyed_inputs, slot)) fact.constant = copy_of(view_of(tensor));
  return fact;
}

std::vector<Fact> infer_step(const KernelInfo& step, std::span<const Fact* const> inputs) {
  std::vector<Fact> outputs = step.node != nullptr ? infer_outputs(*step.node, inputs) : std::vector{inputs[0]->type()};
  const auto is_known = [](const Fact& fact) { return static_cast<bool>(fact.constant); };
  if (step.role != KernelInfo::Role::kAtBind || std::ranges::all_of(outputs, is_known)) return outputs;
  std::vector<Tensor> arguments;
  for (const Fact* input : inputs) arguments.push_back(input != nullptr ? input->constant : Tensor());
  const std::vector<Tensor> results = evaluate(step.node->op(), arguments, outputs);
  for (size_t i = 0; i < results.size(); ++i) outputs[i].constant = results[i];
  return outputs;
}

}  // namespace fractile
