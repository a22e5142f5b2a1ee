#include "runtime/binding_cache.hpp"

#include <algorithm>

#include "base/platform/fork_safe_mutex.hpp"

namespace fractile {
namespace {

void write_key(const Segment& segment, std::span<const Data> values, std::string& key) {
  key.clear();
  for (SlotId slot : segment.inputs) {
    const std::span<const int64_t> shape = values[slot].tensor().shape();
    key += static_cast<char>(shape.size());
    key.append(reinterpret_cast<const char*>(shape.data()), shape.size_bytes());
  }
  for (SlotId slot : segment.keyed_inputs) {
    const Tensor& tensor = values[slot].tensor();
    key.append(static_cast<const char*>(tensor.data()), tensor.size_bytes());
  }
}

}  // namespace

std::shared_ptr<const Binding> BindingCache::get(const Plan& plan, const Segment& segment, std::span<const Data> values,
                                                 std::string& key) {
  write_key(segment, values, key);
  std::vector<Entry>& entries = entries_[segment.id];
  std::unique_lock lock(ForkSafeMutex<BindingCache>::get());
  const auto found = std::find_if(entries.begin(), entries.end(), [&](const Entry& entry) { return entry.key == key; });
  if (found != entries.end()) {
    std::rotate(entries.begin(), found, found + 1);
    return entries[0].binding;
  }
  lock.unlock();
  auto binding = std::make_shared<const Binding>(bind_segment(plan, segment, values, threads_));
  Entry evicted;
  lock.lock();
  entries.insert(entries.begin(), {key, binding});
  if (entries.size() > kBindingsPerSegment) {
    evicted = std::move(entries.back());
    entries.pop_back();
  }
  lock.unlock();
  return binding;
}

void BindingCache::clear() {
  const std::lock_guard lock(ForkSafeMutex<BindingCache>::get());
  for (std::vector<Entry>& entries : entries_) entries.clear();
}

}  // namespace fractile
