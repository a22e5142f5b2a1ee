#pragma once

#include "kernels/integer/bounded_sums.hpp"
#include "kernels/integer/problem.hpp"

namespace fractile::kernels {

inline constexpr Encoding kIntegerWeights{Encoding::Scheme::kLinear, DType::kInt8};

// Whether the kernels take it, whatever its batch and image size: not transposed, and no absurd window.
bool integer_layer_takes(const ConvProblem& problem);

// How the weights of an integer layer are packed. Batch, image size, pads and layouts have no say in it.
struct IntegerFilter {
  enum class Method {
    kDepthwise,  // The weights are [block of channels][tap][channel].
    kGrid,       // Each pixel of the input is a record, which all the windows over it read.
    kRows,       // The window of each output pixel is a record.
  };
  static constexpr int64_t kDepthwiseChannels = 16;

  explicit IntegerFilter(const IntegerProblem& problem);

  size_t bytes() const;
  // The weights are [output][channel][tap], or else a matrix of [channel][output]. `packed` is aligned.
  void pack(const void* codes, bool by_output, void* packed) const;

  // Each group has the sums of its columns, the limits of bounded sums, and its panels.
  int64_t limits_offset() const;
  int64_t panels_offset() const;
  int64_t group_bytes() const;

  ConvProblem conv;
  bool is_signed;
  Method method;
  int64_t merged;  // Narrow groups share a panel, in which zeros keep them apart.
  int64_t groups;  // After that.
  int64_t record_channels;
  // If not null, the panels are those of bounded sums, which are as large as the form's.
  const BoundedRoutines* bounded;
  PanelForm form;  // Of one group.
};

}  // namespace fractile::kernels
