#pragma once

#include <cstddef>
#include <memory>

namespace fractile {

// One cache line, and the widest vector.
inline constexpr std::size_t kAlignment = 64;
inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

// Aligned, uninitialised heap memory. Throws Error when there is none.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

// For large, long-lived blocks (weights, arenas): zeroed pages straight from the system, huge ones where it has them.
std::shared_ptr<std::byte> allocate_pages(std::size_t bytes);

}  // namespace fractile
