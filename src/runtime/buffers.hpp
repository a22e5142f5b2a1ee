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

// An overlap that a task allows, and the size of its input.
struct Nesting : Overlap {
  size_t input_bytes;
};

// Makes each task wait for the writers of its inputs. Returns, for each task, the last one that may run beside it.
std::vector<size_t> order_streams(Binding& binding, std::span<const Buffer> buffers);

// Nests buffers where that is safe, places the rest in the arenas, and makes the binding's locations final.
// `nestings` holds those of each task.
void place_buffers(Binding& binding, std::span<const Buffer> buffers, std::span<const std::vector<Nesting>> nestings);

}  // namespace fractile
