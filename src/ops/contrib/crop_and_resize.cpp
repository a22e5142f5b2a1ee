// TensorFlow's crop_and_resize, on images whose channels come first.
#include <algorithm>
#include <cmath>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// From X [N, C, H, W], boxes [R, 4] as fractions y1, x1, y2, x2, each one's image [R] and the size of a crop [2], to
// Y [R, C, height, width]. The corners of a crop lie on those of its box.
struct CropAndResize : Named<"com.microsoft.CropAndResize"> {
  enum Input : size_t { kX, kBoxes, kImages, kSize };
  enum class Mode { kBilinear, kNearest };
  Mode mode = Mode::kBilinear;
  float extrapolation_value = 0;

  // Along one axis.
  struct Sample {
    int64_t low = -1;  // Negative outside the image.
    int64_t high = 0;
    float share = 0;  // Of the high pixel.
  };

  Traits traits() const override { return {.min_inputs = 4, .max_inputs = 4, .shape_inputs = 1U << kSize}; }
  void attributes(AttributeVisitor& visit) override {
    visit("mode", mode, {"bilinear", "nearest"});
    visit("extrapolation_value", extrapolation_value);
  }

  void infer(Inference& facts) const override {
    for (size_t input : {kX, kBoxes}) require_float(facts, input);
    for (size_t input : {kImages, kSize}) require_integer(facts, input);
    const Dim channels = facts.shape_of_rank(kX, 4)[1];
    const Dim boxes =
        unify(facts.shape_of_rank(kBoxes, 2)[0], facts.shape_of_rank(kImages, 1)[0], "the boxes and their images");
    require_shape(facts, kBoxes, {boxes, 4});
    require_shape(facts, kSize, {2});
    const Dims size = facts.dims(kSize);
    if (std::ranges::any_of(size, [](const Dim& extent) { return extent.is_constant() && extent.value() < 1; }))
      throw invalid_model("the size of a crop must be positive, but is {}", size);
    facts.set(0, facts.dtype(kX), {boxes, channels, size[0], size[1]});
  }

  // In float32 and in ONNX Runtime's order of steps, since a rounding decides whether a sample at an edge is inside.
  void place(float from, float to, int64_t extent, std::span<Sample> samples) const {
    const auto last = static_cast<float>(extent - 1);
    const size_t gaps = samples.size() - 1;
    const float step = gaps > 0 ? (to - from) * last / static_cast<float>(gaps) : 0;
    const float start = from * last;
    for (size_t i = 0; i <= gaps; ++i) {
      const float distance = static_cast<float>(i) * step;
      float position = gaps == 0   ? 0.5F * (from + to) * last
                       : i == 0    ? start
                       : i == gaps ? to * last
                                   : start + distance;
      samples[i] = {};
      if (!(position >= 0 && position <= last) || extent == 0) continue;
      if (mode == Mode::kNearest) position = std::round(position);
      const auto pixel = [&](float at) { return std::min(static_cast<int64_t>(at), extent - 1); };
      samples[i] = {pixel(position), pixel(std::ceil(position)), position - std::floor(position)};
    }
  }

  float* sample_row(const float* plane, int64_t width, const Sample& row, std::span<const Sample> columns,
                    float* y) const {
    if (row.low < 0) return std::fill_n(y, columns.size(), extrapolation_value);
    const float* upper = plane + row.low * width;
    const float* lower = plane + row.high * width;
    for (const auto& [left, right, share] : columns) {
      if (left < 0 || mode == Mode::kNearest) {
        *y++ = left < 0 ? extrapolation_value : upper[left];
        continue;
      }
      const float top = upper[left] + (upper[right] - upper[left]) * share;
      const float bottom = lower[left] + (lower[right] - lower[left]) * share;
      *y++ = top + (bottom - top) * row.share;
    }
    return y;
  }

  void reference(Evaluation& tensors) const override {
    if (tensors.output(0).size() == 0) return;
    const Shape& shape = tensors.input(kX).shape;
    const float* x = tensors.read<float>(kX).data();
    const float* box = tensors.read<float>(kBoxes).data();
    const auto rows = tensors.scratch<Sample>(tensors.output(0).shape[2]);
    const auto columns = tensors.scratch<Sample>(tensors.output(0).shape[3]);
    float* y = tensors.write<float>(0).data();
    for (const int64_t image : tensors.read<int64_t>(kImages)) {
      if (image < 0 || image >= shape[0])
        throw invalid_argument("a box is in image {}, but there are {}", image, shape[0]);
      place(box[0], box[2], shape[2], rows);
      place(box[1], box[3], shape[3], columns);
      box += 4;
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        const float* plane = x + (image * shape[1] + channel) * shape[2] * shape[3];
        for (const Sample& row : rows) y = sample_row(plane, shape[3], row, columns, y);
      }
    }
  }
};

}  // namespace

void register_crop_and_resize_ops(OpRegistry& registry) { registry.add<CropAndResize>(); }

}  // namespace fractile
