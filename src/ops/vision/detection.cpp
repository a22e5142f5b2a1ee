// The operators of object detectors: pooling over regions of interest, and choosing among boxes.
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
const double* find_image(std::span<const double> x, const Shape& shape, double index) {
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
struct MaxRoiPool : Named<"MaxRoiPool"> {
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

  void reference(Evaluation& tensors) const override {
    const Shape& shape = tensors.input(0).shape;
    const auto x = tensors.read<double>(0);
    const auto regions = tensors.read<double>(1);
    Shape index = Shape::filled(4, 0);
    for (double& result : tensors.write<double>(0)) {
      const double* region = &regions[5 * index[0]];
      const double* plane = find_image(x, shape, region[0]) + index[1] * shape[2] * shape[3];
      const auto [top, bottom] = find_pixels(region[2], region[4], index[2], pooled_shape[0], shape[2]);
      const auto [left, right] = find_pixels(region[1], region[3], index[3], pooled_shape[1], shape[3]);
      result = top < bottom && left < right ? -kInfinity : 0;
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column) result = std::max(result, plane[row * shape[3] + column]);
      }
      next_index(index, tensors.output(0).shape);
    }
  }
};

// Chooses boxes by falling score, and drops each that overlaps a chosen one too much. Gives rows of batch, class, box.
struct NonMaxSuppression : Named<"NonMaxSuppression"> {
  enum Input : size_t { kBoxes, kScores, kMostPerClass, kIouThreshold, kScoreThreshold };
  bool center_point_box = false;

  struct Interval {
    float low;
    float high;
  };

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 5, .kind = Traits::Kind::kDynamic}; }
  void attributes(AttributeVisitor& visit) override { visit("center_point_box", center_point_box); }

  static void require_shapes(const Dims& boxes, const Dims& scores) {
    if (boxes.size() != 3 || scores.size() != 3 || differ(boxes[0], scores[0]) || differ(boxes[1], scores[2]) ||
        differ(boxes[2], 4)) {
      throw invalid_model("boxes must be [N,boxes,4] and scores [N,classes,boxes], but are {} and {}", boxes, scores);
    }
  }

  void infer(Inference& facts) const override {
    for (size_t input : {kBoxes, kScores, kIouThreshold, kScoreThreshold}) require_float(facts, input);
    require_integer(facts, kMostPerClass);
    require_shapes(facts.shape_of_rank(kBoxes, 3), facts.shape_of_rank(kScores, 3));
    facts.set(0, DType::kInt64, {Dim::unknown(), 3});
  }

  Interval side(const float* box, size_t axis) const {
    if (center_point_box) return {box[axis] - box[axis + 2] / 2, box[axis] + box[axis + 2] / 2};
    return {std::min(box[axis], box[axis + 2]), std::max(box[axis], box[axis + 2])};
  }

  float intersection_over_union(const float* a, const float* b) const {
    float area_a = 1;
    float area_b = 1;
    float shared = 1;
    for (size_t axis : {0, 1}) {
      const Interval p = side(a, axis);
      const Interval q = side(b, axis);
      area_a *= p.high - p.low;
      area_b *= q.high - q.low;
      shared *= std::max(std::min(p.high, q.high) - std::max(p.low, q.low), 0.0F);
    }
    return shared > 0 ? shared / (area_a + area_b - shared) : 0;
  }

  // An empty tensor counts as absent.
  template <class T>
  static T setting(const Evaluation& tensors, size_t input, T absent) {
    return tensors.has(input) && tensors.input(input).size() > 0 ? tensors.scalar<T>(input) : absent;
  }

  std::vector<int64_t> choose(const Evaluation& tensors, const float* boxes, std::span<const float> scores) const {
    const auto most = setting<int64_t>(tensors, kMostPerClass, 0);
    const auto most_overlap = setting<float>(tensors, kIouThreshold, 0);
    const auto threshold = setting<float>(tensors, kScoreThreshold, NAN);  // No score is at or below NaN.
    std::vector<int64_t> candidates;
    for (int64_t box = 0; box < std::ssize(scores); ++box) {
      if (!std::isnan(scores[box]) && !(scores[box] <= threshold)) candidates.push_back(box);
    }
    std::sort(candidates.begin(), candidates.end(),
              [&](int64_t a, int64_t b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
    std::vector<int64_t> chosen;
    for (int64_t box : candidates) {
      if (std::ssize(chosen) >= most) break;
      const auto overlaps = [&](int64_t other) {
        return intersection_over_union(boxes + 4 * box, boxes + 4 * other) > most_overlap;
      };
      if (std::none_of(chosen.begin(), chosen.end(), overlaps)) chosen.push_back(box);
    }
    return chosen;
  }

  void reference(Evaluation& tensors) const override {
    const Shape& shape = tensors.input(kScores).shape;
    require_shapes(to_dims(tensors.input(kBoxes).shape), to_dims(shape));
    const auto boxes = tensors.read<float>(kBoxes);
    const auto scores = tensors.read<float>(kScores);
    std::vector<int64_t> rows;
    for (int64_t list = 0; !scores.empty() && list < shape[0] * shape[1]; ++list) {
      const int64_t image = list / shape[1];
      for (int64_t box : choose(tensors, &boxes[image * shape[2] * 4], scores.subspan(list * shape[2], shape[2]))) {
        rows.insert(rows.end(), {image, list % shape[1], box});
      }
    }
    tensors.allocate(0, DType::kInt64, {std::ssize(rows) / 3, 3});
    std::ranges::copy(rows, tensors.write<int64_t>(0).begin());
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
double RoiAlign::pool(const double* plane, int64_t width, const Bin& rows, const Bin& columns) const {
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

void RoiAlign::reference(Evaluation& tensors) const {
  const Shape& shape = tensors.input(0).shape;
  const auto x = tensors.read<double>(0);
  const auto regions = tensors.read<double>(1);
  const auto images = tensors.read<double>(2);
  const auto y = tensors.write<double>(0);
  const auto row_table = tensors.scratch<Sample>(most_inside(shape[2]));
  const auto column_table = tensors.scratch<Sample>(most_inside(shape[3]));
  const int64_t bins = output_height * output_width;
  for (int64_t region = 0; !y.empty() && region < std::ssize(images); ++region) {
    const double* image = find_image(x, shape, images[region]);
    const double* box = &regions[4 * region];
    for (int64_t bin = 0; bin < bins; ++bin) {
      const Bin rows = sample_bin(box[1], box[3], bin / output_width, output_height, shape[2], row_table);
      const Bin columns = sample_bin(box[0], box[2], bin % output_width, output_width, shape[3], column_table);
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        const double* plane = image + channel * shape[2] * shape[3];
        y[(region * shape[1] + channel) * bins + bin] = pool(plane, shape[3], rows, columns);
      }
    }
  }
}

void register_detection_ops(OpRegistry& registry) { registry.add<RoiAlign, MaxRoiPool, NonMaxSuppression>(); }

}  // namespace fractile
