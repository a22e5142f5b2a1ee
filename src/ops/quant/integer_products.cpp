// Matrix products and convolutions of 8-bit codes. The sums are int32 where they are the result, and else doubles,
// which hold them exactly.
#include <algorithm>
#include <numeric>

#include "ops/math/matmul.hpp"
#include "ops/quant/quantize.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"

namespace fractile {
namespace {

// The positions of an operand and of its zero point among a node's inputs.
struct Operand {
  size_t codes;
  size_t zero_point;
};

// A scale or a zero point, in a shape that broadcasts to what it applies to.
struct Parameter {
  size_t input;
  Shape shape;
};

enum class Floats { kRefused, kAllowed };

void require_operand(const Inference& facts, Operand operand, Floats floats = Floats::kRefused) {
  const DType dtype = facts.dtype(operand.codes);
  if (floats == Floats::kRefused) require_integer(facts, operand.codes);
  if (bit_width(dtype) != 8 || dtype == DType::kBool) {
    throw invalid_model("input {} must hold 8-bit numbers, but is {}", operand.codes, facts.fact(operand.codes));
  }
  require_dtype(facts, operand.zero_point, dtype);
}

bool is_single(const Inference& facts, size_t input) {
  return !facts.has(input) || !differ(product(facts.shape(input)), 1);
}

// `depth_from_end` is 1 for A and 2 for B: a parameter does not vary along the axis that is summed.
void require_per_line(const Inference& facts, size_t input, size_t matrix_input, size_t depth_from_end) {
  if (!facts.has(input)) return;
  Dims lines = facts.shape(matrix_input);
  Dims shape = facts.shape(input);
  if (product(shape) == 1) return;
  lines[lines.size() - std::min(depth_from_end, lines.size())] = 1;
  if (shape.size() == 1 && depth_from_end == 1) shape.emplace_back(1);
  require_broadcastable(shape, lines, text("input {}", input));
}

Shape shape_unless_single(const Evaluation& tensors, size_t input) {
  return tensors.has(input) && tensors.input(input).size() != 1 ? tensors.input(input).shape : Shape{};
}

// A vector is laid along the axis that has `later_axes` after it.
Parameter along(const Evaluation& tensors, size_t input, size_t later_axes) {
  Shape shape = shape_unless_single(tensors, input);
  const size_t rank = shape.size() == 1 ? later_axes + 1 : 0;
  while (shape.size() < rank) shape.push_back(1);
  return {input, shape};
}

int64_t position(const RunOperand& operand, int64_t i) { return operand.offset + (operand.repeats ? 0 : i); }

// The codes less their zero points.
const double* centred(Evaluation& tensors, Operand operand, size_t later_axes) {
  const TensorView& codes = tensors.input(operand.codes);
  double* values = tensors.scratch<double>(codes.size()).data();
  convert(codes.dtype, codes.data, DType::kFloat64, values, codes.size());
  if (!tensors.has(operand.zero_point)) return values;
  const auto zero_points = tensors.read<double>(operand.zero_point);
  for_each_run(codes.shape, {along(tensors, operand.zero_point, later_axes).shape}, [&](const Run& run) {
    for (int64_t i = 0; i < run.length; ++i) values[run.start + i] -= zero_points[position(run.operands[0], i)];
  });
  return values;
}

// Writes the sums, which have `shape`, to output 0. The output's zero point is the input after its scale.
void requantize(Evaluation& tensors, const double* sums, const Shape& shape, const Parameter& a_scale,
                const Parameter& b_scale, size_t y_scale_input) {
  const auto a = tensors.read<float>(a_scale.input);
  const auto b = tensors.read<float>(b_scale.input);
  const auto y_scale = tensors.scalar<float>(y_scale_input);
  const auto zero_point = tensors.scalar<double>(y_scale_input + 1);
  const Quantizer quantize(tensors.output(0).dtype);
  for_each_run(shape, {a_scale.shape, b_scale.shape}, [&](const Run& run) {
    Chunk<double> codes;
    for (int64_t i = 0; i < run.length; ++i) {
      const float factor = a[position(run.operands[0], i)] * b[position(run.operands[1], i)] / y_scale;
      codes[i] = quantize(static_cast<float>(sums[run.start + i]) * factor, zero_point);
    }
    store_chunk(codes, run, tensors.output(0), Overflow::kSaturate);
  });
}

void infer_product(Inference& facts, Operand a, Operand b, DType dtype, Floats floats) {
  facts.set_dtype(0, dtype);
  require_operand(facts, a, floats);
  require_operand(facts, b, floats);
  facts.set(0, dtype, matmul_shape(facts.shape(a.codes), facts.shape(b.codes)));
  require_per_line(facts, a.zero_point, a.codes, 1);
  require_per_line(facts, b.zero_point, b.codes, 2);
}

// Gives the shape of the sums, in which a vector operand keeps an axis.
Shape sum_products(Evaluation& tensors, Operand a, Operand b, double* sums) {
  const MatMulGeometry geometry = matmul_geometry(tensors.input(a.codes).shape, tensors.input(b.codes).shape);
  multiply(geometry, centred(tensors, a, 1), centred(tensors, b, 0), sums);
  Shape shape = geometry.batch;
  shape.push_back(geometry.m);
  shape.push_back(geometry.n);
  return shape;
}

void infer_convolution(Inference& facts, const Conv& conv, Operand x, Operand w, DType dtype,
                       std::initializer_list<size_t> per_channel) {
  facts.set_dtype(0, dtype);
  require_operand(facts, x);
  require_operand(facts, w);
  require_element_count(facts, x.zero_point, 1);
  const Dims y = conv.output_shape(facts, x.codes, w.codes);
  facts.set(0, dtype, y);
  for (size_t input : per_channel) {
    if (!is_single(facts, input)) require_shape(facts, input, {y[1]});
  }
}

void add_convolution(Evaluation& tensors, const Conv& conv, Operand x, Operand w, double* sums) {
  const Shape& w_shape = tensors.input(w.codes).shape;
  conv.accumulate(tensors, tensors.input(x.codes).shape, centred(tensors, x, 0), w_shape,
                  centred(tensors, w, w_shape.size() - 1), sums);
}

// The elements of an input of int8 or uint8, or zeros if it is absent.
class Codes {
 public:
  Codes(const Evaluation& tensors, size_t input)
      : bytes_(tensors.has(input) ? static_cast<const std::uint8_t*>(tensors.input(input).data) : nullptr),
        flip_(tensors.has(input) && tensors.input(input).dtype == DType::kInt8 ? 0x80 : 0) {}

  int operator[](int64_t index) const { return bytes_ != nullptr ? (bytes_[index] ^ flip_) - flip_ : 0; }

 private:
  const std::uint8_t* bytes_;
  int flip_;
};

// Output 0, which is int32, as zeros that may wrap.
std::uint32_t* cleared_sums(const Evaluation& tensors) {
  auto* sums = static_cast<std::uint32_t*>(tensors.output(0).data);
  std::fill_n(sums, tensors.output(0).size(), 0);
  return sums;
}

int64_t offset_at(const Shape& index, const Shape& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

void require_requantization(const Inference& facts, std::initializer_list<size_t> scales, size_t y_scale,
                            Floats floats) {
  for (size_t input : scales) require_float(facts, input);
  require_float(facts, y_scale);
  require_operand(facts, {y_scale + 1, y_scale + 1}, floats);
  for (size_t input : {y_scale, y_scale + 1}) require_element_count(facts, input, 1);
}

}  // namespace

void MatMulInteger::infer(Inference& facts) const {
  infer_product(facts, {kA, kAZeroPoint}, {kB, kBZeroPoint}, DType::kInt32, Floats::kRefused);
}

void MatMulInteger::reference(Evaluation& tensors) const {
  if (tensors.output(0).size() == 0) return;
  const MatMulGeometry g = matmul_geometry(tensors.input(kA).shape, tensors.input(kB).shape);
  const size_t rank = g.batch.size();
  const auto strides_of = [&](const Parameter& zero_points) {
    return broadcast_strides(zero_points.shape, dense_strides(zero_points.shape), rank + 2);
  };
  const Shape row_strides = strides_of(along(tensors, kAZeroPoint, 1));
  const Shape column_strides = strides_of(along(tensors, kBZeroPoint, 0));
  const Codes a(tensors, kA), b(tensors, kB), a_zeros(tensors, kAZeroPoint), b_zeros(tensors, kBZeroPoint);
  std::uint32_t* __restrict row = cleared_sums(tensors);
  Shape index = Shape::filled(rank, 0);
  do {
    const int64_t first_of_a = offset_at(index, g.a_batch_strides);
    const int64_t first_of_b = offset_at(index, g.b_batch_strides);
    const int64_t first_b_zero = offset_at(index, column_strides);
    for (int64_t i = 0; i < g.m; ++i, row += g.n) {
      const int a_zero = a_zeros[offset_at(index, row_strides) + i * row_strides[rank]];
      std::uint32_t total = 0;
      for (int64_t k = 0; k < g.k; ++k) {
        const int factor = a[first_of_a + i * g.k + k] - a_zero;
        total += factor;
        for (int64_t j = 0, n = g.n; j < n; ++j) row[j] += factor * b[first_of_b + k * n + j];
      }
      for (int64_t j = 0; j < g.n; ++j) row[j] -= total * b_zeros[first_b_zero + j * column_strides[rank + 1]];
    }
  } while (next_index(index, g.batch));
}

double MatMulInteger::flops(const Evaluation& shapes) const { return MatMul().flops(shapes); }

void QLinearMatMul::infer(Inference& facts) const {
  require_requantization(facts, {kAScale, kBScale}, kYScale, Floats::kAllowed);
  infer_product(facts, {kA, kAZeroPoint}, {kB, kBZeroPoint}, facts.dtype(kYZeroPoint), Floats::kAllowed);
  require_per_line(facts, kAScale, kA, 1);
  require_per_line(facts, kBScale, kB, 2);
}

void QLinearMatMul::reference(Evaluation& tensors) const {
  double* sums = tensors.scratch<double>(tensors.output(0).size()).data();
  const Shape shape = sum_products(tensors, {kA, kAZeroPoint}, {kB, kBZeroPoint}, sums);
  requantize(tensors, sums, shape, along(tensors, kAScale, 1), along(tensors, kBScale, 0), kYScale);
}

double QLinearMatMul::flops(const Evaluation& shapes) const {
  return 2 * static_cast<double>(shapes.output(0).size()) * static_cast<double>(shapes.input(0).shape.back());
}

void ConvInteger::infer(Inference& facts) const {
  infer_convolution(facts, conv, {kX, kXZeroPoint}, {kW, kWZeroPoint}, DType::kInt32, {kWZeroPoint});
}

void ConvInteger::reference(Evaluation& tensors) const {
  constexpr int64_t kBlockPositions = 256;
  std::uint32_t* const sums = cleared_sums(tensors);
  const Shape& x_shape = tensors.input(kX).shape;
  const Shape& w_shape = tensors.input(kW).shape;
  if (tensors.output(0).size() == 0 || w_shape.product() == 0) return;
  const WindowGeometry windows = conv.geometry(x_shape, w_shape);
  const int64_t positions = windows.output.product();
  const int64_t taps = windows.kernel.product();
  const Codes x(tensors, kX), w(tensors, kW), w_zeros(tensors, kWZeroPoint);
  const int x_zero = Codes(tensors, kXZeroPoint)[0];
  const bool has_one_zero = shape_unless_single(tensors, kWZeroPoint).empty();
  const auto offsets = tensors.scratch<int64_t>(taps * std::min(kBlockPositions, positions));
  for (int64_t first = 0; first < positions; first += kBlockPositions) {
    const int64_t count = std::min(kBlockPositions, positions - first);
    locate_taps(windows, first, count, offsets.first(taps * count));
    for (int64_t plane = 0; plane < x_shape[0] * w_shape[0]; ++plane) {
      const int64_t filter = plane % w_shape[0];
      for (int64_t term = 0; term < w_shape[1] * taps; ++term) {
        const int weight = w[filter * w_shape[1] * taps + term] - w_zeros[has_one_zero ? 0 : filter];
        const int64_t source = (plane / (w_shape[0] / conv.group) * w_shape[1] + term / taps) * windows.input.product();
        for (int64_t i = 0; i < count; ++i) {
          const int64_t offset = offsets[term % taps * count + i];
          if (offset != kInPadding) sums[plane * positions + first + i] += weight * (x[source + offset] - x_zero);
        }
      }
    }
  }
}

void QLinearConv::infer(Inference& facts) const {
  require_requantization(facts, {kXScale, kWScale}, kYScale, Floats::kRefused);
  require_element_count(facts, kXScale, 1);
  require_dtype(facts, kBias, DType::kInt32);
  infer_convolution(facts, conv, {kX, kXZeroPoint}, {kW, kWZeroPoint}, facts.dtype(kYZeroPoint),
                    {kWScale, kWZeroPoint});
  require_shape(facts, kBias, {facts.shape(kW)[0]});
}

void QLinearConv::reference(Evaluation& tensors) const {
  const Shape& shape = tensors.output(0).shape;
  const auto sums = tensors.scratch<double>(shape.product());
  const auto bias = tensors.read<double>(kBias);
  const AxisSplit split(shape, 1);
  for (int64_t plane = 0; !sums.empty() && plane < split.outer * split.extent; ++plane) {
    std::fill_n(&sums[plane * split.inner], split.inner, bias.empty() ? 0 : bias[plane % split.extent]);
  }
  add_convolution(tensors, conv, {kX, kXZeroPoint}, {kW, kWZeroPoint}, sums.data());
  requantize(tensors, sums.data(), shape, {kXScale, {}}, along(tensors, kWScale, shape.size() - 2), kYScale);
}

double QLinearConv::flops(const Evaluation& shapes) const {
  return 2 * static_cast<double>(shapes.output(0).size()) * static_cast<double>(shapes.input(kW).shape.product(1));
}

void register_quantized_products_ops(OpRegistry& registry) {
  registry.add<MatMulInteger, QLinearMatMul, ConvInteger, QLinearConv>();
}

}  // namespace fractile
