#pragma once

#include "kernels/conv/winograd_guard.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {

// What Winograd's algorithms share. A block of input tiles is transformed, multiplied with the transformed filter at
// each point, and transformed back, all in one task's scratch memory. The packed filter is the plain one, which the
// guard needs for the tiles that it turns away, and then a packed matrix for each point. A lean problem leaves those
// out. Its run derives all of them first or, if there is only one block of tiles, derives them piece by piece in the
// cache.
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
    int64_t depth;   // The values of one tile at one point: as many for each vector of input channels, in turn.
    cost::TransformOperations operations;
  };

  double estimate_ns() const final { return split_.estimate_ns + filter_ns_; }
  size_t workspace_bytes() const final {
    return (derived_floats() + split_.threads.count() * scratch_floats()) * sizeof(float);
  }
  void run(const ConvArguments& arguments, void* workspace) const final;

  template <class Algorithm>
  static ConvMethod method(std::string_view name, bool (*applies)(const ConvProblem&)) {
    return {name, applies, [](const ConvProblem& p) { return packed_floats(p, Algorithm::tiling(p)); },
            [](const ConvProblem& p, const float* filter, float* packed, Threads threads) {
              Algorithm(p, Threads()).pack(filter, packed, threads);
            },
            make_as<Algorithm>};
  }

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
  // From the rows of one vector of input channels in a panel of this width, to those of a panel for each point.
  virtual void transform_filter(const float* from, int64_t width, float* to, int64_t point_stride) const = 0;
  virtual void transform_inputs(Range tiles, const float* input, Points to) const = 0;
  virtual void transform_outputs(Range tiles, Range columns, Points sums, const ConvArguments& arguments) const = 0;

  ConvProblem problem_;
  ImageForm input_;
  ImageForm output_;

 private:
  static int64_t packed_floats(const ConvProblem& problem, const Tiling& tiling);
  void pack(const float* filter, float* packed, Threads threads) const;
  int64_t derived_floats() const { return problem_.is_lean && pieces_ == 0 ? tiling_.points * matrix_stride_ : 0; }
  int64_t scratch_floats() const {
    return tiling_.points * (inputs_.point_stride + sums_.point_stride) + guard_.scratch_floats() + flag_floats_ +
           tiling_.points * piece_stride_;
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
  // Some vectors of input channels in the panel that starts at `column`.
  void transform_piece(const float* filter, int64_t column, Range vectors, float* to, int64_t point_stride) const;
  void transform_whole_filter(const float* filter, float* to, Threads threads) const;
  void multiply(const Split::Task& task, Range tiles, const ConvArguments& arguments, const float* transformed,
                const Points& inputs, const Points& sums) const;
  void multiply_by_pieces(Range columns, int64_t tiles, const float* filter, const Points& inputs, const Points& sums,
                          float* piece) const;

  const ProductKernels* kernels_ = &product_kernels();
  Tiling tiling_;
  TileGuard guard_;
  int64_t vectors_;        // Of input channels.
  int64_t matrix_stride_;  // From one point of the whole transformed filter to the next.
  int64_t pieces_ = 0;     // In each panel, if the filter is derived piece by piece.
  int64_t piece_stride_ = 0;
  double filter_ns_ = 0;
  int64_t flag_floats_ = 0;  // Room for a flag for each tile of a block.
  bool fetches_images_;      // And not the filter, which then stays in cache.
  Split split_;
  Points inputs_{};
  Points sums_{};
};

// Whether tiles can read and write the problem's images in whole vectors.
bool can_be_tiled(const ConvProblem& problem);

}  // namespace fractile::kernels
