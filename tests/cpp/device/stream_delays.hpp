#pragma once

#include <chrono>
#include <random>
#include <thread>

#include "device/stream.hpp"

namespace fractile {

// While it lives, every stream of the CPU sleeps a random time before some of its functions.
class RandomStreamDelays {
 public:
  explicit RandomStreamDelays(std::uint32_t seed, int longest_us = 100) {
    next_seed = seed << 16;
    longest_delay_us = longest_us;
    before_stream_function = sleep_sometimes;
  }
  RandomStreamDelays(const RandomStreamDelays&) = delete;
  RandomStreamDelays& operator=(const RandomStreamDelays&) = delete;
  ~RandomStreamDelays() { before_stream_function = nullptr; }

 private:
  static void sleep_sometimes() {
    std::mt19937 random(next_seed++);
    if (random() % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(1 + random() % longest_delay_us));
  }

  static inline std::atomic<std::uint32_t> next_seed = 0;
  static inline std::atomic<int> longest_delay_us = 1;
};

}  // namespace fractile
