#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/conv/depthwise_band.hpp"
#include "kernels/conv/window.hpp"

namespace fractile::kernels {

// The block of a mobile network: a depthwise convolution, with a dense one before it, a pointwise one after it, or
// both. The first one's input and the last one's output are in the problems' layouts.
struct ChainProblem {
  std::optional<ConvProblem> expand;
  ConvProblem depthwise;
  std::optional<ConvProblem> project;
  bool has_means = false;  // Of each plane of the depthwise convolution's result.
};

// Filters are packed for the direct and the depthwise algorithms. A bias may be null, and so may the residual, which is
// added to the projection and may be the output itself. A layer with a residual honours denormals.
struct ChainArguments {
  struct Layer {
    const float* filter = nullptr;
    const float* bias = nullptr;
  };
  const float* input = nullptr;
  Layer expand, depthwise, project;
  const float* residual = nullptr;
  float* output = nullptr;
  float* means = nullptr;
};

// Takes a few rows at a time through all the layers, so that the wide tensors between them never leave the cache.
class ConvChain {
 public:
  static bool applies(const ChainProblem& problem);
  ConvChain(const ChainProblem& problem, Threads threads);

  double estimate_ns() const;  // On one thread.
  size_t workspace_bytes() const { return (threads_.count() * scratch_floats() + totals_floats()) * sizeof(float); }
  // `workspace` is aligned to kAlignment.
  void run(const ChainArguments& arguments, void* workspace) const;

 private:
  // Where a worker keeps what.
  struct Scratch {
    float* zeros;
    float* window;    // Rows of the input, if the expansion cannot read them where they lie.
    float* expanded;  // A ring of rows, in the blocked layout.
    float* filtered;  // A band of the depthwise convolution's result, with its channels last.
  };

  int64_t scratch_floats() const { return zero_floats_ + window_floats_ + expanded_floats_ + filtered_floats_; }
  int64_t tasks() const { return problem_.depthwise.batch * parts_; }
  int64_t totals_floats() const { return problem_.has_means ? tasks() * channels_ : 0; }
  void plan_expansion(const ConvProblem& expand);
  void run_rows(const ChainArguments& arguments, int64_t image, Range rows, const Scratch& scratch,
                float* totals) const;
  void copy_input(const float* image, Range rows, float* window) const;
  void expand(const ChainArguments::Layer& layer, const float* source, Range rows, Range channels, float* ring) const;
  void project(const ChainArguments& arguments, int64_t offset, int64_t rows, const float* filtered) const;

  ChainProblem problem_;
  int64_t channels_;
  ImageForm input_;
  ImageForm output_;
  const ProductKernels* kernels_ = &product_kernels();
  CopyWindow copy_window_ = window_copier();
  ConvolveBand convolve_band_;
  Threads threads_;
  int64_t parts_;           // Of each image's rows.
  int64_t band_rows_;       // Of the output.
  int64_t held_rows_ = 0;   // In the ring.
  int64_t chunk_channels_;  // These are expanded and then filtered, while they are in the first-level cache.
  BlockStrides depthwise_input_;
  Range window_columns_;
  int64_t source_pitch_ = 0;  // From one row of the expansion's source to the next.
  std::vector<Segment> segments_;
  int64_t zero_floats_ = 0, window_floats_ = 0, expanded_floats_ = 0, filtered_floats_ = 0;
};

// A pointwise convolution of images whose channels are each multiplied by a gate. It scales the filter instead.
class GatedConv {
 public:
  // Whether that is much less work than scaling the images.
  static bool gains(const ConvProblem& problem);
  // The images have one row of gates each, or share one.
  GatedConv(const ConvProblem& problem, bool is_shared, Threads threads);

  double estimate_ns() const;
  size_t workspace_bytes() const { return filter_floats_ * sizeof(float) + conv_->workspace_bytes(); }
  // The filter is packed for the direct algorithm.
  void run(const ConvArguments& arguments, const float* gates, void* workspace) const;

 private:
  ConvProblem problem_;  // For the images that have one row of gates.
  int64_t images_;
  const ProductKernels* kernels_ = &product_kernels();
  std::shared_ptr<const Conv> conv_;
  int64_t input_floats_, output_floats_, filter_floats_;
};

}  // namespace fractile::kernels
