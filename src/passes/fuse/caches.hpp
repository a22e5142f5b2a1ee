#pragma once

#include "ir/graph.hpp"

namespace fractile {

// An input of a graph, and the output that the next run takes in its place.
struct CacheNames {
  std::string past;
  std::string present;
};

// Turns each `present = Concat(past, new)` into an append to a buffer, which changes what the graph takes and gives:
// - `past` and `present` both become the whole buffer, whose extent on the joined axis is its capacity. A run that is
//   given one tensor as both copies nothing but the new tokens. What lies past the tokens held is never read.
// - One or more inputs of shape [tokens held before the run, 0] and dtype float32 follow the graph's own. A run gives
//   the same empty tensor to them all. A mask keeps its meaning: its length is the tokens held plus the new ones.
// A run whose tokens do not fit the capacity is an error. If any pair has another form, as a cache that
// GroupQueryAttention updates has, the graph is left as it is and gains no input.
void append_to_caches_in_place(Graph& graph, std::span<const CacheNames> caches);

}  // namespace fractile
