#include "runtime/bind/arena.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "base/shape.hpp"

namespace fractile {
namespace {

// A block that lives beside more than this many goes on top of them, which keeps planning near linear.
constexpr size_t kMostSearchedNeighbours = 512;

size_t end_of(const Block& block) { return block.offset + round_up(static_cast<int64_t>(block.bytes), kAlignment); }

// The placed blocks, in a segment tree over time.
class Timeline {
 public:
  explicit Timeline(size_t tasks) : leaves_(std::bit_ceil(tasks)), spanning_(2 * leaves_), starting_(2 * leaves_) {}

  // The lowest offset at which it fits.
  void place(Block& block) {
    size_t count = 0;
    size_t top = 0;
    for_each_group_beside(block, [&](const Group& group) {
      count += group.blocks.size();
      top = std::max(top, group.top);
    });
    block.offset = count > kMostSearchedNeighbours ? top : first_gap(block);
    for_each_node_in(block.first_task, block.last_task + 1, [&](size_t node) { spanning_[node].add(block); });
    for (size_t node = leaves_ + block.first_task; node > 0; node /= 2) starting_[node].add(block);
  }

 private:
  struct Group {
    std::vector<const Block*> blocks;
    size_t top = 0;

    void add(const Block& block) {
      blocks.push_back(&block);
      top = std::max(top, end_of(block));
    }
  };

  template <class Visit>
  void for_each_node_in(size_t first, size_t end, Visit visit) const {
    for (first += leaves_, end += leaves_; first < end; first /= 2, end /= 2) {
      if (first % 2 == 1) visit(first++);
      if (end % 2 == 1) visit(--end);
    }
  }

  // Its neighbours are those that are alive when it starts, and those that start while it lives.
  template <class Visit>
  void for_each_group_beside(const Block& block, Visit visit) const {
    for (size_t node = leaves_ + block.first_task; node > 0; node /= 2) visit(spanning_[node]);
    for_each_node_in(block.first_task + 1, block.last_task + 1, [&](size_t node) { visit(starting_[node]); });
  }

  size_t first_gap(const Block& block) {
    taken_.clear();
    for_each_group_beside(block, [&](const Group& group) {
      for (const Block* other : group.blocks) taken_.emplace_back(other->offset, end_of(*other));
    });
    std::sort(taken_.begin(), taken_.end());
    size_t offset = 0;
    for (const auto& [start, end] : taken_) {
      if (offset + block.bytes <= start) break;
      offset = std::max(offset, end);
    }
    return offset;
  }

  size_t leaves_;
  std::vector<Group> spanning_;
  std::vector<Group> starting_;
  std::vector<std::pair<size_t, size_t>> taken_;
};

}  // namespace

// Largest first, which is usually within a few percent of the bytes that are live at once.
size_t plan_arena(std::span<Block> blocks) {
  std::vector<Block*> order;
  size_t tasks = 0;
  for (Block& block : blocks) {
    order.push_back(&block);
    tasks = std::max(tasks, block.last_task + 1);
  }
  std::stable_sort(order.begin(), order.end(), [](const Block* a, const Block* b) { return a->bytes > b->bytes; });
  Timeline timeline(tasks);
  size_t bytes = 0;
  for (Block* block : order) {
    timeline.place(*block);
    bytes = std::max(bytes, end_of(*block));
    if (bytes > limits::kArenaBytes) {
      throw unsupported("these shapes need an arena past the limit of {} bytes", limits::kArenaBytes);
    }
  }
  return bytes;
}

}  // namespace fractile
