#pragma once

#include <cstdint>
#include <string_view>

#include "base/function_ref.hpp"

namespace fractile {

// XXH3, 64 bits. Stored files hold these, so it never changes.
std::uint64_t checksum(std::string_view bytes, std::uint64_t seed = 0);
// The same of bytes that come in pieces. An empty piece ends them.
std::uint64_t checksum_of_pieces(FunctionRef<std::string_view()> next_piece);

}  // namespace fractile
