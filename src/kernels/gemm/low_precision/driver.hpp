#pragma once

#include <vector>

#include "kernels/conv/conv.hpp"
#include "kernels/gemm/low_precision/micro_kernel.hpp"
#include "kernels/gemm/split.hpp"

// The one driver of products whose weights have an encoding. A matrix product is a pointwise convolution of one
// channels-last image. A first pass turns each pixel, padding included, into a record; a second multiplies.
namespace fractile::kernels {

inline constexpr int64_t kScaleGrain = 16;  // The channels of kRotated are padded to a multiple of this.

// Whether the kernels take it, whatever its batch and image size: one group, not transposed, no absurd window.
bool driver_takes(const ConvProblem& problem);

// The m by k by n matrix product.
ConvProblem as_pointwise(int64_t m, int64_t n, int64_t k, const Activation& activation = {});

// The sizes of records and packed weights, which depend on the filter's shape and the instruction set alone.
struct PanelForm {
  PanelForm(const Encoding& weights, const ConvProblem& problem);

  bool is(Encoding::Scheme scheme) const { return encoding.scheme == scheme; }
  int64_t term_bytes() const { return encoding.meets_int8 ? 8 : 4; }
  int64_t panels() const { return ceil_div(columns, tiles->panel_columns); }
  int64_t panel_width(int64_t panel) const;
  const Tiles::Functions& tile_functions(const Tiles::Widths& widths, int64_t panel) const {
    return panel_width(panel) == tiles->panel_columns ? widths.wide : widths.half;
  }
  int64_t panel_offset_bytes(int64_t panel) const { return panel * tiles->panel_columns * column_bytes; }
  int64_t padded_columns() const { return (panels() - 1) * tiles->panel_columns + panel_width(panels() - 1); }
  int64_t panels_bytes() const { return checked_mul(padded_columns(), column_bytes); }

  Encoding encoding;  // Of the weights.
  const MicroKernel* kernel;
  const Tiles* tiles;
  int64_t columns;
  int64_t channels;
  int64_t taps;
  int64_t block = 0;  // The channels that share a header, or 0 if there are none.
  int64_t depth;      // The channels, padded with zeros.
  // A record holds the channels, and then the terms of each block or, for kLinear, one int32.
  int64_t words_bytes;
  int64_t record_bytes;
  int64_t header_bytes = 0;  // Per column and block.
  int64_t column_bytes;
};

// Pixels of one row of an image, and the consecutive records that they become.
struct PixelRun {
  int64_t image;
  int64_t y;
  int64_t x;
  int64_t step;
  int64_t count;
  std::byte* records;
};

// Some output pixels of one image by some channels.
struct TileSite {
  int64_t image;
  Range pixels;
  Range columns;
  int64_t width;  // Of a row of its sums.
};

class LowPrecisionDriver {
 public:
  LowPrecisionDriver(const Encoding& weights, const ConvProblem& problem, Threads threads);

  const PanelForm& form() const { return form_; }
  // Rows and images that a pointwise convolution need not tell apart are merged. Runs and sites refer to this problem.
  const ConvProblem& problem() const { return problem_; }
  double estimate_ns() const { return estimate_ns_; }
  // The records come first. A multiple of kAlignment.
  size_t workspace_bytes() const { return records_bytes_ + multiply_threads_.count() * expanded_bytes_; }
  bool has_padding() const { return y_.inside.size() < y_.size || x_.inside.size() < x_.size; }
  int64_t longest_run() const { return longest_run_; }
  int fill_workers() const { return fill_threads_.count(); }
  // From the record of an output pixel's first tap to that of each.
  std::span<const int64_t> tap_offsets_bytes() const { return tap_offsets_bytes_; }

  // `padding` is the record of a pixel outside the image, or null for zeros.
  void fill(std::byte* records, const std::byte* padding, FunctionRef<void(const PixelRun&, int worker)> narrow) const;

  // It may call approach() before it multiplies a tile, and calls finish() after.
  using Approach = FunctionRef<void(const TileSite&)>;
  using Finish = FunctionRef<void(const TileSite&, const MicroTile&)>;
  void multiply(std::byte* workspace, const std::byte* panels, Approach approach, Finish finish) const;

 private:
  // Record i along an axis holds input i * input_step - pad_begin; output o reads from record o * output_step on.
  struct GridAxis {
    explicit GridAxis(const ConvAxis& axis);
    int64_t input_step;
    int64_t output_step;
    int64_t size;
    Range inside;
  };

  int64_t pixels() const { return problem_.height.output * problem_.width.output; }
  void list_segments();
  void share_work(Threads threads);
  bool streams() const;
  void multiply_streams(const std::byte* records, const std::byte* panels, Range range, Finish finish) const;
  void multiply_panel(const Tiles::Widths& widths, TileSite site, MicroTile& tile, const std::byte* image,
                      Approach approach, Finish finish) const;

  PanelForm form_;
  ConvProblem problem_;
  GridAxis y_;
  GridAxis x_;
  size_t records_bytes_;
  size_t expanded_bytes_ = 0;  // Of one panel, if they are expanded.
  std::vector<int64_t> tap_offsets_bytes_;
  std::vector<WordSegment> segments_;
  int64_t longest_run_ = 0;
  int64_t row_blocks_ = 0;
  Threads fill_threads_;
  Threads multiply_threads_;
  double estimate_ns_ = 0;
};

}  // namespace fractile::kernels
