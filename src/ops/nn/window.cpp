#include "ops/nn/window.hpp"

#include <algorithm>

#include "ops/rules.hpp"

namespace fractile {
namespace {

Dim output_extent(const Window& window, size_t axis, const Dim& input, const Dim& kernel) {
  const int64_t stride = window.stride(axis);
  if (window.is_same()) return ceil_div(input, stride);
  Dim slack = window.pad_end(axis) + stride - window.reach(axis, kernel);
  // Rounding up adds one window, unless that would start past the input.
  if (window.ceil_mode && window.auto_pad == Window::AutoPad::kNotSet) slack = min(slack, 0) + (stride - 1);
  return floor_div(input + window.pad_begin(axis) + slack, stride);
}

}  // namespace

void require_window_list(std::string_view name, const std::vector<int64_t>& values, size_t length, int64_t least) {
  // No product of one of these and an extent of a real tensor overflows.
  constexpr int64_t kMost = int64_t{1} << 24;
  if (!values.empty() && values.size() != length) {
    throw invalid_model("attribute \"{}\" must have {} values, but has {}", name, length, values.size());
  }
  for (int64_t value : values) {
    if (value < least) throw invalid_model("attribute \"{}\" must be at least {}, but holds {}", name, least, value);
    if (value > kMost) throw unsupported("attribute \"{}\" holds {}, and the limit is {}", name, value, kMost);
  }
}

void locate_taps(const WindowGeometry& geometry, int64_t first_position, int64_t count, std::span<int64_t> offsets) {
  if (offsets.empty()) return;
  Shape first = geometry.output;
  for (size_t axis = geometry.rank(); axis-- > 0;) {
    first[axis] = first_position % geometry.output[axis];
    first_position /= geometry.output[axis];
  }
  int64_t* next = offsets.data();
  Shape tap = Shape::filled(geometry.rank(), 0);
  do {
    Shape position = first;
    for (int64_t i = 0; i < count; ++i, next_index(position, geometry.output)) {
      int64_t offset = 0;
      for (size_t axis = 0; axis < geometry.rank() && offset != kInPadding; ++axis) {
        const int64_t at = geometry.start(axis, position[axis]) + tap[axis] * geometry.dilations[axis];
        offset = at >= 0 && at < geometry.input[axis] ? offset * geometry.input[axis] + at : kInPadding;
      }
      *next++ = offset;
    }
  } while (next_index(tap, geometry.kernel));
}

void Window::attributes(AttributeVisitor& visit) {
  visit("auto_pad", auto_pad, {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  visit("kernel_shape", kernel_shape);
  visit("strides", strides);
  visit("dilations", dilations);
  visit("pads", pads);
}

void Window::check(const Dims& kernel) const {
  require_window_list("kernel_shape", kernel_shape, kernel.size(), 1);
  require_window_list("strides", strides, kernel.size(), 1);
  require_window_list("dilations", dilations, kernel.size(), 1);
  require_window_list("pads", pads, 2 * kernel.size(), 0);
  if (kernel.empty() || product(kernel) == 0) throw invalid_model("the kernel {} is empty", kernel);
  for (size_t axis = 0; axis < kernel_shape.size(); ++axis) {
    unify(kernel_shape[axis], kernel[axis], "kernel_shape and the weights' extents");
  }
}

Dims Window::output_extents(const Dims& input, const Dims& kernel) const {
  check(kernel);
  Dims output;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const Dim& extent = output.emplace_back(output_extent(*this, axis, input[axis], kernel[axis]));
    if (extent.is_constant() && extent.value() < 0) {
      throw invalid_model("a window of {} does not fit in the padded input of {}", kernel, input);
    }
  }
  return output;
}

WindowGeometry Window::resolve(const Shape& input, const Shape& kernel) const {
  WindowGeometry geometry{.input = input, .kernel = kernel};
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const int64_t output = output_extent(*this, axis, input[axis], kernel[axis]).value();
    const int64_t needed = (output - 1) * stride(axis) + reach(axis, kernel[axis]).value() - input[axis];
    const int64_t total = is_same() ? std::max<int64_t>(needed, 0) : pad_begin(axis) + pad_end(axis);
    const int64_t begin = is_same() ? leading_share(total) : pad_begin(axis);
    geometry.output.push_back(output);
    geometry.strides.push_back(stride(axis));
    geometry.dilations.push_back(dilation(axis));
    geometry.pads_begin.push_back(begin);
    geometry.pads_end.push_back(total - begin);
  }
  return geometry;
}

}  // namespace fractile
