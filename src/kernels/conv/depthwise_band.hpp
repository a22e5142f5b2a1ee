#pragma once

#include "kernels/conv/method.hpp"

namespace fractile::kernels {

// Whole rows of the output of a depthwise convolution, in whole vectors of channels. Addresses are those of channel 0.
struct DepthwiseBand {
  const ConvProblem& problem;  // Its batch and its layouts do not count.
  Range rows;
  Range channels;

  // The input may be a ring of `held_rows` rows, in which row y is number y % held_rows.
  const float* input;
  BlockStrides input_strides;
  int64_t held_rows;
  const float* zeros;  // A row of padding, with the input's stride between its pixels.

  const float* filter;  // As the depthwise algorithm packs it.
  const float* bias;    // Or null.
  float* output;        // The band's first pixel.
  BlockStrides output_strides;
  float* totals = nullptr;  // If it is not null, each channel's outputs are added to it.
};

using ConvolveBand = void (*)(const DepthwiseBand& band);

// Null unless the filter is one of the common squares, with one channel in each group.
ConvolveBand band_convolver(const ConvProblem& problem);

// The time of the arithmetic for all the problem's rows and channels.
double depthwise_bands_ns(const ConvProblem& problem);

}  // namespace fractile::kernels
