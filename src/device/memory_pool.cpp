#include "device/memory_pool.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/platform/fork_safe_mutex.hpp"
#include "base/shape.hpp"

namespace fractile {
namespace {

using Mutex = ForkSafeMutex<MemoryPool>;

// No system has this much, and sums of such sizes cannot overflow.
constexpr size_t kImpossibleBytes = size_t{1} << 56;

}  // namespace

MemoryPool::MemoryPool(std::string device_name, PoolRules rules) : device_name_(std::move(device_name)), rules_(rules) {
  FRACTILE_ASSERT(rules.alignment != 0 && rules.chunk_bytes % rules.alignment == 0);
}

std::shared_ptr<std::byte> MemoryPool::allocate(size_t bytes) {
  if (bytes >= kImpossibleBytes) {
    throw Error(ErrorKind::kOutOfMemory, text("{} is out of memory: {} bytes were requested", device_name_, bytes));
  }
  auto deleter = [pool = shared_from_this()](std::byte* address) { pool->give_back(address); };
  const auto needed = static_cast<int64_t>(std::max<size_t>(bytes + rules_.guard_bytes, 1));
  return {take(round_up(needed, static_cast<int64_t>(rules_.alignment))), std::move(deleter)};
}

std::byte* MemoryPool::take(size_t bytes) {
  const std::lock_guard lock(Mutex::get());
  if (free_by_size_.empty() || free_by_size_.rbegin()->first < bytes) grow(bytes);
  const auto [found_bytes, address] = free_by_size_.extract(free_by_size_.lower_bound({bytes, nullptr})).value();
  Block& block = blocks_.at(address);
  block = {bytes, block.chunk, false};
  if (found_bytes > bytes) add_free_block(address + bytes, found_bytes - bytes, block.chunk);
  ++statistics_.live_blocks;
  statistics_.used_bytes += bytes;
  statistics_.peak_used_bytes = std::max(statistics_.peak_used_bytes, statistics_.used_bytes);
  return address;
}

void MemoryPool::give_back(std::byte* address) {
  const std::lock_guard lock(Mutex::get());
  auto first = blocks_.find(address);
  auto end = std::next(first);
  std::byte* const chunk = first->second.chunk;
  size_t bytes = first->second.bytes;
  --statistics_.live_blocks;
  statistics_.used_bytes -= bytes;

  const auto absorb = [&](auto neighbour) {
    if (!neighbour->second.is_free || neighbour->second.chunk != chunk) return false;
    free_by_size_.erase({neighbour->second.bytes, neighbour->first});
    bytes += neighbour->second.bytes;
    return true;
  };
  if (end != blocks_.end() && absorb(end)) ++end;
  if (first != blocks_.begin() && absorb(std::prev(first))) --first;
  blocks_.erase(std::next(first), end);
  add_free_block(first->first, bytes, chunk);
  if (bytes > rules_.chunk_bytes) release_if_idle(chunk);
}

void MemoryPool::grow(size_t bytes) {
  const auto room = [&] { return limit_bytes_ - std::min(limit_bytes_, statistics_.reserved_bytes); };
  if (room() < bytes) release_idle_chunks();
  if (room() < bytes) {
    throw Error(ErrorKind::kOutOfMemory,
                text("{} is out of memory: a block of {} bytes does not fit the limit of {} ({} in use, {} reserved)",
                     device_name_, bytes, limit_bytes_, statistics_.used_bytes, statistics_.reserved_bytes));
  }
  const size_t chunk_bytes = std::clamp(rules_.chunk_bytes, bytes, room() / rules_.alignment * rules_.alignment);
  const std::shared_ptr<std::byte> memory = rules_.allocate_chunk(chunk_bytes);
  chunks_[memory.get()] = {memory, chunk_bytes};
  statistics_.reserved_bytes += chunk_bytes;
  add_free_block(memory.get(), chunk_bytes, memory.get());
}

void MemoryPool::add_free_block(std::byte* address, size_t bytes, std::byte* chunk) {
  blocks_[address] = {bytes, chunk, true};
  free_by_size_.emplace(bytes, address);
}

void MemoryPool::release_if_idle(std::byte* chunk) {
  const size_t bytes = chunks_.at(chunk).bytes;
  if (free_by_size_.erase({bytes, chunk}) == 0) return;
  blocks_.erase(chunk);
  chunks_.erase(chunk);
  statistics_.reserved_bytes -= bytes;
}

void MemoryPool::release_idle_chunks() {
  for (auto chunk = chunks_.begin(); chunk != chunks_.end();) release_if_idle((chunk++)->first);
}

void MemoryPool::trim() {
  const std::lock_guard lock(Mutex::get());
  release_idle_chunks();
}

void MemoryPool::set_limit(size_t bytes) {
  const std::lock_guard lock(Mutex::get());
  limit_bytes_ = bytes;
  if (statistics_.reserved_bytes > bytes) release_idle_chunks();
}

MemoryStatistics MemoryPool::statistics() const {
  const std::lock_guard lock(Mutex::get());
  MemoryStatistics statistics = statistics_;
  if (!free_by_size_.empty()) statistics.largest_free_bytes = free_by_size_.rbegin()->first;
  return statistics;
}

}  // namespace fractile
