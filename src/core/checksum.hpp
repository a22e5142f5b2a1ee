#pragma once

#include <cstdint>
#include <string_view>

namespace fractile {

// XXH3, 64 bits. Stored files hold these, so it never changes.
std::uint64_t checksum(std::string_view bytes, std::uint64_t seed = 0);

}  // namespace fractile
