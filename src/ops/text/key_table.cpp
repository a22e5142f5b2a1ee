#include "ops/text/key_table.hpp"

#include <utility>

#include "base/io/checksum.hpp"

namespace fractile {
namespace {

std::uint64_t hash_of(std::string_view key) { return checksum(key) | std::uint64_t{1} << 63; }

}  // namespace

size_t KeyTable::slot_for(std::string_view key, std::uint64_t hash) const {
  for (size_t index = hash;; ++index) {
    index &= slots_.size() - 1;
    const Slot& slot = slots_[index];
    if (slot.hash == 0 || (slot.hash == hash && std::string_view(slot.key) == key)) return index;
  }
}

int64_t& KeyTable::operator[](std::string_view key) {
  // A collision costs a mispredicted branch, so a table that still fits the cache is kept emptier.
  constexpr size_t kCachedSlots = 1024;
  if ((slots_.size() < kCachedSlots ? 8 : 2) * size_ >= slots_.size()) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.hash != 0) slots_[slot_for(slot.key, slot.hash)] = slot;
    }
  }
  const std::uint64_t hash = hash_of(key);
  Slot& slot = slots_[slot_for(key, hash)];
  if (slot.hash == 0) {
    slot = {hash, keys_.add(key)};
    ++size_;
  }
  return slot.number;
}

int64_t KeyTable::find(std::string_view key) const { return slots_[slot_for(key, hash_of(key))].number; }

}  // namespace fractile
