#include "kernels/conv/tiled.hpp"

#include <algorithm>

#include "kernels/cpu/isa.hpp"

namespace fractile::kernels {
namespace {

// An odd number of cache lines between points spreads them over the sets of a cache.
int64_t odd_lines(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

int64_t matrix_stride(const ConvProblem& problem, const TiledConv::Tiling& tiling) {
  return odd_lines(product_kernels().packed_floats(tiling.depth, problem.out_channels));
}

// Calls visit(run) for each longest run of flags that are set.
void for_each_run(std::span<const bool> flags, FunctionRef<void(Range)> visit) {
  for (auto end = flags.begin(), begin = end; (begin = std::find(end, flags.end(), true)) != flags.end();) {
    end = std::find(begin, flags.end(), false);
    visit({begin - flags.begin(), end - flags.begin()});
  }
}

}  // namespace

TiledConv::TiledConv(const ConvProblem& problem, const Tiling& tiling, Threads threads)
    : problem_(problem),
      input_(input_form(problem)),
      output_(output_form(problem)),
      tiling_(tiling),
      guard_(problem),
      vectors_(ceil_div(problem.in_channels, kernels_->lanes)),
      matrix_stride_(matrix_stride(problem, tiling)) {
  // Fewer tiles would wait for the filter, which passes by once for each block of them.
  constexpr int64_t kFewestTiles = 36;
  const int64_t lanes = kernels_->lanes;
  const int64_t depth = tiling.depth;
  const int64_t n = problem.out_channels;
  const int64_t activations = tiling.pixels * activation_operations(problem.activation);
  const int64_t filter_bytes = tiling.points * depth * n * static_cast<int64_t>(sizeof(float));
  const bool can_fetch = problem.input_layout == ImageLayout::kChannelsLast && 2 * filter_bytes <= machine().l2_bytes;
  const auto tile_bytes = [&](int64_t channels) {
    return static_cast<double>(tiling.pixels * channels * sizeof(float));
  };
  const double image_bytes = static_cast<double>(tiling.tiles) * tile_bytes(problem.in_channels + n);
  fetches_images_ = can_fetch && image_bytes > static_cast<double>(machine().l2_bytes);
  const int64_t awaited_channels = (can_fetch ? 0 : problem.in_channels) +
                                   (can_fetch && problem.output_layout == ImageLayout::kChannelsLast ? 0 : n);
  const double waiting_ns = tile_bytes(awaited_channels) * machine().ns_per_byte(image_bytes);
  split_ = split_products(
      {.m = tiling.tiles,
       .n = n,
       .k = tiling.points * tiling.depth,
       .most_rows = std::max(kFewestTiles, rows_in_cache(tiling.points * (depth + n))),
       .row_floats = static_cast<double>(tiling.pixels * problem.in_channels),
       .row_setup_ns =
           static_cast<double>(ceil_div(depth, lanes) * tiling.operations.input) * operation_ns() + waiting_ns,
       .finishing_operations = tiling.operations.output + activations,
       .b_share = !problem.is_lean ? 1
                                   : static_cast<double>(tiled_filter_rows(problem)) /
                                         static_cast<double>(std::max<int64_t>(1, tiling.points * depth))},
      threads);
  if (split_.tasks() == 0) return;
  const int64_t tiles = ceil_div(tiling.tiles, split_.row_blocks);
  const int64_t panel = kernels_->panel_columns;
  const int64_t columns = std::min(round_up(n, lanes), ceil_div(ceil_div(n, panel), split_.column_blocks) * panel);
  inputs_ = {nullptr, odd_lines(tiles * depth), depth};
  sums_ = {nullptr, odd_lines(tiles * columns), columns};
  flag_floats_ = odd_lines(ceil_div(tiles, sizeof(float)));

  if (!problem.is_lean) return;
  const int64_t derived_vectors = tiling.points * matrix_stride_ / lanes;
  filter_ns_ =
      static_cast<double>(derived_vectors * cost::kDerivedFilterOperations) * operation_ns() / split_.threads.count();
  if (split_.row_blocks > 1 || depth == 0) return;
  const int64_t panel_bytes = tiling.points * depth * panel * static_cast<int64_t>(sizeof(float));
  pieces_ = std::min(vectors_, ceil_div(panel_bytes, machine().l2_bytes / 2));
  piece_stride_ = odd_lines(ceil_div(vectors_, pieces_) * (depth / vectors_) * panel);
}

int64_t TiledConv::packed_floats(const ConvProblem& p, const Tiling& tiling) {
  return tiled_filter_floats(p) + (p.is_lean ? 0 : tiling.points * matrix_stride(p, tiling));
}

void TiledConv::pack(const float* filter, float* packed, Threads threads) const {
  pack_tiled_filter(problem_, filter, packed, threads);
  if (!problem_.is_lean) transform_whole_filter(packed, packed + tiled_filter_floats(problem_), threads);
}

TileInputs TiledConv::inputs_of(Range tiles_in_a_row) const {
  const TileOutputs first = outputs_of(tiles_in_a_row.begin);
  const int64_t top = first.y * problem_.height.stride - problem_.height.pad_begin;
  const int64_t last_left = outputs_of(tiles_in_a_row.end - 1).x - problem_.width.pad_begin;
  return {first.image,
          {top, top + tiling_.input_rows},
          {first.x - problem_.width.pad_begin, last_left + (tiling_.input_columns - 1) * problem_.width.dilation + 1},
          tiles_in_a_row.size() == 1 ? problem_.width.dilation : 1};
}

// Neighbouring tiles overlap, so it is cheaper to ask about a row of them first. That nearly always settles it.
void TiledConv::screen(Range tiles, const ConvArguments& arguments, bool* is_admitted) const {
  const auto admits = [&](Range some) { return guard_.admits(inputs_of(some), arguments.input, arguments.filter); };
  for (Range row{tiles.begin, tiles.begin}; (row.begin = row.end) < tiles.end;) {
    row.end = std::min(tiles.end, round_up(row.begin + 1, tiling_.across));
    const bool admits_all = admits(row);
    for (int64_t tile = row.begin; tile < row.end; ++tile) *is_admitted++ = admits_all || admits({tile, tile + 1});
  }
}

void TiledConv::run(const ConvArguments& arguments, void* workspace) const {
  const float* whole_filter =
      problem_.is_lean ? static_cast<float*>(workspace) : arguments.filter + tiled_filter_floats(problem_);
  if (derived_floats() != 0) transform_whole_filter(arguments.filter, static_cast<float*>(workspace), split_.threads);
  PreparedBlocks transformed(split_.threads);
  split_.threads.run(split_.tasks(), [&](int64_t index, int worker) {
    Points inputs = inputs_;
    Points sums = sums_;
    inputs.data = static_cast<float*>(workspace) + derived_floats() + worker * scratch_floats();
    sums.data = inputs.data + tiling_.points * inputs.point_stride;
    const Split::Task task = split_.task(index);
    const Range tiles = part_of(tiling_.tiles, split_.row_blocks, task.row_block);
    float* guard_scratch = sums.data + tiling_.points * sums.point_stride;
    const std::span is_admitted(reinterpret_cast<bool*>(guard_scratch + guard_.scratch_floats()), tiles.size());
    const auto among_all = [&](Range run) { return Range{tiles.begin + run.begin, tiles.begin + run.end}; };
    if (transformed.claim(worker, task.block)) {
      screen(tiles, arguments, is_admitted.data());
      for_each_run(is_admitted,
                   [&](Range run) { transform_inputs(among_all(run), arguments.input, inputs.from_tile(run.begin)); });
    }
    if (std::ranges::count(is_admitted, true) > 0) {
      float* piece = guard_scratch + guard_.scratch_floats() + flag_floats_;
      pieces_ == 0 ? multiply(task, tiles, arguments, whole_filter, inputs, sums)
                   : multiply_by_pieces(task.columns, tiles.size(), arguments.filter, inputs, sums, piece);
    }
    for_each_run(is_admitted, [&](Range run) {
      transform_outputs(among_all(run), task.columns, sums.from_tile(run.begin), arguments);
    });
    int64_t next = 0;
    const auto next_refused = [&](TileOutputs& outputs) {
      while (next < tiles.size() && is_admitted[next]) ++next;
      if (next < tiles.size()) outputs = outputs_of(tiles.begin + next);
      return next++ < tiles.size();
    };
    guard_.convolve(next_refused, task.columns, arguments, arguments.filter, guard_scratch);
  });
}

// The next block's inputs, which lie about where its outputs do, and this block's outputs.
TiledConv::Upcoming TiledConv::upcoming(Range tiles, const ConvArguments& arguments) const {
  Upcoming upcoming;
  const auto add = [&](const float* images, const ImageForm& form, Range range, int64_t halo) {
    const auto offset = [&](int64_t tile) {
      return std::min((pixels_before(tile) + halo) * form.strides.row, problem_.batch * form.image_floats);
    };
    upcoming.parts[upcoming.count++] = {images + offset(range.begin), images + offset(range.end)};
  };
  const int64_t halo = problem_.height.kernel / 2 * input_.width + problem_.width.kernel / 2 * problem_.width.dilation;
  add(arguments.input, input_, {tiles.end, tiles.end + tiles.size()}, halo);
  if (problem_.output_layout != ImageLayout::kChannelsLast) return upcoming;
  add(arguments.output, output_, tiles, 0);
  if (arguments.residual != nullptr && arguments.residual != arguments.output)
    add(arguments.residual, output_, tiles, 0);
  return upcoming;
}

void TiledConv::transform_piece(const float* filter, int64_t column, Range vectors, float* to,
                                int64_t point_stride) const {
  const int64_t width = kernels_->panel_width(problem_.out_channels, column);
  const int64_t rows = problem_.taps() * kernels_->lanes;
  for (int64_t v = vectors.begin; v < vectors.end; ++v, to += tiling_.depth / vectors_ * width)
    transform_filter(filter + column * vectors_ * rows + v * rows * width, width, to, point_stride);
}

void TiledConv::transform_whole_filter(const float* filter, float* to, Threads threads) const {
  const int64_t panel = kernels_->panel_columns;
  threads.run(ceil_div(problem_.out_channels, panel), [&](int64_t index, int) {
    transform_piece(filter, index * panel, {0, vectors_}, to + index * panel * tiling_.depth, matrix_stride_);
  });
}

// The products of one piece fetch the next, which follows it in the filter.
void TiledConv::multiply_by_pieces(Range columns, int64_t tiles, const float* filter, const Points& inputs,
                                   const Points& sums, float* piece) const {
  const int64_t rows = problem_.taps() * kernels_->lanes;
  const int64_t depth = tiling_.depth / vectors_;
  const float* filter_end = filter + kernels_->packed_floats(vectors_ * rows, problem_.out_channels);
  for (int64_t column = columns.begin; column < columns.end; column += kernels_->panel_columns) {
    const int64_t width = kernels_->panel_width(problem_.out_channels, column);
    for (int64_t index = 0; index < pieces_; ++index) {
      const Range vectors = part_of(vectors_, pieces_, index);
      transform_piece(filter, column, vectors, piece, piece_stride_);
      const float* next = filter + column * vectors_ * rows + vectors.end * rows * width;
      const int64_t share = std::min(vectors.size() * rows * width, filter_end - next) / tiling_.points;
      Product product{.m = tiles,
                      .n = width,
                      .k = vectors.size() * depth,
                      .a_stride = inputs.tile_stride,
                      .output = {.c_strides = {sums.tile_stride}, .addend_strides = {sums.tile_stride}}};
      for (int64_t point = 0; point < tiling_.points; ++point) {
        product.a = inputs.data + point * inputs.point_stride + vectors.begin * depth;
        product.b = piece + point * piece_stride_;
        product.upcoming = {next + point * share, static_cast<size_t>(share)};
        product.output.c = sums.data + point * sums.point_stride + (column - columns.begin);
        product.output.addend = index > 0 ? product.output.c : nullptr;
        kernels_->multiply(product);
      }
    }
  }
}

void TiledConv::multiply(const Split::Task& task, Range tiles, const ConvArguments& arguments, const float* transformed,
                         const Points& inputs, const Points& sums) const {
  const Upcoming images = fetches_images_ ? upcoming(tiles, arguments) : Upcoming();
  const float* next_task = task.next_column ? transformed + *task.next_column * tiling_.depth : nullptr;
  Product product{.m = tiles.size(),
                  .n = round_up(task.columns.size(), kernels_->lanes),
                  .k = tiling_.depth,
                  .a_stride = inputs.tile_stride,
                  .cold_b = !fetches_images_,
                  .output = {.c_strides = {sums.tile_stride}}};
  for (int64_t point = 0; point < tiling_.points; ++point) {
    product.a = inputs.data + point * inputs.point_stride;
    product.b = transformed + point * matrix_stride_ + task.columns.begin * tiling_.depth;
    product.next_b = point + 1 < tiling_.points ? product.b + matrix_stride_ : next_task;
    if (fetches_images_) {
      const std::span<const float> whole = images.parts[point % images.count];
      const int64_t turns = ceil_div(tiling_.points - point % images.count, images.count);
      const Range part = part_of(std::ssize(whole), turns, point / images.count);
      product.upcoming = whole.subspan(part.begin, part.size());
    }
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
