#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace fractile {

// Host memory for the tensors that leave a segment. The C library gives large blocks back to the system, and faulting
// them in again costs several times as much as filling them. So a block is used again once all others have dropped it.
// A block may outlive the recycler, and be dropped on any thread.
class Recycler {
 public:
  // It keeps enough for the outputs of any one segment to be held while the next run makes its own.
  void start_segment() { segment_ = {}; }
  std::shared_ptr<std::byte> allocate(std::size_t bytes);

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    std::size_t bytes;

    bool is_idle() const { return memory.use_count() == 1; }
  };

  struct Amount {
    std::size_t bytes = 0;
    std::size_t blocks = 0;
  };

  void forget_oldest();

  std::vector<Block> blocks_;  // The one that was handed out last comes last.
  Amount segment_;             // Handed out since the segment started.
  Amount largest_segment_;
};

}  // namespace fractile
