#pragma once

#include <cstddef>
#include <cstdint>

// What a model may ask for. docs/limits.md lists these.
namespace fractile::limits {

inline constexpr std::size_t kRank = 16;
inline constexpr std::size_t kNesting = 64;  // Of sub-graphs and function calls.
inline constexpr std::size_t kNodes = 2'000'000;
inline constexpr std::int64_t kTensorBytes = std::int64_t{1} << 37;
inline constexpr std::int64_t kArenaBytes = std::int64_t{1} << 38;

}  // namespace fractile::limits
