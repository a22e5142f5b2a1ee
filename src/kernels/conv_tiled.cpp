#include "kernels/conv_tiled.hpp"

#include <algorithm>

#include "kernels/isa.hpp"
#include "kernels/machine.hpp"

namespace fractile::kernels {
namespace {

// An odd number of cache lines between points spreads them over the sets of a cache.
int64_t odd_lines(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

}  // namespace

TiledConv::TiledConv(const ConvProblem& problem, const Tiling& tiling, Threads threads)
    : problem_(problem), input_(input_form(problem)), output_(output_form(problem)), tiling_(tiling) {
  // Fewer tiles would wait for the filter, which passes by once for each block of them.
  constexpr int64_t kFewestTiles = 36;
  const int64_t lanes = kernels_->lanes;
  const int64_t depth = round_up(tiling.depth, lanes);
  const int64_t n = problem.out_channels;
  const int64_t activations = tiling.pixels * activation_operations(problem.activation);
  split_ = split_products(
      {.m = tiling.tiles,
       .n = n,
       .k = tiling.points * tiling.depth,
       .most_rows = std::max(kFewestTiles, rows_in_cache(tiling.points * (depth + n))),
       .row_floats = static_cast<double>(tiling.pixels * problem.in_channels),
       .row_setup_ns = static_cast<double>(ceil_div(depth, lanes) * tiling.input_operations) * Machine::kFmaNs,
       .finishing_operations = tiling.output_operations + activations},
      threads);
  if (split_.blocks() == 0) return;
  const int64_t tiles = ceil_div(tiling.tiles, split_.row_blocks);
  const int64_t panel = kernels_->panel_columns;
  const int64_t columns = std::min(round_up(n, lanes), ceil_div(ceil_div(n, panel), split_.column_blocks) * panel);
  inputs_ = {nullptr, odd_lines(tiles * depth), depth};
  sums_ = {nullptr, odd_lines(tiles * columns), columns};
}

void TiledConv::run(const ConvArguments& arguments, void* workspace) const {
  split_.threads.run(split_.blocks(), [&](int64_t task, int worker) {
    Points inputs = inputs_;
    Points sums = sums_;
    inputs.data = static_cast<float*>(workspace) + worker * scratch_floats();
    sums.data = inputs.data + tiling_.points * inputs.point_stride;
    const Range tiles = part_of(tiling_.tiles, split_.row_blocks, task % split_.row_blocks);
    const Range columns =
        part_of(problem_.out_channels, split_.column_blocks, task / split_.row_blocks, kernels_->panel_columns);
    transform_inputs(tiles, arguments.input, inputs);
    multiply(tiles.size(), columns, inputs, arguments.filter, sums);
    transform_outputs(tiles, columns, sums, arguments);
  });
}

void TiledConv::multiply(int64_t tiles, Range columns, const Points& inputs, const float* filter,
                         const Points& sums) const {
  const int64_t matrix_floats = kernels_->packed_floats(tiling_.depth, problem_.out_channels);
  Product product{.m = tiles,
                  .n = round_up(columns.size(), kernels_->lanes),
                  .k = tiling_.depth,
                  .a_stride = inputs.tile_stride,
                  .cold_b = true,
                  .output = {.c_strides = {sums.tile_stride}}};
  for (int64_t point = 0; point < tiling_.points; ++point) {
    product.a = inputs.data + point * inputs.point_stride;
    product.b = filter + point * matrix_floats + columns.begin * tiling_.depth;
    product.next_b = point + 1 < tiling_.points ? product.b + matrix_floats : nullptr;
    product.output.c = sums.data + point * sums.point_stride;
    kernels_->multiply(product);
  }
}

bool can_be_tiled(const ConvProblem& p) {
  const bool whole_vectors = p.input_layout == ImageLayout::kBlocked ||
                             (p.input_layout == ImageLayout::kChannelsLast && p.in_channels % float_lanes() == 0);
  return p.groups == 1 && !p.transposed && !p.depth && whole_vectors && p.output_layout != ImageLayout::kPlain;
}

}  // namespace fractile::kernels
