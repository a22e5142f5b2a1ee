#pragma once

#include "runtime/bind/binding.hpp"

// While a segment is being bound, Location::base is an index into its buffers.
namespace fractile {

inline constexpr size_t kNoTask = ~size_t{0};

struct Buffer {
  size_t bytes = 0;
  size_t base = Location::kFixed;  // An arena, or what the run supplies.
  size_t writer = kNoTask;
  size_t slope_bytes = 0;  // What it gains with each unit of length, up to `bytes`.

  bool is_in_arena() const { return base == Location::kHostArena || base == Location::kDeviceArena; }
};

// An overlap that a task allows, and the size of its input.
struct Nesting : Overlap {
  size_t input_bytes;
};

// Makes each task wait for the writers of its inputs. Returns, for each task, the last one that may run beside it.
std::vector<size_t> order_streams(Binding& binding, std::span<const Buffer> buffers);

// Nests buffers where that is safe, places the rest in the arenas, and makes the binding's locations final.
// `nestings` holds those of each task. Gives the pairs of bases outside the arenas, an input's and an output's, for
// which the run may supply one address.
std::vector<std::pair<size_t, size_t>> place_buffers(Binding& binding, std::span<const Buffer> buffers,
                                                     std::span<const std::vector<Nesting>> nestings);

}  // namespace fractile
