#include "ops/vision/resize.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/vision/interpolation.hpp"

namespace fractile {
namespace {

using Coordinates = Resize::Coordinates;

// The axis that entry `slot` of roi, scales and sizes is for.
size_t listed_axis(const Resize& op, size_t slot, size_t rank) {
  return op.axes.empty() ? slot : resolve_axis(op.axes[slot], rank);
}

size_t listed_count(const Resize& op, size_t rank) { return op.axes.empty() ? rank : op.axes.size(); }

// The one scale of all listed axes that keeps the aspect ratio.
double common_scale(const Resize& op, const Shape& x, const Shape& sizes) {
  double scale = 1;
  for (size_t slot = 0; slot < sizes.size(); ++slot) {
    const int64_t extent = std::max<int64_t>(x[listed_axis(op, slot, x.size())], 1);
    const double ratio = static_cast<double>(sizes[slot]) / static_cast<double>(extent);
    const bool wants_least = op.keep_aspect_ratio_policy == Resize::AspectPolicy::kNotLarger;
    if (slot == 0 || (ratio < scale) == wants_least) scale = ratio;
  }
  return scale;
}

int64_t to_extent(double value) {
  if (value > static_cast<double>(limits::kTensorBytes)) throw unsupported("an extent of {} is too large", value);
  return static_cast<int64_t>(value);
}

Dim scaled_extent(const Dim& extent, float scale) {
  if (!(scale > 0)) throw invalid_model("a scale must be positive, but is {}", scale);
  if (scale == std::floor(scale)) return extent * to_extent(scale);
  // The product is rounded to float32, so that 10 * 0.7 is 7.
  const float scaled = static_cast<float>(extent.typical()) * scale;
  return extent.is_constant() ? Dim(to_extent(scaled)) : Dim::unknown(to_extent(std::clamp(scaled, 1.0F, 1e9F)));
}

// The output extents of the listed axes, or nothing if only a run can tell them.
std::optional<Dims> listed_extents(const Resize& op, const Inference& facts, const Dims& x, size_t source) {
  if (source == Resize::kSizes && op.keep_aspect_ratio_policy == Resize::AspectPolicy::kStretch) {
    return facts.fact(source).shape ? std::optional(facts.dims(source)) : std::nullopt;
  }
  if (!facts.fact(source).constant) return std::nullopt;
  Dims extents;
  for (size_t slot = 0; slot < listed_count(op, x.size()); ++slot)
    extents.push_back(x[listed_axis(op, slot, x.size())]);
  if (source == Resize::kScales) {
    const std::vector<float> scales = to_vector<float>(facts.constant(source));
    for (size_t slot = 0; slot < extents.size(); ++slot) extents[slot] = scaled_extent(extents[slot], scales[slot]);
    return extents;
  }
  if (!std::ranges::all_of(extents, &Dim::is_constant)) return std::nullopt;
  const Shape sizes = facts.ints(source);
  checked_bytes(sizes, 1);
  const double scale = common_scale(op, typical(x), sizes);
  for (Dim& extent : extents) extent = to_extent(std::round(scale * static_cast<double>(extent.value())));
  return extents;
}

// Which of scales and sizes says how large the output is.
size_t find_source(const Inference& facts) {
  const auto count = [&](size_t input) -> Dim {
    if (!facts.has(input)) return 0;
    return facts.fact(input).shape ? product(facts.shape(input)) : Dim::unknown();
  };
  if (count(Resize::kScales) == 0 && count(Resize::kSizes) != 0) return Resize::kSizes;
  if (count(Resize::kSizes).value() == 0 && count(Resize::kScales) != 0) return Resize::kScales;
  count(Resize::kScales).value();  // It may yet turn out to be empty.
  throw invalid_model("exactly one of the inputs scales and sizes must be given");
}

// The simplest fraction that a float32 may have been rounded from: 0.6F stands for 3/5, by which 3 divides exactly.
// It tries the convergents of the continued fraction.
double intended_fraction(double value) {
  std::array<double, 2> numerators{0, 1};
  std::array<double, 2> denominators{1, 0};
  for (double rest = value; std::isfinite(rest) && denominators[1] < 0x1p24; rest = 1 / (rest - std::floor(rest))) {
    numerators = {numerators[1], std::floor(rest) * numerators[1] + numerators[0]};
    denominators = {denominators[1], std::floor(rest) * denominators[1] + denominators[0]};
    const double fraction = numerators[1] / denominators[1];
    if (static_cast<float>(fraction) == value) return fraction;
  }
  return value;
}

// Rounding errors must not move a coordinate off a pixel, or off the tie between two.
double snapped(double coordinate, const ResizeAxis& axis) {
  const double nearest = std::round(2 * coordinate) / 2;
  return std::abs(coordinate - nearest) <= 0x1p-49 * static_cast<double>(axis.input_extent) ? nearest : coordinate;
}

// Where an output position lies in the input.
double source_coordinate(Coordinates coordinates, const ResizeAxis& axis, int64_t position) {
  const auto x = static_cast<double>(position);
  const double scale = axis.scale;
  const auto input = static_cast<double>(axis.input_extent);
  const auto output = static_cast<double>(axis.output_extent);
  const double start = axis.roi_start;
  const double end = axis.roi_end;
  const double half = 0.5;
  const double centered = (x + half) / scale - half;
  switch (coordinates) {
    case Coordinates::kHalfPixel:
      return centered;
    case Coordinates::kHalfPixelSymmetric:
      return input / 2 * (1 - output / (scale * input)) + centered;
    case Coordinates::kPytorch:
      return output > 1 ? centered : 0;
    case Coordinates::kAlignCorners:
      return output > 1 ? x * (input - 1) / (output - 1) : 0;
    case Coordinates::kAsymmetric:
      return x / scale;
    case Coordinates::kTfNearest:
      return (x + half) / scale;
    case Coordinates::kTfCrop:
      break;
  }
  if (output == 1) return half * (start + end) * (input - 1);
  return start * (input - 1) + x * (end - start) * (input - 1) / (output - 1);
}

// As MindSpore finds the nearest pixel. For about one pair of extents in a hundred, that is a neighbour of the exact
// one.
double pixel_in_float32(Coordinates coordinates, const ResizeAxis& axis, int64_t position) {
  const auto x = static_cast<float>(position);
  if (coordinates == Coordinates::kAlignCorners && axis.output_extent > 1)
    return std::round(x * (static_cast<float>(axis.input_extent - 1) / static_cast<float>(axis.output_extent - 1)));
  return std::floor((coordinates == Coordinates::kHalfPixel ? x + 0.5F : x) * static_cast<float>(1 / axis.scale));
}

double round_to_nearest(Resize::Rounding rounding, double coordinate, double scale) {
  switch (rounding) {
    case Resize::Rounding::kPreferFloor:
      return std::ceil(coordinate - 0.5);
    case Resize::Rounding::kPreferCeil:
      return std::floor(coordinate + 0.5);
    case Resize::Rounding::kFloor:
    case Resize::Rounding::kInFloat32:
      return std::floor(coordinate);
    case Resize::Rounding::kCeil:
      return std::ceil(coordinate);
    case Resize::Rounding::kOpset10:
      break;
  }
  return scale < 1 ? std::ceil(coordinate) : std::floor(coordinate);
}

// Antialiasing widens the filter by as much as the axis shrinks.
double filter_scale(const Resize& op, const ResizeAxis& axis) { return op.antialias ? std::min(axis.scale, 1.0) : 1; }

void tabulate_position(const Resize& op, const ResizeAxis& axis, double coordinate, int64_t* indices, double* weights) {
  const bool is_nearest = op.mode == Resize::Mode::kNearest;
  const int64_t first = is_nearest ? static_cast<int64_t>(round_to_nearest(op.nearest_mode, coordinate, axis.scale))
                                   : static_cast<int64_t>(std::floor(coordinate)) + 1 - axis.taps / 2;
  double sum = 0;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    indices[tap] = std::clamp<int64_t>(first + tap, 0, axis.input_extent - 1);
    const double distance = (static_cast<double>(first + tap) - coordinate) * filter_scale(op, axis);
    weights[tap] = op.mode == Resize::Mode::kCubic ? cubic_weight(distance, op.cubic_coeff_a) : linear_weight(distance);
    if (op.exclude_outside && indices[tap] != first + tap) weights[tap] = 0;
    if (is_nearest) weights[tap] = 1;
    sum += weights[tap];
  }
  for (int64_t tap = 0; sum != 0 && tap < axis.taps; ++tap) weights[tap] /= sum;
}

}  // namespace

void Resize::attributes(AttributeVisitor& visit) {
  visit("mode", mode, {"nearest", "linear", "cubic"});
  visit("coordinate_transformation_mode", coordinates,
        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
         "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  visit("nearest_mode", nearest_mode,
        {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "ceil_if_shrinking", "in_float32"});
  visit("keep_aspect_ratio_policy", keep_aspect_ratio_policy, {"stretch", "not_larger", "not_smaller"});
  visit("axes", axes);
  visit("antialias", antialias);
  visit("exclude_outside", exclude_outside);
  visit("cubic_coeff_a", cubic_coeff_a);
  visit("extrapolation_value", extrapolation_value);
}

void Resize::infer(Inference& facts) const {
  require_float(facts, kScales);
  require_integer(facts, kSizes);
  const size_t source = find_source(facts);
  const bool tells_rank = axes.empty() && !facts.fact(kX).shape;
  const size_t rank =
      tells_rank ? std::min<size_t>(product(facts.shape(source)).value(), Shape::kCapacity) : facts.rank(kX);
  const Dims x = facts.shape_of_rank(kX, rank);
  resolve_axes(axes, rank);
  const auto count = static_cast<int64_t>(listed_count(*this, rank));
  require_element_count(facts, source, count);
  if (coordinates == Coordinates::kTfCrop) {
    if (!facts.has(kRoi)) throw invalid_model("tf_crop_and_resize needs the input roi");
    require_element_count(facts, kRoi, 2 * count);
  }
  const std::optional<Dims> extents = listed_extents(*this, facts, x, source);
  Dims y = x;
  for (int64_t slot = 0; slot < count; ++slot) {
    const size_t axis = listed_axis(*this, slot, rank);
    y[axis] = extents ? (*extents)[slot] : Dim::unknown(x[axis].typical());
  }
  if (product(x) == 0 && differ(product(y), 0)) throw invalid_model("the empty shape {} cannot grow to {}", x, y);
  facts.set(0, facts.dtype(kX), y);
}

ResizeAxis Resize::resolve(const Evaluation& tensors, size_t axis) const {
  const Shape& x = tensors.input(kX).shape;
  ResizeAxis result{.input_extent = x[axis], .output_extent = tensors.output(0).shape[axis]};
  const auto count = static_cast<int64_t>(listed_count(*this, x.size()));
  int64_t slot = 0;
  while (slot < count && listed_axis(*this, slot, x.size()) != axis) ++slot;
  if (slot == count || tensors.output(0).size() == 0) return result;

  // A blend hardly feels the last bit of a scale, but the choice of the nearest pixel does.
  const auto read = [&](size_t input, int64_t position) {
    const auto value = tensors.scalar<double>(input, 0, position);
    return mode == Mode::kNearest ? intended_fraction(value) : value;
  };
  if (!tensors.has(kSizes) || tensors.input(kSizes).size() == 0) {
    result.scale = read(kScales, slot);
  } else if (keep_aspect_ratio_policy == AspectPolicy::kStretch) {
    result.scale = static_cast<double>(result.output_extent) / static_cast<double>(result.input_extent);
  } else {
    Shape sizes;
    for (int64_t i = 0; i < count; ++i) sizes.push_back(tensors.scalar<int64_t>(kSizes, 0, i));
    result.scale = common_scale(*this, x, sizes);
  }
  if (coordinates == Coordinates::kTfCrop) {
    result.roi_start = read(kRoi, slot);
    result.roi_end = read(kRoi, count + slot);
  }
  result.is_identity = result.scale == 1 && result.roi_start == 0 && result.roi_end == 1;
  if (mode != Mode::kNearest && !result.is_identity) {
    result.taps = 2 * static_cast<int64_t>(std::ceil((mode == Mode::kCubic ? 2 : 1) / filter_scale(*this, result)));
  }
  return result;
}

void Resize::tabulate(const ResizeAxis& axis, std::span<int64_t> indices, std::span<double> weights) const {
  for (int64_t position = 0; position < axis.output_extent; ++position) {
    const double coordinate = mode == Mode::kNearest && nearest_mode == Rounding::kInFloat32
                                  ? pixel_in_float32(coordinates, axis, position)
                                  : snapped(source_coordinate(coordinates, axis, position), axis);
    const bool is_inside =
        coordinate >= 0 && static_cast<float>(coordinate) <= static_cast<float>(axis.input_extent - 1);
    if (axis.is_identity || (coordinates == Coordinates::kTfCrop && !is_inside)) {
      std::fill_n(&indices[position * axis.taps], axis.taps, axis.is_identity ? position : kOutside);
      std::fill_n(&weights[position * axis.taps], axis.taps, axis.is_identity ? 1 : 0);
    } else {
      tabulate_position(*this, axis, coordinate, &indices[position * axis.taps], &weights[position * axis.taps]);
    }
  }
}

void register_resize_ops(OpRegistry& registry) { registry.add<Resize>(); }

}  // namespace fractile
