#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "base/platform/memory.hpp"
#include "fractile/device.hpp"

namespace fractile {

// What differs between the pools of two devices.
struct PoolRules {
  // A request of n bytes takes n + guard_bytes, rounded up to the alignment.
  std::size_t alignment = kAlignment;
  std::size_t guard_bytes = 0;
  // The pool grows by chunks of this size and keeps them until trim(). A larger block is a chunk of its own, which
  // goes back as soon as it is dropped.
  std::size_t chunk_bytes = std::size_t{1} << 20;
  // Gives memory with that alignment, or throws.
  std::shared_ptr<std::byte> (*allocate_chunk)(std::size_t bytes) = allocate_pages;
};

// A best-fit allocator that splits blocks and merges free neighbours. It never touches the memory that it manages,
// and must be owned by a shared_ptr, which each live block shares.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  explicit MemoryPool(std::string device_name, PoolRules rules = {});

  std::shared_ptr<std::byte> allocate(std::size_t bytes);
  void trim();
  void set_limit(std::size_t bytes);
  MemoryStatistics statistics() const;

 private:
  struct Block {
    std::size_t bytes;
    std::byte* chunk;
    bool is_free;
  };
  struct Chunk {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes;
  };

  std::byte* take(std::size_t bytes);
  void give_back(std::byte* address);
  void grow(std::size_t bytes);
  void add_free_block(std::byte* address, std::size_t bytes, std::byte* chunk);
  void release_if_idle(std::byte* chunk);
  void release_idle_chunks();

  std::string device_name_;
  PoolRules rules_;
  std::size_t limit_bytes_ = std::numeric_limits<std::size_t>::max();
  MemoryStatistics statistics_;
  std::map<std::byte*, Chunk> chunks_;
  std::map<std::byte*, Block> blocks_;
  std::set<std::pair<std::size_t, std::byte*>> free_by_size_;
};

}  // namespace fractile
