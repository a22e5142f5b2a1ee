#pragma once

#include "ir/op.hpp"

namespace fractile {

// A sliding window at concrete shapes, with one entry per spatial axis in each field.
// Tap k of the window at output position o lies at input position o * stride - pad_begin + k * dilation.
struct WindowGeometry {
  Shape input;
  Shape output;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads_begin;
  Shape pads_end;  // With ceil_mode, the last window may reach past these.

  size_t rank() const { return input.size(); }
  int64_t start(size_t axis, int64_t position) const { return position * strides[axis] - pads_begin[axis]; }
};

// Where each tap of `count` consecutive output positions lies in an input plane, as offsets[tap * count + i].
inline constexpr int64_t kInPadding = -1;
void locate_taps(const WindowGeometry& geometry, int64_t first_position, int64_t count, std::span<int64_t> offsets);

// An attribute with one value per axis must be empty, or have `length` values from `least` up.
void require_window_list(std::string_view name, const std::vector<int64_t>& values, size_t length, int64_t least);

// The attributes that convolution and pooling share. An empty list stands for its default on every axis.
struct Window {
  enum class AutoPad { kNotSet, kSameUpper, kSameLower, kValid };
  AutoPad auto_pad = AutoPad::kNotSet;
  std::vector<int64_t> kernel_shape;  // A convolution may leave it to its weights.
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;  // All beginnings, then all ends.
  bool ceil_mode = false;     // Pooling alone has it.

  void attributes(AttributeVisitor& visit);  // All but ceil_mode.

  bool is_same() const { return auto_pad == AutoPad::kSameUpper || auto_pad == AutoPad::kSameLower; }
  int64_t stride(size_t axis) const { return strides.empty() ? 1 : strides[axis]; }
  int64_t dilation(size_t axis) const { return dilations.empty() ? 1 : dilations[axis]; }
  // The explicit pads: zero under any auto_pad.
  int64_t pad_begin(size_t axis) const { return has_explicit_pads() ? pads[axis] : 0; }
  int64_t pad_end(size_t axis) const { return has_explicit_pads() ? pads[pads.size() / 2 + axis] : 0; }
  bool has_explicit_pads() const { return auto_pad == AutoPad::kNotSet && !pads.empty(); }
  // How much of an automatic padding goes at the beginning.
  int64_t leading_share(int64_t total) const { return auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2; }
  // The extent of the dilated kernel.
  Dim reach(size_t axis, const Dim& kernel) const { return (kernel - 1) * dilation(axis) + 1; }

  // In these, `input` and `kernel` are spatial extents alone.
  // Throws unless the attributes are in range and fit the kernel.
  void check(const Dims& kernel) const;
  // Checks, and gives the output's spatial extents.
  Dims output_extents(const Dims& input, const Dims& kernel) const;
  // For shapes that output_extents() has accepted. It does not allocate.
  WindowGeometry resolve(const Shape& input, const Shape& kernel) const;
};

}  // namespace fractile
