// Primitives that resize or sample an image.
#include <numeric>
#include <utility>

#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

// Of the axes after N and C. One of `scales` and `sizes` is null.
Value* resized(const Call& call, size_t axes, Value* scales, Value* sizes, std::string_view mode,
               std::string_view coordinates) {
  std::vector<int64_t> spatial(axes);
  std::iota(spatial.begin(), spatial.end(), 2);
  return call("Resize", {call[0].tensor(), nullptr, scales, sizes},
              {{"mode", std::string(mode)},
               {"coordinate_transformation_mode", std::string(coordinates)},
               {"nearest_mode", std::string("in_float32")},
               {"axes", spatial}});
}

std::string_view coordinates_of(const Call& call) {
  if (call.option(2, "align_corners").flag()) return "align_corners";
  return call.option(3, "half_pixel_centers").flag() ? "half_pixel" : "asymmetric";
}

template <OpName kMode>
Operand resize(const Call& call) {
  return resized(call, 2, nullptr, call.option(1, "size").vector(), kMode.text, coordinates_of(call));
}

// MindSpore reads its cubic's weights from a table of 1,024 steps, which is 5e-4 from Resize's exact ones. With
// half-pixel centres it takes another cubic, and leaves out the taps past the edge. `axis` is -1 or -2.
Value* resized_by_cubic(const Call& call, Value* x, int64_t axis, const Argument& size) {
  constexpr double kSteps = 1024;
  const std::string_view coordinates = coordinates_of(call);
  const bool has_half_pixels = coordinates == "half_pixel";
  const auto real = [&](double value) { return call.builder().scalar(value, DType::kFloat32); };
  const auto plus = [&](Value* value, double addend) { return call("Add", {value, real(addend)}); };
  Value* extent = call.cast(call.extent(x, axis), DType::kFloat32);
  Value* count = size.scalar(DType::kFloat32);
  Value* scale = coordinates == "align_corners"
                     ? call("Div", {plus(extent, -1), call("Max", {plus(count, -1), real(1)})})
                     : call("Div", {extent, count});
  const double shift = has_half_pixels ? 0.5 : 0;
  Value* outputs = call.unsqueeze(call("Range", {real(0), count, real(1)}), {1});
  Value* centres = plus(call("Mul", {plus(outputs, shift), scale}), -shift);
  Value* taps = call("Add", {call("Floor", {centres}), call("Range", {real(-1), real(3), real(1)})});
  Value* distances =
      call("Abs", {call("Sub", {call.times(call("Round", {call.times(centres, kSteps)}), 1 / kSteps), taps})});
  const auto polynomial = [&](std::initializer_list<double> coefficients) {
    Value* sum = real(0);
    for (const double coefficient : coefficients) sum = plus(call("Mul", {sum, distances}), coefficient);
    return sum;
  };
  const double a = has_half_pixels ? -0.5 : -0.75;
  Value* weights = call("Where", {call("Less", {distances, real(1)}), polynomial({a + 2, -a - 3, 0, 1}),
                                  polynomial({a, -5 * a, 8 * a, -4 * a})});
  Value* inside = call("Min", {call("Max", {taps, real(0)}), plus(extent, -1)});
  if (has_half_pixels) {
    weights = call("Where", {call("Equal", {inside, taps}), weights, real(0)});
    weights = call("Div", {weights, call("ReduceSum", {weights, call.ints({1})})});
  }
  weights = call.cast(axis == -1 ? weights : call.unsqueeze(weights, {2}), x->dtype());
  Value* gathered = call("Gather", {x, call.cast(inside, DType::kInt64)}, {{"axis", axis}});
  return call("ReduceSum", {call("Mul", {gathered, weights}), call.ints({axis})}, {{"keepdims", 0}});
}

Operand resize_cubic(const Call& call) {
  const std::vector<Argument> size = call[1].items();
  if (size.size() != 2) throw call[1].misfit("two extents");
  return resized_by_cubic(call, resized_by_cubic(call, call[0].tensor(), -2, size[0]), -1, size[1]);
}

Operand resize_line(const Call& call) {
  return resized(call, 1, nullptr, call[1].vector(), "linear",
                 call[2].word({"asymmetric", "align_corners", "half_pixel"}));
}

// These take either sizes or scales. With aligned corners, the scales only decide the sizes.
template <size_t kAxes, OpName kMode>
Operand upsample(const Call& call) {
  const bool aligns_corners = call[3].flag();
  Value* sizes = call[1] ? call[1].vector() : nullptr;
  Value* scales = call[1] ? nullptr : call[2].tensor(DType::kFloat32);
  if (aligns_corners && sizes == nullptr) {
    Value* extents = call.cast(call.extents(call[0].tensor(), 2, kAxes + 2), DType::kFloat32);
    sizes = call.cast(call("Mul", {extents, std::exchange(scales, nullptr)}), DType::kInt64);
  }
  if (std::string_view(kMode.text) == "nearest") return resized(call, kAxes, scales, sizes, "nearest", "asymmetric");
  return resized(call, kAxes, scales, sizes, kMode.text, aligns_corners ? "align_corners" : "half_pixel");
}

Operand sample_grid(const Call& call) {
  const bool is_nearest = call.option(2, "interpolation_mode").word({"bilinear", "nearest"}) == "nearest";
  return call("GridSample", {call[0].tensor(), call[1].tensor()},
              {{"mode", std::string(is_nearest ? "nearest" : "linear")},
               {"padding_mode", std::string(call.option(3, "padding_mode").word({"zeros", "border", "reflection"}))},
               {"align_corners", call.option(4, "align_corners").integer(0)}});
}

Operand affine_grid(const Call& call) {
  return call("AffineGrid", {call[0].tensor(), call[1].vector()},
              {{"align_corners", call.option(2, "align_corners").integer(0)}});
}

}  // namespace

Primitives resampling_primitives() {
  return {
      {"AffineGrid", {affine_grid}},
      {"GridSampler2D", {sample_grid}},
      {"GridSampler3D", {sample_grid}},
      {"ResizeBicubic", {resize_cubic}},
      {"ResizeBilinearV2", {resize<"linear">}},
      {"ResizeLinear1D", {resize_line}},
      {"ResizeNearestNeighbor", {resize<"nearest">}},
      {"ResizeNearestNeighborV2", {resize<"nearest">}},
      {"UpsampleBicubic2D", {upsample<2, "cubic">}},
      {"UpsampleBilinear2D", {upsample<2, "linear">}},
      {"UpsampleLinear1D", {upsample<1, "linear">}},
      {"UpsampleNearest1D", {upsample<1, "nearest">}},
      {"UpsampleNearest2D", {upsample<2, "nearest">}},
      {"UpsampleNearest3D", {upsample<3, "nearest">}},
      {"UpsampleTrilinear3D", {upsample<3, "linear">}},
  };
}

}  // namespace fractile::mindir
