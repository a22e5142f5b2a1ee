#include "runtime/recycler.hpp"

#include <algorithm>
#include <atomic>

#include "base/platform/memory.hpp"

namespace fractile {
namespace {

constexpr size_t kLeastBytes = size_t{32} << 10;
// It keeps up to this much, or three times what a segment gives: a past, a present, and room for both to grow.
constexpr size_t kKeptSegments = 3;
constexpr size_t kMostKeptBytes = size_t{256} << 20;
constexpr size_t kMostKeptBlocks = 256;

}  // namespace

std::shared_ptr<std::byte> Recycler::allocate(size_t bytes) {
  if (bytes < kLeastBytes || bytes > kMostKeptBytes / 2) return fractile::allocate(bytes);
  segment_ = {segment_.bytes + bytes, segment_.blocks + 1};
  largest_segment_ = {std::max(largest_segment_.bytes, segment_.bytes),
                      std::max(largest_segment_.blocks, segment_.blocks)};
  const auto fits = [&](const Block& block) {
    return block.bytes >= bytes && block.bytes < 2 * bytes && block.is_idle();
  };
  if (const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(), fits); found != blocks_.rend()) {
    std::atomic_thread_fence(std::memory_order_acquire);  // Its last owner may have been another thread.
    std::rotate(blocks_.rbegin(), found, found + 1);
    return blocks_.back().memory;
  }
  // A KV cache grows by a token a run: the new block has room for that, and replaces those that were outgrown.
  std::erase_if(blocks_,
                [&](const Block& block) { return block.bytes < bytes && 2 * block.bytes > bytes && block.is_idle(); });
  const size_t roomy_bytes = bytes + bytes / 8;
  blocks_.push_back({fractile::allocate(roomy_bytes), roomy_bytes});
  forget_oldest();
  return blocks_.back().memory;
}

void Recycler::forget_oldest() {
  size_t kept_bytes = 0;
  for (const Block& block : blocks_) kept_bytes += block.bytes;
  while (kept_bytes > std::max(kMostKeptBytes, kKeptSegments * largest_segment_.bytes) ||
         blocks_.size() > std::max(kMostKeptBlocks, kKeptSegments * largest_segment_.blocks)) {
    kept_bytes -= blocks_.front().bytes;
    blocks_.erase(blocks_.begin());
  }
}

}  // namespace fractile
