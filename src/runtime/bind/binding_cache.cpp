#include "runtime/bind/binding_cache.hpp"

#include <algorithm>

#include "base/platform/fork_safe_mutex.hpp"

namespace fractile {
namespace {

// Nothing that a length decides is this large, and differences of smaller numbers cannot overflow.
constexpr int64_t kLargestNumber = int64_t{1} << 61;

bool holds_numbers(const Tensor& tensor) {
  return (tensor.dtype() == DType::kInt64 || tensor.dtype() == DType::kInt32) &&
         tensor.size() <= Fact::kMostSymbolicValues;
}

void write_key(const Segment& segment, std::span<const Data> values, BindingKey& key) {
  key.numbers.clear();
  key.rest.clear();
  for (SlotId slot : segment.inputs) {
    const std::span<const int64_t> shape = values[slot].tensor().shape();
    key.rest += static_cast<char>(shape.size());
    key.numbers.insert(key.numbers.end(), shape.begin(), shape.end());
  }
  for (SlotId slot : segment.keyed_inputs) {
    const Tensor& tensor = values[slot].tensor();
    if (holds_numbers(tensor)) {
      key.numbers.resize(key.numbers.size() + tensor.size());
      convert(tensor.dtype(), tensor.data(), DType::kInt64, key.numbers.data() + key.numbers.size() - tensor.size(),
              tensor.size());
    } else {
      key.rest.append(static_cast<const char*>(tensor.data()), tensor.size_bytes());
    }
  }
}

// Takes a direction apart as write_key() put its key together.
Trends trends_of(const Segment& segment, std::span<const Data> values, std::span<const int64_t> direction) {
  Trends trends;
  const auto take = [&](size_t count) {
    const std::span<const int64_t> slopes = direction.first(count);
    direction = direction.subspan(count);
    return std::ranges::count(slopes, 1) > 0 ? slopes : slopes.first(0);
  };
  for (SlotId slot : segment.inputs) {
    if (const auto slopes = take(values[slot].tensor().shape().size()); !slopes.empty()) trends[slot].extents = slopes;
  }
  for (SlotId slot : segment.keyed_inputs) {
    if (!holds_numbers(values[slot].tensor())) continue;
    if (const auto slopes = take(values[slot].tensor().size()); !slopes.empty())
      trends[slot].values.assign(slopes.begin(), slopes.end());
  }
  return trends;
}

// The one amount by which the numbers that differ do so, if the keys agree in all else. It is 0 for equal keys.
std::optional<int64_t> increment_between(const BindingKey& from, const BindingKey& to) {
  if (from.numbers.size() != to.numbers.size()) return std::nullopt;
  const auto is_modest = [](int64_t number) { return number > -kLargestNumber && number < kLargestNumber; };
  int64_t increment = 0;
  for (size_t i = 0; i < from.numbers.size(); ++i) {
    if (from.numbers[i] == to.numbers[i]) continue;
    if (!is_modest(from.numbers[i]) || !is_modest(to.numbers[i])) return std::nullopt;
    if (increment != 0 && to.numbers[i] - from.numbers[i] != increment) return std::nullopt;
    increment = to.numbers[i] - from.numbers[i];
  }
  return from.rest == to.rest ? std::optional(increment) : std::nullopt;
}

}  // namespace

std::optional<int64_t> BindingCache::Entry::shortfall_of(const BindingKey& wanted) const {
  if (span == 0) return key.numbers == wanted.numbers && key.rest == wanted.rest ? std::optional(0) : std::nullopt;
  const std::optional<int64_t> increment = increment_between(key, wanted);
  if (!increment || *increment < 0 || *increment > span) return std::nullopt;
  for (size_t i = 0; i < direction.size(); ++i) {
    if (wanted.numbers[i] != key.numbers[i] + direction[i] * *increment) return std::nullopt;
  }
  return span - *increment;
}

BindingCache::Direction BindingCache::Known::direction_to_try(const BindingKey& key) {
  std::vector<Refusal*> met;
  for (const Entry& entry : entries) {
    if (increment_between(entry.key, key).value_or(0) == 0) continue;
    Direction direction;
    for (size_t i = 0; i < key.numbers.size(); ++i) direction.push_back(entry.key.numbers[i] != key.numbers[i] ? 1 : 0);
    const auto refusal = std::ranges::find(refusals, direction, &Refusal::direction);
    if (refusal == refusals.end()) return direction;
    if (std::ranges::count(met, &*refusal) > 0) continue;
    if (refusal->waited++ >= refusal->wait) return direction;
    met.push_back(&*refusal);
  }
  return {};
}

void BindingCache::Known::note_attempt(const Direction& direction, bool has_succeeded) {
  const auto refusal = std::ranges::find(refusals, direction, &Refusal::direction);
  if (refusal == refusals.end()) {
    if (!has_succeeded) refusals.push_back({direction});
    if (refusals.size() > kBindingsPerSegment) refusals.erase(refusals.begin());
  } else if (has_succeeded) {
    refusals.erase(refusal);
  } else {
    *refusal = {direction, 4 * refusal->wait + 3};
  }
}

BindingAt BindingCache::get(const Plan& plan, const Segment& segment, std::span<const Data> values,
                            bool may_serve_range, BindingKey& key, std::span<const SharedArguments::Candidate> shared) {
  write_key(segment, values, key);
  for (const SharedArguments::Candidate& candidate : shared) {
    if (candidate.segment != segment.id) continue;
    const std::span<const int64_t> shape = values[candidate.input].tensor().shape();
    key.rest.append(reinterpret_cast<const char*>(shape.data()), shape.size_bytes());
  }
  Known& known = segments_[segment.id];
  std::vector<Entry>& entries = known.entries;
  std::unique_lock lock(ForkSafeMutex<BindingCache>::get());
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    const std::optional<int64_t> shortfall = entry->shortfall_of(key);
    if (!shortfall || (entry->span > 0 && !may_serve_range)) continue;
    std::rotate(entries.begin(), entry, entry + 1);
    return {entries[0].binding, *shortfall};
  }
  const Direction direction = may_serve_range ? known.direction_to_try(key) : Direction();
  lock.unlock();

  Entry entry{key};
  if (!direction.empty()) {
    try {
      const LengthRange range = find_length_range(plan, segment, values, trends_of(segment, values, direction));
      entry.binding = std::make_shared<const Binding>(bind_segment(plan, segment, values, threads_, range));
      entry.direction = direction;
      entry.span = range.span;
    } catch (const Error&) {
      // If the inputs are at fault, the exact binding says so.
    }
  }
  if (!entry.binding) entry.binding = std::make_shared<const Binding>(bind_segment(plan, segment, values, threads_));
  const BindingAt result{entry.binding, entry.span};

  Entry evicted;
  lock.lock();
  if (!direction.empty()) known.note_attempt(direction, entry.span > 0);
  entries.insert(entries.begin(), std::move(entry));
  if (entries.size() > kBindingsPerSegment) {
    evicted = std::move(entries.back());
    entries.pop_back();
  }
  lock.unlock();
  return result;
}

void BindingCache::clear() {
  const std::lock_guard lock(ForkSafeMutex<BindingCache>::get());
  for (Known& known : segments_) known = {};
}

}  // namespace fractile
