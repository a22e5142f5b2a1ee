#pragma once

#include "kernels/conv/method.hpp"

// Winograd's transforms mix all the inputs of a tile, so each output carries rounding errors the size of the tile's
// largest input, even one outside its window. The guard finds the tiles where that would show, and they are computed
// directly.
namespace fractile::kernels {

// The plain filter, as Winograd's algorithms hold it: a packed matrix whose rows are [vector of input
// channels][tap][lane]. A weight for each input channel follows, which says how much that channel can add to an output.
int64_t tiled_filter_rows(const ConvProblem& problem);
int64_t tiled_filter_floats(const ConvProblem& problem);
void pack_tiled_filter(const ConvProblem& problem, const float* filter, float* packed, Threads threads);

// Strides count floats.
struct PixelGrid {
  const float* first;
  int64_t rows, row_stride, columns, column_stride;
};

// The pixels that one tile, or several side by side, read: every `step`-th column. Some may lie in the padding.
struct TileInputs {
  int64_t image;
  Range rows;
  Range columns;
  int64_t step;
};

// The outputs of one tile, whose columns lie one dilation apart.
struct TileOutputs {
  int64_t image, y, x, rows, columns;
};

class TileGuard {
 public:
  explicit TileGuard(const ConvProblem& problem);

  // Whether the transforms suit these tiles: their pixels are finite and of like sizes, or all zero.
  bool admits(const TileInputs& tiles, const float* input, const float* packed) const;

  int64_t scratch_floats() const;
  // Computes and stores some channels of the tiles that `next` yields until it gives false.
  void convolve(FunctionRef<bool(TileOutputs&)> next, Range columns, const ConvArguments& arguments,
                const float* packed, float* scratch) const;

 private:
  void gather_window(const float* input, int64_t image, int64_t y, int64_t x, float* row) const;

  ConvProblem problem_;
  ImageForm input_;
  ImageForm output_;
  int64_t filter_floats_;
  bool has_windows_of_padding_;  // Their sums must be exactly zero.
};

}  // namespace fractile::kernels
