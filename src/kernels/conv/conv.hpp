#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/platform/threads.hpp"
#include "base/shape.hpp"
#include "kernels/activation.hpp"

namespace fractile::kernels {

enum class ImageLayout {
  kPlain,         // [N, C, H, W]
  kChannelsLast,  // [N, H, W, C]
  kBlocked,       // [N, C / c0, H, W, c0] with c0 = float_lanes(), and zeros past the last channel.
};

// The padding at the end follows from `output`. The default is the height of a 1-D convolution.
struct ConvAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
};

// output = activation(convolution + bias + residual), as ONNX's Conv or ConvTranspose, on dense images.
struct ConvProblem {
  int64_t batch = 1;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t groups = 1;
  ConvAxis height;
  ConvAxis width;
  bool transposed = false;
  ImageLayout input_layout = ImageLayout::kBlocked;
  ImageLayout output_layout = ImageLayout::kBlocked;  // The residual's too.
  Activation activation;
  std::optional<ConvAxis> depth;  // Of a 3-D convolution, which cannot be transposed.
  bool is_lean = false;           // Winograd's form of the filter is not packed, but derived in each run.

  int64_t group_inputs() const { return in_channels / groups; }
  int64_t group_outputs() const { return out_channels / groups; }
  int64_t taps() const { return (depth ? depth->kernel : 1) * height.kernel * width.kernel; }
};

// Bias and residual may be null. The output may be the residual itself, but not the input.
struct ConvArguments {
  const float* input = nullptr;
  const float* filter = nullptr;  // From pack_filter(), for the same algorithm.
  const float* bias = nullptr;
  const float* residual = nullptr;
  float* output = nullptr;
};

enum class ConvAlgorithm {
  kDirect,        // Any convolution, in any layouts.
  kDepthwise,     // One channel per group, or a few that stay within one vector.
  kWinograd2,     // F(2x2, 3x3): 2.25 times fewer multiplications, for a filter 2.8 times the size.
  kWinograd4,     // F(4x4, 3x3): 4 times fewer, for 5 times the size.
  kWinogradLine,  // For filters one row high: 2 to 2.5 times fewer, for 2.6 to 3.7 times the size.
  kDots,          // Direct, with vectors along the input channels: for very few outputs per group.
  kPaired,        // Direct, by gemm/paired.hpp: a quarter fewer multiplications. Packing its filter allocates.
};

std::string to_string(ConvAlgorithm algorithm);
inline bool is_winograd(ConvAlgorithm algorithm) {
  return algorithm == ConvAlgorithm::kWinograd2 || algorithm == ConvAlgorithm::kWinograd4 ||
         algorithm == ConvAlgorithm::kWinogradLine;
}

// Those that solve the problem in its layouts, whatever its batch and image size. None for absurd strides or pads.
std::vector<ConvAlgorithm> conv_algorithms(const ConvProblem& problem);

// `filter` is in ONNX's order, with any alignment. Batch, image size, pads and layouts do not affect the result.
size_t packed_filter_bytes(ConvAlgorithm algorithm, const ConvProblem& problem);
void pack_filter(ConvAlgorithm algorithm, const ConvProblem& problem, const float* filter, float* packed,
                 Threads threads);

class Conv {
 public:
  virtual ~Conv() = default;

  virtual double estimate_ns() const = 0;
  virtual size_t workspace_bytes() const = 0;
  // `workspace` is aligned to kAlignment.
  virtual void run(const ConvArguments& arguments, void* workspace) const = 0;
};

std::unique_ptr<const Conv> make_conv(ConvAlgorithm algorithm, const ConvProblem& problem, Threads threads);

}  // namespace fractile::kernels
