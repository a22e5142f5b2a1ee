#include "runtime/bind/arena.hpp"

#include <gtest/gtest.h>

#include <random>

#include "base/platform/memory.hpp"

namespace fractile {
namespace {

void expect_disjoint(const std::vector<Block>& blocks, size_t arena_bytes) {
  for (const Block& a : blocks) {
    ASSERT_EQ(a.offset % kAlignment, 0U);
    ASSERT_LE(a.offset + a.bytes, arena_bytes);
    for (const Block* b = blocks.data(); b != &a; ++b) {
      const bool live_together = a.first_task <= b->last_task && b->first_task <= a.last_task;
      ASSERT_FALSE(live_together && a.offset < b->offset + b->bytes && b->offset < a.offset + a.bytes);
    }
  }
}

TEST(Arena, KeepsLiveBlocksApart) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<Block> blocks(seed == 0 ? 1500 : 1 + random() % 60);
    for (Block& block : blocks) {
      const size_t first = random() % 40;
      block = {1 + random() % 5000, first, first + random() % 30};
    }
    expect_disjoint(blocks, plan_arena(blocks));
  }
}

TEST(Arena, RunsAChainInTwoBlocks) {
  std::vector<Block> blocks;
  for (size_t task = 0; task < 1000; ++task) blocks.push_back({1024, task, task + 1});
  EXPECT_EQ(plan_arena(blocks), 2048U);
}

}  // namespace
}  // namespace fractile
