#pragma once

#include <cstdint>
#include <memory>

#include "fractile/device.hpp"

namespace fractile {

// The streams and events of every device that computes on the CPU. A stream starts its thread when it first has
// work, and again in the child of a fork(), where work that was unfinished counts as failed.
std::unique_ptr<Stream> create_thread_stream();
std::unique_ptr<Event> create_thread_event();

// For tests: while it lives, every such stream sleeps a random time before some of its functions.
class RandomStreamDelays {
 public:
  explicit RandomStreamDelays(std::uint32_t seed, int longest_us = 100);
  RandomStreamDelays(const RandomStreamDelays&) = delete;
  RandomStreamDelays& operator=(const RandomStreamDelays&) = delete;
  ~RandomStreamDelays();
};

}  // namespace fractile
