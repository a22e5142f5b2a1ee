#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/rules.hpp"

namespace fractile {

using SortKey = std::uint64_t;
inline constexpr SortKey kSignBit = SortKey{1} << 63;

inline SortKey key_of(std::uint64_t value) { return value; }
inline SortKey key_of(int64_t value) { return static_cast<SortKey>(value) ^ kSignBit; }
inline SortKey key_of(double value) {
  if (std::isnan(value)) return ~SortKey{0};
  return value < 0 ? ~std::bit_cast<SortKey>(value) : std::bit_cast<SortKey>(value) | kSignBit;
}

// Integers that sort as the elements of input 0 do, so that one sort serves every dtype. NaN is the largest.
inline std::span<const SortKey> sort_keys(Evaluation& tensors) {
  const auto keys = tensors.scratch<SortKey>(tensors.input(0).size());
  if (tensors.input(0).dtype == DType::kString) {
    const std::span<const StringRef> strings = strings_in(tensors.input(0));
    const auto sorted = tensors.scratch<std::string_view>(std::ssize(strings));
    std::copy(strings.begin(), strings.end(), sorted.begin());
    std::sort(sorted.begin(), sorted.end());
    for (size_t i = 0; i < keys.size(); ++i)
      keys[i] = std::lower_bound(sorted.begin(), sorted.end(), std::string_view(strings[i])) - sorted.begin();
    return keys;
  }
  with_wide_type(tensors.input(0).dtype, [&]<class T>(T) {
    const auto x = tensors.read<T>(0);
    for (size_t i = 0; i < x.size(); ++i) keys[i] = key_of(x[i]);
  });
  return keys;
}

}  // namespace fractile
