#include "kernels/copy/gather.hpp"

#include <cstring>

namespace fractile::kernels {
namespace {

// A size that is known here makes each copy a move or two. A kBytes of 0 stands for `cell_bytes`.
template <bool kGathers, int64_t kBytes>
void move_cells(const std::byte* from, const int64_t* indices, int64_t count, int64_t cell_bytes, std::byte* to) {
  const int64_t bytes = kBytes != 0 ? kBytes : cell_bytes;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + (kGathers ? i : indices[i]) * bytes, from + (kGathers ? indices[i] : i) * bytes, bytes);
}

template <bool kGathers, int64_t... kSizes>
auto mover_for(int64_t cell_bytes) {
  auto* found = &move_cells<kGathers, 0>;
  ((found = cell_bytes == kSizes ? move_cells<kGathers, kSizes> : found), ...);
  return found;
}

}  // namespace

void gather_cells(const std::byte* table, const int64_t* indices, int64_t count, int64_t cell_bytes, std::byte* to) {
  mover_for<true, 1, 2, 3, 4, 8, 12, 16, 32, 64>(cell_bytes)(table, indices, count, cell_bytes, to);
}

void scatter_cells(const std::byte* from, const int64_t* indices, int64_t count, int64_t cell_bytes, std::byte* table) {
  mover_for<false, 1, 2, 4, 8>(cell_bytes)(from, indices, count, cell_bytes, table);
}

}  // namespace fractile::kernels
