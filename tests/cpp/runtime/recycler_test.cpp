#include "runtime/recycler.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace fractile {
namespace {

// The blocks are never written, so they take no memory.
TEST(Recycler, ServesGrowingCachesThatPassItsUsualLimits) {
  constexpr size_t kCaches = 200;
  constexpr size_t kMebibyte = size_t{1} << 20;
  Recycler recycler;
  std::vector<std::shared_ptr<std::byte>> past;
  std::vector<std::weak_ptr<std::byte>> first_blocks;
  for (size_t run = 0; run < 6; ++run) {
    recycler.start_segment();
    std::vector<std::shared_ptr<std::byte>> present;
    for (size_t i = 0; i < kCaches; ++i) present.push_back(recycler.allocate(kMebibyte + 256 * run));
    if (run < 2) first_blocks.insert(first_blocks.end(), present.begin(), present.end());
    past = std::move(present);
  }
  EXPECT_TRUE(std::ranges::none_of(first_blocks, &std::weak_ptr<std::byte>::expired));
  for (const std::shared_ptr<std::byte>& block : past)
    EXPECT_EQ(std::ranges::count(first_blocks, block, &std::weak_ptr<std::byte>::lock), 1);
}

}  // namespace
}  // namespace fractile
