#pragma once

#include <cstddef>

#include "base/shape.hpp"

namespace fractile::kernels {

// Copies the cells of `table` that `indices` name, one after another. The indices must be in range and not negative,
// and the cells need not be aligned.
void gather_cells(const std::byte* table, const int64_t* indices, int64_t count, int64_t cell_bytes, std::byte* to);
// The reverse: each of the cells at `from` goes where its index says. Of two for one place, the later stays.
void scatter_cells(const std::byte* from, const int64_t* indices, int64_t count, int64_t cell_bytes, std::byte* table);

}  // namespace fractile::kernels
