#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <vector>

#include "base/function_ref.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile::kernels::copy_support {

using Bytes = std::vector<std::uint8_t>;

class Dice {
 public:
  std::int64_t roll(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[engine_() % choices.size()];
  }
  Bytes bytes(std::size_t count) {
    Bytes result(count);
    std::uint64_t state = engine_();
    for (std::uint8_t *at = result.data(), *end = at + count; at != end; ++at) {
      state = state * 6364136223846793005U + 1;
      *at = state >> 56;
    }
    return result;
  }

 private:
  std::mt19937_64 engine_{2024};
};

inline void on_each_isa(FunctionRef<void()> check) {
  const Isa original = active_isa();
  for (Isa isa : supported_isas()) {
    SCOPED_TRACE(to_string(isa));
    set_active_isa(isa);
    check();
  }
  set_active_isa(original);
}

}  // namespace fractile::kernels::copy_support
