#pragma once

#include "kernels/conv/winograd_guard.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {

// What Winograd's algorithms share. A block of input tiles is transformed, multiplied with the transformed filter at
// each point, and transformed back, all in one task's scratch memory. The packed filter is one packed matrix for each
// point, followed by what the guard needs for the tiles that it turns away.
class TiledConv : public Conv {
 public:
  struct Tiling {
    int64_t tiles;
    int64_t across;  // The tiles in one row of them.
    // What one tile reads. Its columns lie one dilation apart.
    int64_t input_rows;
    int64_t input_columns;
    int64_t points;
    int64_t pixels;  // The outputs of one tile.
    int64_t depth;   // The values of one tile at one point.
    cost::TransformOperations operations;
  };

  double estimate_ns() const final { return split_.estimate_ns; }
  size_t workspace_bytes() const final { return split_.threads.count() * scratch_floats() * sizeof(float); }
  void run(const ConvArguments& arguments, void* workspace) const final;

 protected:
  // The values of a block of tiles.
  struct Points {
    float* data;
    int64_t point_stride;
    int64_t tile_stride;

    Points from_tile(int64_t tile) const { return {data + tile * tile_stride, point_stride, tile_stride}; }
  };

  TiledConv(const ConvProblem& problem, const Tiling& tiling, Threads threads);

  // About how many output pixels of the batch are first touched by the tiles before this one.
  virtual int64_t pixels_before(int64_t tile) const = 0;
  virtual TileOutputs outputs_of(int64_t tile) const = 0;
  virtual void transform_inputs(Range tiles, const float* input, Points to) const = 0;
  virtual void transform_outputs(Range tiles, Range columns, Points sums, const ConvArguments& arguments) const = 0;

  ConvProblem problem_;
  ImageForm input_;
  ImageForm output_;

 private:
  int64_t scratch_floats() const {
    return tiling_.points * (inputs_.point_stride + sums_.point_stride) + guard_.scratch_floats() + flag_floats_;
  }
  TileInputs inputs_of(Range tiles_in_a_row) const;
  // Notes for each tile whether the guard admits it.
  void screen(Range tiles, const ConvArguments& arguments, bool* is_admitted) const;
  // Parts of images to fetch while multiplying: the transforms do too little to hide the wait for them.
  struct Upcoming {
    std::array<std::span<const float>, 3> parts;
    int64_t count = 0;
  };
  Upcoming upcoming(Range tiles, const ConvArguments& arguments) const;
  void multiply(const Split::Task& task, Range tiles, const ConvArguments& arguments, const Points& inputs,
                const Points& sums) const;

  const ProductKernels* kernels_ = &product_kernels();
  Tiling tiling_;
  TileGuard guard_;
  int64_t guard_offset_;     // In the packed filter.
  int64_t flag_floats_ = 0;  // Room for a flag for each tile of a block.
  bool fetches_images_;      // And not the filter, which then stays in cache.
  Split split_;
  Points inputs_{};
  Points sums_{};
};

// Whether tiles can read and write the problem's images in whole vectors.
bool can_be_tiled(const ConvProblem& problem);

}  // namespace fractile::kernels
