// Pooling over regions of interest.
#include "ops/vision/detection.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kMostSamples = 1024;

// Checks X [N, C, H, W] and the regions [R, columns], and sets Y [R, C, height, width].
void infer_regions(Inference& facts, int64_t columns, int64_t height, int64_t width) {
  for (size_t input : {0, 1}) require_float(facts, input);
  if (height < 1 || width < 1) throw invalid_model("the output must be at least 1x1, but is {}x{}", height, width);
  const Dims regions = facts.shape_of_rank(1, 2);
  if (differ(regions[1], columns)) throw invalid_model("rois must have {} columns, but is {}", columns, facts.fact(1));
  facts.set(0, facts.dtype(0), {regions[0], facts.shape_of_rank(0, 4)[1], height, width});
}

void require_image(double index, int64_t images) {
  if (!(index >= 0 && index < static_cast<double>(images)))
    throw invalid_argument("batch index {} is out of range for {} images", index, images);
}

// The image that a region lies in.
template <class T>
const T* find_image(std::span<const T> x, const Shape& shape, double index) {
  require_image(index, shape[0]);
  return x.data() + static_cast<int64_t>(index) * shape.product(1);
}

// Regions are placed in float32, as in the frameworks that define them: it decides which pixels a bin has.
float scale_edge(double edge, float spatial_scale) {
  const float scaled = static_cast<float>(edge) * spatial_scale;
  if (!(std::abs(scaled) < 1e9F)) throw invalid_argument("a region has an edge at {}", edge);
  return scaled;
}

// The maximum of the whole pixels in each bin of each region, and zero if there are none.
struct MaxRoiPool : Named<"MaxRoiPool", Threaded> {
  std::vector<int64_t> pooled_shape;
  float spatial_scale = 1;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2}; }

  void attributes(AttributeVisitor& visit) override {
    visit.required("pooled_shape", pooled_shape);
    visit("spatial_scale", spatial_scale);
  }

  void infer(Inference& facts) const override {
    if (pooled_shape.size() != 2) throw invalid_model("attribute \"pooled_shape\" must have 2 values");
    infer_regions(facts, 5, pooled_shape[0], pooled_shape[1]);
  }

  // The first pixel of a bin, and the one after its last.
  std::pair<int64_t, int64_t> find_pixels(double from, double to, int64_t bin, int64_t bins, int64_t extent) const {
    const float start = std::round(scale_edge(from, spatial_scale));
    const float size = std::max(std::round(scale_edge(to, spatial_scale)) - start + 1, 1.0F) / static_cast<float>(bins);
    const auto clip = [&](float offset) {
      return std::clamp<int64_t>(static_cast<int64_t>(start + offset), 0, extent);
    };
    return {clip(std::floor(static_cast<float>(bin) * size)), clip(std::ceil(static_cast<float>(bin + 1) * size))};
  }

  template <class T>
  void pool(std::span<const T> x, const Shape& shape, const double* region, T* y) const {
    const T* image = find_image(x, shape, region[0]);
    const int64_t bins = pooled_shape[0] * pooled_shape[1];
    for (int64_t bin = 0; bin < bins; ++bin) {
      const auto [top, bottom] = find_pixels(region[2], region[4], bin / pooled_shape[1], pooled_shape[0], shape[2]);
      const auto [left, right] = find_pixels(region[1], region[3], bin % pooled_shape[1], pooled_shape[1], shape[3]);
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        T largest = top < bottom && left < right ? -kInfinity : 0;
        for (int64_t row = top; row < bottom; ++row) {
          const T* pixels = image + (channel * shape[2] + row) * shape[3];
          for (int64_t column = left; column < right; ++column) largest = std::max(largest, pixels[column]);
        }
        y[channel * bins + bin] = largest;
      }
    }
  }

  void evaluate(Evaluation& tensors, Threads threads) const override {
    const TensorView& output = tensors.output(0);
    if (output.size() == 0) return;
    const auto regions = tensors.read<double>(1);
    with_float_type(output.dtype, [&]<class T>(T) {
      const auto x = tensors.read<T>(0);
      T* y = tensors.write<T>(0).data();
      share(threads, output.shape[0], output.shape.product(1), [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i)
          pool(x, tensors.input(0).shape, &regions[5 * i], y + i * output.shape.product(1));
      });
    });
  }
};

}  // namespace

void RoiAlign::attributes(AttributeVisitor& visit) {
  visit("mode", mode, {"avg", "max"});
  visit("coordinate_transformation_mode", coordinates, {"half_pixel", "output_half_pixel"});
  visit("output_height", output_height);
  visit("output_width", output_width);
  visit("sampling_ratio", sampling_ratio);
  visit("spatial_scale", spatial_scale);
}

void RoiAlign::infer(Inference& facts) const {
  if (sampling_ratio > kMostSamples) throw unsupported("sampling_ratio is past the limit of {}", kMostSamples);
  require_integer(facts, 2);
  require_element_count(facts, 2, facts.shape_of_rank(1, 2)[0]);
  infer_regions(facts, 4, output_height, output_width);
}

void RoiAlign::check_region(std::span<const float, 4> box, int64_t image, int64_t images) const {
  require_image(static_cast<double>(image), images);
  for (const float edge : box) scale_edge(edge, spatial_scale);
}

RoiAlign::Bin RoiAlign::sample_bin(double from, double to, int64_t bin, int64_t bins, int64_t extent,
                                   std::span<Sample> table) const {
  const bool is_half_pixel = coordinates == Coordinates::kHalfPixel;
  const float shift = is_half_pixel ? 0.5F : 0;
  const float origin = scale_edge(from, spatial_scale) - shift;
  const float length = scale_edge(to, spatial_scale) - shift - origin;
  const double size = (is_half_pixel ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
  const int64_t count = sampling_ratio > 0 ? sampling_ratio : static_cast<int64_t>(std::max(std::ceil(size), 0.0));
  const double start = origin + static_cast<double>(bin) * size;
  const double step = size / static_cast<double>(count);
  const int64_t first = count > std::ssize(table) ? static_cast<int64_t>(std::max((-2 - start) / step, 0.0)) : 0;
  size_t inside = 0;
  for (int64_t i = first; extent > 0 && i < std::min(count, first + std::ssize(table)); ++i) {
    const double at = start + (static_cast<double>(i) + 0.5) * step;
    if (at < -1 || at > static_cast<double>(extent)) continue;
    const double clamped = std::clamp(at, 0.0, static_cast<double>(extent - 1));
    const auto low = static_cast<int64_t>(clamped);
    const double fraction = clamped - static_cast<double>(low);
    table[inside++] = {{low, std::min(low + 1, extent - 1)}, {1 - fraction, fraction}};
  }
  return {table.first(inside), count};
}

// The maximum is over the weighted corners, not over the interpolated samples: ONNX defines it so.
template <class T>
double RoiAlign::pool(const T* plane, int64_t width, const Bin& rows, const Bin& columns) const {
  const int64_t count = rows.count * columns.count;
  if (count == 0) return 0;
  double sum = 0;
  double largest = std::ssize(rows.inside) * std::ssize(columns.inside) < count ? 0 : -kInfinity;
  for (const Sample& row : rows.inside) {
    for (const Sample& column : columns.inside) {
      for (size_t corner = 0; corner < 4; ++corner) {
        const double pixel = plane[row.pixels[corner / 2] * width + column.pixels[corner % 2]];
        const double term = row.weights[corner / 2] * column.weights[corner % 2] * pixel;
        sum += term;
        largest = std::max(largest, term);
      }
    }
  }
  return mode == Mode::kMax ? largest : sum / static_cast<double>(count);
}

void RoiAlign::evaluate(Evaluation& tensors, Threads threads) const {
  if (tensors.output(0).size() == 0) return;
  const Shape& shape = tensors.input(0).shape;
  const auto regions = tensors.read<double>(1);
  const auto images = tensors.read<double>(2);
  const PerWorker<Sample> row_tables(tensors, threads, most_inside(shape[2]));
  const PerWorker<Sample> column_tables(tensors, threads, most_inside(shape[3]));
  const int64_t bins = output_height * output_width;
  with_float_type(tensors.input(0).dtype, [&]<class T>(T) {
    const auto x = tensors.read<T>(0);
    const auto y = tensors.write<T>(0);
    share(threads, std::ssize(images) * bins, shape[1], [&](int64_t begin, int64_t end, int worker) {
      for (int64_t at = begin; at < end; ++at) {
        const int64_t region = at / bins;
        const int64_t bin = at % bins;
        const T* image = find_image(x, shape, images[region]);
        const double* box = &regions[4 * region];
        const Bin rows = sample_bin(box[1], box[3], bin / output_width, output_height, shape[2], row_tables[worker]);
        const Bin columns =
            sample_bin(box[0], box[2], bin % output_width, output_width, shape[3], column_tables[worker]);
        for (int64_t channel = 0; channel < shape[1]; ++channel) {
          const T* plane = image + channel * shape[2] * shape[3];
          y[(region * shape[1] + channel) * bins + bin] = static_cast<T>(pool(plane, shape[3], rows, columns));
        }
      }
    });
  });
}

void register_detection_ops(OpRegistry& registry) { registry.add<RoiAlign, MaxRoiPool>(); }

}  // namespace fractile
