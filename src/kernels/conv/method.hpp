#pragma once

#include <string_view>

#include "kernels/conv/conv.hpp"
#include "kernels/gemm/product.hpp"
#include "kernels/gemm/split.hpp"

// What the algorithms of conv.hpp provide, and what they share.
namespace fractile::kernels {

struct ConvMethod {
  std::string_view name;
  bool (*applies)(const ConvProblem& problem);
  int64_t (*packed_floats)(const ConvProblem& problem);
  void (*pack)(const ConvProblem& problem, const float* filter, float* packed, Threads threads);
  std::unique_ptr<const Conv> (*make)(const ConvProblem& problem, Threads threads);
};

template <class Algorithm>
std::unique_ptr<const Conv> make_as(const ConvProblem& problem, Threads threads) {
  return std::make_unique<Algorithm>(problem, threads);
}

// Each gives its method for the active instruction set.
ConvMethod direct_conv();
ConvMethod depthwise_conv();
ConvMethod winograd2_conv();
ConvMethod winograd4_conv();
ConvMethod winograd_line_conv();
ConvMethod dots_conv();
ConvMethod paired_conv();

// The addressing of a batch of images, each a matrix of pixels by channels.
struct ImageForm {
  ImageForm(ImageLayout layout, int64_t channels, int64_t height, int64_t width, int64_t depth = 1);

  int64_t slice_floats() const { return height * width * strides.row; }

  int64_t height;
  int64_t width;
  BlockStrides strides;
  int64_t image_floats;
};

ImageForm input_form(const ConvProblem& problem);
ImageForm output_form(const ConvProblem& problem);

// The problem's epilogue, for the pixels from `offset` floats into the output on.
Output output_at(const ConvProblem& problem, const ConvArguments& arguments, const BlockStrides& strides,
                 int64_t offset);

// A piece of a filter on its way to being packed: one panel of output channels by some rows of one group.
struct FilterPiece {
  static constexpr int64_t kMostRows = 16 * 9;  // Whole squares for the vector transposition, and whole 3x3 filters.

  int64_t group;
  Range columns;        // Within the group, as are the rows.
  Range rows;           // Row channel * taps + tap. Whole channels, if one fits.
  int64_t width;        // The columns, padded with zeros to whole vectors.
  const float* values;  // [row][width]
};

void for_each_filter_piece(const ConvProblem& problem, const float* filter, Threads threads,
                           FunctionRef<void(const FilterPiece&)> visit);

}  // namespace fractile::kernels
