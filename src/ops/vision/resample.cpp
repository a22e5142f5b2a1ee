// The reference evaluation of Resize.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "ops/rules.hpp"
#include "ops/runs.hpp"
#include "ops/vision/resize.hpp"

namespace fractile {
namespace {

// One pass along an axis, from [outer, input_extent, inner] to [outer, output_extent, inner].
struct Pass {
  ResizeAxis axis;
  int64_t outer = 0;
  int64_t inner = 0;
  std::span<int64_t> indices;
  std::span<double> weights;

  int64_t result_size() const { return outer * axis.output_extent * inner; }
};

class Resampler {
 public:
  Resampler(const Resize& op, Evaluation& tensors) : op_(op), tensors_(tensors) {}

  // Nearest moves bytes, so that no dtype loses a bit.
  void copy() {
    const TensorView& y = tensors_.output(0);
    const size_t bytes = size_of(y.dtype);
    std::array<std::byte, sizeof(double)> outside{};
    convert(DType::kFloat32, &op_.extrapolation_value, y.dtype, outside.data(), 1);
    plan(0);
    const std::byte* from = tensors_.input(0).bytes();
    if (passes().empty()) std::memcpy(y.data, from, y.size_bytes());
    for (const Pass& pass : passes()) {
      std::byte* const result =
          &pass == &passes().back() ? y.bytes() : tensors_.scratch<std::byte>(pass.result_size() * bytes).data();
      const size_t row_bytes = pass.inner * bytes;
      std::byte* to = result;
      for (int64_t outer = 0; outer < pass.outer; ++outer, from += pass.axis.input_extent * row_bytes) {
        for (int64_t index : pass.indices) {
          if (index != Resize::kOutside) std::memcpy(to, from + index * row_bytes, row_bytes);
          for (size_t at = 0; index == Resize::kOutside && at < row_bytes; at += bytes)
            std::memcpy(to + at, outside.data(), bytes);
          to += row_bytes;
        }
      }
      from = result;
    }
  }

  // Only slices across the first axis that changes are widened. If that axis shrinks, they are blended before the
  // other axes are resized, and otherwise after, so that the work is never more than that on X and Y.
  void blend() {
    const TensorView& x = tensors_.input(0);
    const TensorView& y = tensors_.output(0);
    size_t lead = 0;
    while (lead < x.rank() && op_.resolve(tensors_, lead).is_identity) ++lead;
    if (lead == x.rank()) return static_cast<void>(std::memcpy(y.data, x.data, y.size_bytes()));
    plan(lead + 1);
    const ResizeAxis axis = op_.resolve(tensors_, lead);
    const bool shrinks = axis.output_extent <= axis.input_extent;
    const int64_t x_size = x.shape.product(lead + 1);
    const int64_t y_size = y.shape.product(lead + 1);
    const Pass across = tabulate(axis, 1, shrinks ? x_size : y_size);
    for (double*& buffer : buffers_) buffer = tensors_.scratch<double>(std::max(x_size, y_size)).data();
    const auto held = tensors_.scratch<int64_t>(axis.taps);
    const auto resized = tensors_.scratch<double>(shrinks ? 0 : axis.taps * y_size);
    const auto sum = tensors_.scratch<double>(across.inner);
    std::ranges::fill(held, -1);
    for (int64_t slice = 0; slice < y.shape.product(0, lead + 1); ++slice) {
      const int64_t first = slice / axis.output_extent * axis.input_extent;
      const auto widened = [&](int64_t index) {
        convert_run(x.dtype, x.bytes() + (first + index) * x_size * size_of(x.dtype), DType::kFloat64, buffers_[1],
                    x_size);
        return buffers_[1];
      };
      const auto widened_and_resized = [&](int64_t index) {
        double* slot = &resized[index % axis.taps * y_size];
        if (std::exchange(held[index % axis.taps], first + index) != first + index)
          std::copy_n(blend_rest(widened(index)), y_size, slot);
        return slot;
      };
      blend_row(
          across, slice % axis.output_extent,
          [&](int64_t index) { return shrinks ? widened(index) : widened_and_resized(index); }, sum.data());
      store(shrinks ? blend_rest(sum.data()) : sum.data(), slice * y_size, y_size);
    }
  }

 private:
  std::span<const Pass> passes() const { return std::span(passes_).first(pass_count_); }

  Pass tabulate(const ResizeAxis& axis, int64_t outer, int64_t inner) const {
    const int64_t entries = checked_mul(axis.output_extent, axis.taps);
    const Pass pass{axis, outer, inner, tensors_.scratch<int64_t>(entries), tensors_.scratch<double>(entries)};
    op_.tabulate(axis, pass.indices, pass.weights);
    return pass;
  }

  // The passes over the axes from `first` on. Those that shrink go first, so that nothing in between is larger than
  // both X and Y.
  void plan(size_t first) {
    Shape shape = tensors_.input(0).shape;
    for (bool grows : {false, true}) {
      for (size_t index = shape.size(); index-- > first;) {
        const ResizeAxis axis = op_.resolve(tensors_, index);
        if (axis.is_identity || (axis.output_extent > axis.input_extent) != grows) continue;
        passes_[pass_count_++] = tabulate(axis, shape.product(first, index), shape.product(index + 1));
        shape[index] = axis.output_extent;
      }
    }
  }

  template <class RowAt>
  void blend_row(const Pass& pass, int64_t position, const RowAt& row_at, double* y) const {
    const int64_t first = position * pass.axis.taps;
    const bool is_outside = pass.indices[first] == Resize::kOutside;
    for (int64_t i = 0; i < pass.inner; ++i) y[i] = is_outside ? op_.extrapolation_value : 0;
    for (int64_t tap = first; !is_outside && tap < first + pass.axis.taps; ++tap) {
      const double weight = pass.weights[tap];
      if (weight == 0 && op_.antialias) continue;  // It only pads a window, and must not bring in a NaN.
      const double* row = row_at(pass.indices[tap]);
      for (int64_t i = 0; i < pass.inner; ++i) y[i] += weight * row[i];
    }
  }

  // Gives where the result is. `x` may be the second buffer.
  double* blend_rest(double* x) const {
    for (size_t i = 0; i < pass_count_; ++i) {
      const Pass& pass = passes_[i];
      double* y = buffers_[i % 2];
      for (int64_t outer = 0; outer < pass.outer; ++outer, x += pass.axis.input_extent * pass.inner) {
        for (int64_t position = 0; position < pass.axis.output_extent; ++position, y += pass.inner)
          blend_row(
              pass, position, [&](int64_t index) { return x + index * pass.inner; }, y);
      }
      x = buffers_[i % 2];
    }
    return x;
  }

  void store(double* values, int64_t first, int64_t count) const {
    const TensorView& y = tensors_.output(0);
    if (!is_float(y.dtype)) {
      const double lowest = lowest_value(y.dtype);
      const double highest = highest_value(y.dtype);
      for (double& value : std::span(values, count)) value = std::clamp(std::rint(value), lowest, highest);
    }
    convert_run(DType::kFloat64, values, y.dtype, y.bytes() + first * size_of(y.dtype), count);
  }

  const Resize& op_;
  Evaluation& tensors_;
  std::array<Pass, limits::kRank> passes_;
  size_t pass_count_ = 0;
  std::array<double*, 2> buffers_{};
};

}  // namespace

void Resize::reference(Evaluation& tensors) const {
  if (tensors.output(0).size() == 0) return;
  Resampler resampler(*this, tensors);
  mode == Mode::kNearest ? resampler.copy() : resampler.blend();
}

}  // namespace fractile
