#pragma once

#include <cstddef>
#include <span>

namespace fractile {

// Memory that is needed from one task to another, both included.
struct Block {
  std::size_t bytes;
  std::size_t first_task;
  std::size_t last_task;
  std::size_t offset = 0;
};

// Gives each block an aligned offset, so that no two that live at the same time overlap. Returns the arena's size.
std::size_t plan_arena(std::span<Block> blocks);

}  // namespace fractile
