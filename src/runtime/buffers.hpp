#pragma once

#include "runtime/binding.hpp"

// While a segment is being bound, Location::base is an index into its buffers.
namespace fractile {

inline constexpr size_t kNoTask = ~size_t{0};

struct Buffer {
  size_t bytes = 0;
  size_t base = Location::kFixed;  // An arena, or what the run supplies.
  size_t writer = kNoTask;

  bool is_in_arena() const { return base == Location::kHostArena || base == Location::kDeviceArena; }
};

// A chance to save a buffer: what a task reads might lie inside its output 0.
struct Nesting {
  size_t task;
  size_t input;
  size_t input_bytes;
  size_t offset_bytes;
  // The inputs that the task may overwrite, if it would overwrite this one.
  unsigned overwritable = 0;
};

// Makes each task wait for the writers of its inputs. Returns, for each task, the last one that may run beside it.
std::vector<size_t> order_streams(Binding& binding, std::span<const Buffer> buffers);

// Nests buffers where that is safe, places the rest in the arenas, and makes the binding's locations final.
void place_buffers(Binding& binding, std::span<const Buffer> buffers, std::span<const Nesting> nestings);

}  // namespace fractile
