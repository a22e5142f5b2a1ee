#include "kernels/typed/map.hpp"

#include <algorithm>
#include <array>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/vector/elementwise.hpp"

namespace fractile::kernels {
namespace {

constexpr size_t kMostInputs = 3;
constexpr int64_t kTileBytes = 8192;

int64_t widest_bytes(const TypedMapProblem& problem) {
  size_t bytes = 1;
  for (DType dtype : problem.dtypes) bytes = std::max(bytes, size_of(dtype));
  return static_cast<int64_t>(bytes);
}

Tile copied_tile(const Tiling::Tile& tile, TileStrides from, TileStrides to) {
  const Tile::Axis rows{tile.rows, from.row, to.row};
  if (from.column == 1 && to.column == 1) return {tile.columns, rows};
  return {1, {tile.columns, from.column, to.column}, rows};
}

}  // namespace

TypedMap::TypedMap(const TypedMapProblem& problem, Threads threads)
    : loops_(problem.loops),
      tiling_(problem.shape, problem.input_strides, dense_strides(problem.shape), kTileBytes / widest_bytes(problem)),
      threads_(threads.for_work(estimate_ns(problem))) {
  for (DType dtype : problem.dtypes) copies_.emplace_back(size_of(dtype));
}

double TypedMap::estimate_ns(const TypedMapProblem& problem) {
  const auto size = static_cast<double>(problem.shape.product());
  auto bytes = size * static_cast<double>(size_of(problem.dtypes.back()));
  for (size_t i = 0; i < problem.input_strides.size(); ++i) {
    auto distinct = static_cast<double>(size_of(problem.dtypes[i]));
    for (size_t axis = 0; axis < problem.shape.size(); ++axis) {
      if (problem.input_strides[i][axis] != 0) distinct *= static_cast<double>(problem.shape[axis]);
    }
    bytes += distinct;
  }
  const double vectors = size * static_cast<double>(widest_bytes(problem)) / sizeof(float) / float_lanes();
  return streaming_ns(bytes / sizeof(float),
                      vectors * (problem.loops.is_costly ? ElementFunction::kSeriesNs : ElementFunction::kSimpleNs));
}

void TypedMap::run(const void* const* inputs, void* output) const {
  threads_.run_ranges(tiling_.count(), 1, [&](int64_t begin, int64_t end, int) {
    run_tiles(begin, end, inputs, static_cast<std::byte*>(output));
  });
}

void TypedMap::run_tiles(int64_t begin, int64_t end, const void* const* inputs, std::byte* output) const {
  alignas(kAlignment) std::byte buffers[kMostInputs + 1][kTileBytes];
  std::array<BufferedTile, kMostInputs> buffered{};
  const size_t last = tiling_.output();
  tiling_.for_each(begin, end, [&](const Tiling::Tile& tile) {
    const TileStrides dense{tile.columns, 1};
    std::array<const void*, kMostInputs> operands{};
    for (size_t i = 0; i < last; ++i) {
      const std::byte* source =
          static_cast<const std::byte*>(inputs[i]) + tiling_.offset(tile, i) * copies_[i].source_bytes();
      operands[i] = tiling_.is_dense(tile, i) ? source : buffers[i];
      if (operands[i] != source && buffered[i].needs_refill(source, tile.size()))
        copies_[i].run(copied_tile(tile, tiling_.strides(i), dense), source, buffers[i]);
    }
    std::byte* result = output + tiling_.offset(tile, last) * copies_[last].source_bytes();
    if (tiling_.is_dense(tile, last)) return loops_.map(operands.data(), result, tile.size());
    loops_.map(operands.data(), buffers[last], tile.size());
    copies_[last].run(copied_tile(tile, dense, tiling_.strides(last)), buffers[last], result);
  });
}

}  // namespace fractile::kernels
