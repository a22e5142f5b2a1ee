#include "ops/nn/conv.hpp"

#include <algorithm>
#include <cmath>

#include "ops/math/matmul.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// A convolution is a matrix product with the unfolded windows, taken this many positions at a time.
constexpr int64_t kBlockPositions = 64;

Dims spatial(const Dims& shape) { return {shape.begin() + 2, shape.end()}; }

// The shapes of X and W. Either tells the other's rank.
std::pair<Dims, Dims> operand_shapes(const Inference& facts, size_t x_input, size_t w_input, int64_t group) {
  if (group < 1) throw invalid_model("attribute \"group\" must be at least 1, but is {}", group);
  const size_t known = facts.fact(w_input).shape ? w_input : x_input;
  const size_t rank = facts.rank(known);
  if (rank < 3) throw invalid_model("input {} must have at least 3 axes, but is {}", known, facts.fact(known));
  return {facts.shape_of_rank(x_input, rank), facts.shape_of_rank(w_input, rank)};
}

void require_groups(const Dim& channels, int64_t groups) {
  if (channels.is_constant() && channels.value() % groups != 0) {
    throw invalid_model("{} channels do not divide into {} groups", channels, groups);
  }
}

void require_same_floats(const Inference& facts) {
  require_float(facts, 0);
  for (size_t input = 1; input < facts.input_count(); ++input) require_dtype(facts, input, facts.dtype(0));
}

void require_bias(const Inference& facts, size_t input, const Dim& channels) {
  if (facts.has(input)) unify(facts.shape_of_rank(input, 1)[0], channels, "the bias's length and the output channels");
}

// Output 0, with each plane set to its channel's bias.
std::span<double> start_from_bias(Evaluation& tensors, size_t bias_input) {
  const auto bias = tensors.read<double>(bias_input);
  const auto y = tensors.write<double>(0);
  const AxisSplit split(tensors.output(0).shape, 1);
  for (int64_t plane = 0; !y.empty() && plane < split.outer * split.extent; ++plane) {
    std::fill_n(&y[plane * split.inner], split.inner, bias.empty() ? 0 : bias[plane % split.extent]);
  }
  return y;
}

// Each weight meets each position of `image` once.
double product_flops(const Shape& image, const Shape& w) {
  return 2 * static_cast<double>(image.product()) * static_cast<double>(w.product(1));
}

// Calls visit(first_position, count, offsets) for each block of the geometry's output, with locate_taps()'s table.
void for_each_block(Evaluation& tensors, const WindowGeometry& geometry,
                    FunctionRef<void(int64_t, int64_t, std::span<const int64_t>)> visit) {
  const int64_t positions = geometry.output.product();
  const int64_t taps = geometry.kernel.product();
  const auto table = tensors.scratch<int64_t>(taps * std::min(kBlockPositions, positions));
  for (int64_t first = 0; first < positions; first += kBlockPositions) {
    const int64_t count = std::min(kBlockPositions, positions - first);
    locate_taps(geometry, first, count, table.first(taps * count));
    visit(first, count, table.first(taps * count));
  }
}

Dim transposed_extent(const ConvTranspose& op, size_t axis, const Dim& input, const Dim& unpadded) {
  if (!op.output_shape.empty()) return op.output_shape[axis];
  if (op.window.is_same()) return input * op.window.stride(axis);
  return unpadded - op.window.pad_begin(axis) - op.window.pad_end(axis);
}

Dim unpadded_extent(const ConvTranspose& op, size_t axis, const Dim& input, const Dim& kernel) {
  const int64_t extra = op.output_padding.empty() ? 0 : op.output_padding[axis];
  return (input - 1) * op.window.stride(axis) + op.window.reach(axis, kernel) + extra;
}

}  // namespace

void Conv::attributes(AttributeVisitor& visit) {
  window.attributes(visit);
  visit("group", group);
}

Dims Conv::output_shape(const Inference& facts, size_t x_input, size_t w_input) const {
  const auto [x, w] = operand_shapes(facts, x_input, w_input, group);
  if (differ(x[1], w[1] * group)) {
    throw invalid_model("X has shape {}, but weights of shape {} with group {} take {} channels", x, w, group,
                        w[1] * group);
  }
  require_groups(w[0], group);
  Dims y = window.output_extents(spatial(x), spatial(w));
  y.insert(y.begin(), {x[0], w[0]});
  return y;
}

void Conv::infer(Inference& facts) const {
  require_same_floats(facts);
  const Dims y = output_shape(facts, 0, 1);
  require_bias(facts, 2, y[1]);
  facts.set(0, facts.dtype(0), y);
}

template <class T>
void Conv::accumulate(Evaluation& tensors, const Shape& x_shape, const T* x, const Shape& w_shape, const T* w,
                      T* y) const {
  if (x_shape[0] == 0 || w_shape.product() == 0) return;
  const WindowGeometry windows = geometry(x_shape, w_shape);
  const int64_t plane_size = windows.input.product();
  const int64_t positions = windows.output.product();
  const int64_t filters = w_shape[0] / group;
  const int64_t depth = w_shape.product(1);
  T* const columns = tensors.scratch<T>(depth * std::min(kBlockPositions, positions)).data();
  for_each_block(tensors, windows, [&](int64_t first, int64_t count, std::span<const int64_t> offsets) {
    const T* plane = x;
    for (int64_t slice = 0; slice < x_shape[0] * group; ++slice) {
      T* next = columns;
      for (int64_t channel = 0; channel < w_shape[1]; ++channel, plane += plane_size) {
        for (int64_t offset : offsets) *next++ = offset == kInPadding ? 0 : plane[offset];
      }
      multiply_add<T>(filters, count, depth, {w + slice % group * filters * depth, depth}, {columns, count},
                      {y + slice * filters * positions + first, positions});
    }
  });
}
template void Conv::accumulate(Evaluation&, const Shape&, const double*, const Shape&, const double*, double*) const;
template void Conv::accumulate(Evaluation&, const Shape&, const int64_t*, const Shape&, const int64_t*, int64_t*) const;

void Conv::reference(Evaluation& tensors) const {
  accumulate(tensors, tensors.input(0).shape, tensors.read<double>(0).data(), tensors.input(1).shape,
             tensors.read<double>(1).data(), start_from_bias(tensors, 2).data());
}

double Conv::flops(const Evaluation& shapes) const {
  return product_flops(shapes.output(0).shape, shapes.input(1).shape);
}

void ConvTranspose::attributes(AttributeVisitor& visit) {
  window.attributes(visit);
  visit("group", group);
  visit("output_padding", output_padding);
  visit("output_shape", output_shape);
}

void ConvTranspose::infer(Inference& facts) const {
  require_same_floats(facts);
  const auto [x, w] = operand_shapes(facts, 0, 1, group);
  window.check(spatial(w));
  require_window_list("output_padding", output_padding, x.size() - 2, 0);
  require_window_list("output_shape", output_shape, x.size() - 2, 0);
  require_groups(unify(x[1], w[0], "the channels of X and of the weights"), group);
  Dims y = {x[0], w[1] * group};
  for (size_t axis = 0; axis < x.size() - 2; ++axis) {
    y.push_back(transposed_extent(*this, axis, x[axis + 2], unpadded_extent(*this, axis, x[axis + 2], w[axis + 2])));
  }
  require_bias(facts, 2, y[1]);
  facts.set(0, facts.dtype(0), y);
}

WindowGeometry ConvTranspose::geometry(const Shape& x, const Shape& w) const {
  WindowGeometry geometry{.output = x.slice(2), .kernel = w.slice(2)};
  for (size_t axis = 0; axis < x.size() - 2; ++axis) {
    const Dim unpadded = unpadded_extent(*this, axis, x[axis + 2], w[axis + 2]);
    const int64_t extent = transposed_extent(*this, axis, x[axis + 2], unpadded).value();
    const int64_t total = unpadded.value() - extent;
    // An output that is longer than the windows cover grows at its end.
    const bool is_automatic = window.is_same() || !output_shape.empty();
    const int64_t begin = is_automatic ? window.leading_share(std::max<int64_t>(total, 0)) : window.pad_begin(axis);
    geometry.input.push_back(extent);
    geometry.strides.push_back(window.stride(axis));
    geometry.dilations.push_back(window.dilation(axis));
    geometry.pads_begin.push_back(begin);
    geometry.pads_end.push_back(total - begin);
  }
  return geometry;
}

void ConvTranspose::reference(Evaluation& tensors) const {
  const auto y = start_from_bias(tensors, 2);
  const auto x = tensors.read<double>(0);
  if (x.empty() || y.empty()) return;
  const auto w = tensors.read<double>(1);
  const Shape& x_shape = tensors.input(0).shape;
  const Shape& w_shape = tensors.input(1).shape;
  const WindowGeometry windows = geometry(x_shape, w_shape);
  const int64_t plane_size = windows.input.product();
  const int64_t positions = windows.output.product();
  const int64_t channels = w_shape[0] / group;
  const int64_t rows = w_shape.product(1);
  double* const columns = tensors.scratch<double>(rows * std::min(kBlockPositions, positions)).data();
  for_each_block(tensors, windows, [&](int64_t first, int64_t count, std::span<const int64_t> offsets) {
    double* plane = y.data();
    for (int64_t slice = 0; slice < x_shape[0] * group; ++slice) {
      std::fill_n(columns, rows * count, 0);
      multiply_add<double>(rows, count, channels, {&w[slice % group * channels * rows], 1, rows},
                           {&x[slice * channels * positions + first], positions}, {columns, count});
      const double* next = columns;
      for (int64_t filter = 0; filter < w_shape[1]; ++filter, plane += plane_size, next += offsets.size()) {
        for (size_t i = 0; i < offsets.size(); ++i) {
          if (offsets[i] != kInPadding) plane[offsets[i]] += next[i];
        }
      }
    }
  });
}

double ConvTranspose::flops(const Evaluation& shapes) const {
  return product_flops(shapes.input(0).shape, shapes.input(1).shape);
}

void register_conv_ops(OpRegistry& registry) { registry.add<Conv, ConvTranspose>(); }

}  // namespace fractile
