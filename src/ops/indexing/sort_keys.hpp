#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

namespace fractile {

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

// An integer that sorts as the element does. NaN is the largest, and both zeros are one.
template <class T>
SortKey<T> key_of(T value) {
  using Key = SortKey<T>;
  constexpr Key kSignBit = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const Key flip = value < 0 ? ~Key{0} : 0;
    return std::isnan(value) ? ~Key{0} : (std::bit_cast<Key>(std::abs(value)) | kSignBit) ^ flip;
  } else {
    return static_cast<Key>(value) ^ (std::is_signed_v<T> ? kSignBit : 0);
  }
}

// A rank is a key above an index, in one integer, so that equal keys sort by their indices.
__extension__ using WideRank = unsigned __int128;
template <class Key>
using Rank = std::conditional_t<sizeof(Key) == 4, std::uint64_t, WideRank>;

template <class Key>
Rank<Key> rank_of(Key key, std::int64_t index) {
  return static_cast<Rank<Key>>(key) << (8 * sizeof(Key)) | static_cast<Key>(index);
}

template <class R>
std::int64_t index_of(R rank) {
  return static_cast<std::int64_t>(rank & (~R{0} >> (4 * sizeof(R))));
}

// A radix sort, which passes over the bytes in which no two ranks differ. `spare` is as long as `ranks`.
template <class R>
void sort_ranks(std::span<R> ranks, R* spare) {
  constexpr size_t kLeastCounted = 12 * sizeof(R);
  if (ranks.size() < kLeastCounted) return std::sort(ranks.begin(), ranks.end());
  R differing = 0;
  bool has_ordered_indices = true;
  for (size_t i = 1; i < ranks.size(); ++i) {
    differing |= ranks[i] ^ ranks[0];
    has_ordered_indices &= index_of(ranks[i - 1]) < index_of(ranks[i]);
  }
  R* from = ranks.data();
  for (size_t byte = has_ordered_indices ? sizeof(R) / 2 : 0; byte < sizeof(R); ++byte) {
    static_assert(std::endian::native == std::endian::little);
    const auto digit = [byte](const R& rank) { return reinterpret_cast<const std::uint8_t*>(&rank)[byte]; };
    if (digit(differing) == 0) continue;
    std::array<size_t, 256> places{};
    for (size_t i = 0; i < ranks.size(); ++i) ++places[digit(from[i])];
    for (size_t total = 0; size_t & place : places) total += std::exchange(place, total);
    for (size_t i = 0; i < ranks.size(); ++i) spare[places[digit(from[i])]++] = from[i];
    std::swap(from, spare);
  }
  if (from != ranks.data()) std::copy_n(from, ranks.size(), ranks.data());
}

}  // namespace fractile
