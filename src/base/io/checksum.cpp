#include "base/io/checksum.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fractile {

std::uint64_t checksum(std::string_view bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::uint64_t checksum_of_pieces(FunctionRef<std::string_view()> next_piece) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (std::string_view piece = next_piece(); !piece.empty(); piece = next_piece())
    XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

}  // namespace fractile
