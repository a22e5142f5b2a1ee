#include "device/memory_pool.hpp"

#include <random>

#include "base/expect_error.hpp"
#include "device/device.hpp"

namespace fractile {
namespace {

using Block = std::shared_ptr<std::byte>;

std::shared_ptr<MemoryPool> small_pool() { return std::make_shared<MemoryPool>("toy", PoolRules{.chunk_bytes = 4096}); }

TEST(MemoryPool, TakesTheSmallestHoleThatFitsAndSplitsIt) {
  const auto pool = small_pool();
  std::vector<Block> blocks;
  for (size_t bytes : {512, 64, 256, 64}) blocks.push_back(pool->allocate(bytes));
  std::byte* const start = blocks[0].get();
  blocks[0] = blocks[2] = nullptr;
  const Block first = pool->allocate(130);
  EXPECT_EQ(first.get(), start + 576);
  EXPECT_EQ(pool->allocate(64).get(), start + 576 + 192);
  EXPECT_EQ(pool->allocate(500).get(), start);
}

TEST(MemoryPool, MergesWithBothNeighbours) {
  const auto pool = small_pool();
  std::vector<Block> blocks;
  for (int i = 0; i < 4; ++i) blocks.push_back(pool->allocate(1024));
  blocks[0] = blocks[2] = nullptr;
  EXPECT_EQ(pool->statistics().largest_free_bytes, 1024);
  blocks[1] = nullptr;
  EXPECT_EQ(pool->statistics().largest_free_bytes, 3072);
  EXPECT_EQ(pool->statistics().used_bytes, 1024);
  EXPECT_EQ(pool->statistics().peak_used_bytes, 4096);
}

TEST(MemoryPool, ReleasesLargeBlocksWhenDroppedAndIdleChunksWhenTrimmed) {
  const auto pool = small_pool();
  Block small = pool->allocate(1);
  pool->allocate(100'000);
  pool->trim();
  EXPECT_EQ(pool->statistics().reserved_bytes, 4096);
  small = nullptr;
  pool->allocate(100'000);
  EXPECT_EQ(pool->statistics().reserved_bytes, 4096);
  pool->trim();
  EXPECT_EQ(pool->statistics().reserved_bytes, 0);
}

TEST(MemoryPool, KeepsToItsLimitAndStaysUsable) {
  const auto pool = small_pool();
  pool->set_limit(6000);
  pool->allocate(64);
  const Block large = pool->allocate(5000);  // Fits only once the idle chunk has gone.
  expect_error([&] { pool->allocate(1000); }, "toy is out of memory: a block of 1024 bytes", ErrorKind::kOutOfMemory);
  expect_error([&] { pool->allocate(~size_t{0}); }, "toy is out of memory", ErrorKind::kOutOfMemory);
  EXPECT_NE(pool->allocate(800), nullptr);
  EXPECT_LE(pool->statistics().reserved_bytes, 6000);
}

TEST(MemoryPool, NeverHandsOutOverlappingBlocks) {
  const auto pool = small_pool();
  std::mt19937 random(1);
  std::map<std::byte*, std::pair<size_t, Block>> live;
  for (int step = 0; step < 3000; ++step) {
    const size_t bytes = random() % (random() % 8 == 0 ? 6000 : 500);
    const Block block = pool->allocate(bytes);
    const auto [at, is_new] = live.try_emplace(block.get(), bytes, block);
    ASSERT_TRUE(is_new);
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(block.get()) % kAlignment, 0);
    ASSERT_TRUE(at == live.begin() || std::prev(at)->first + std::prev(at)->second.first <= at->first);
    ASSERT_TRUE(std::next(at) == live.end() || at->first + bytes <= std::next(at)->first);
    if (live.size() > 50) live.erase(std::next(live.begin(), random() % 50));
  }
  live.clear();
  pool->trim();
  EXPECT_EQ(pool->statistics().live_blocks, 0);
  EXPECT_EQ(pool->statistics().reserved_bytes, 0);
}

TEST(MemoryPool, LivesAsLongAsItsBlocks) {
  const Block block = small_pool()->allocate(1);
  *block = std::byte{7};
  EXPECT_EQ(*block, std::byte{7});
}

TEST(MemoryPool, RoundsAsTheNpuDoes) {
  const std::shared_ptr<Device> device = ascend_sim_device();
  for (const auto& [requested, taken] : {std::pair{0, 512}, {480, 512}, {481, 1024}, {1024, 1536}}) {
    const Block block = device->allocate(requested);
    EXPECT_EQ(device->memory_statistics().used_bytes, taken);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block.get()) % 512, 0);
  }
}

}  // namespace
}  // namespace fractile
