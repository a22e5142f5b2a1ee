#pragma once

#include <cstddef>
#include <memory>

namespace fractile {

// Zeroed pages, of which only those that are written take memory. They are never huge ones, since one write makes a
// whole page resident. Throws Error when there is no room for them.
std::shared_ptr<std::byte> reserve_pages(std::size_t bytes);

}  // namespace fractile
