#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace fractile::kernels {

// memcpy for a run that may be long. The C library moves such a run with one string instruction, which takes ten times
// as long on Zen 3 if the destination lies a few bytes after the source within a page. Short pieces avoid it.
inline void copy_run(void* destination, const void* source, std::size_t bytes) {
  constexpr std::size_t kPage = 4096, kNear = 32, kPiece = 2048;
  const std::size_t ahead =
      (reinterpret_cast<std::uintptr_t>(destination) - reinterpret_cast<std::uintptr_t>(source)) % kPage;
  const std::size_t piece = ahead != 0 && ahead < kNear ? kPiece : bytes;
  for (std::size_t done = 0; done < bytes; done += piece)
    std::memcpy(static_cast<std::byte*>(destination) + done, static_cast<const std::byte*>(source) + done,
                std::min(piece, bytes - done));
}

}  // namespace fractile::kernels
