#include "ops/quant/quantize.hpp"

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"

namespace fractile {
namespace {

// QuantizeLinear and DequantizeLinear number their inputs alike.
using enum QuantizeLinear::Input;

void visit_granularity(AttributeVisitor& visit, Granularity& granularity) {
  visit("axis", granularity.axis);
  visit("block_size", granularity.block_size);
}

void check_granularity(const Inference& facts, const Granularity& granularity) {
  const auto [axis, block_size] = granularity;
  if (block_size < 0) throw invalid_model("attribute \"block_size\" must not be negative, but is {}", block_size);
  require_number(facts, kScale);
  const Dim count = product(facts.shape(kScale));
  require_element_count(facts, kZeroPoint, count);
  if (!count.is_constant() || count == 1) return;
  Dims expected = facts.shape(kX);
  const size_t along = resolve_axis(axis, expected.size());
  if (block_size == 0) {
    expected = {Dim(expected[along])};
  } else {
    expected[along] = ceil_div(expected[along], Dim(block_size));
  }
  require_shape(facts, kScale, expected);
  require_shape(facts, kZeroPoint, expected);
}

// Covers input X with runs whose operand 0 is their place among the scales and the zero points.
void for_each_scaled_run(const Evaluation& tensors, const Granularity& granularity,
                         FunctionRef<void(const Run&)> visit) {
  const Shape& shape = tensors.input(kX).shape;
  if (tensors.input(kScale).size() == 1 || shape.product() == 0) return for_each_run(shape, {Shape{}}, visit);
  const AxisSplit split(shape, resolve_axis(granularity.axis, shape.size()));
  if (granularity.block_size == 0) {
    return for_each_run({split.outer, split.extent, split.inner}, {Shape{split.extent, 1}}, visit);
  }
  int64_t first_scale = 0;
  for (int64_t row = 0; row < split.outer * split.extent; first_scale += split.inner) {
    const int64_t rows = std::min(granularity.block_size, split.extent - row % split.extent);
    for_each_run({rows, split.inner}, {Shape{split.inner}}, [&](Run run) {
      run.start += row * split.inner;
      run.operands[0].offset += first_scale;
      visit(run);
    });
    row += rows;
  }
}

struct ScaledChunk {
  ScaledChunk(const Evaluation& tensors, const Run& run) {
    load_chunk(tensors.input(kX), {run.start}, run.length, x);
    load_chunk(tensors.input(kScale), run.operands[0], run.length, scale);
    if (!tensors.has(kZeroPoint)) std::fill_n(zero_point.begin(), run.length, 0);
    if (tensors.has(kZeroPoint)) load_chunk(tensors.input(kZeroPoint), run.operands[0], run.length, zero_point);
  }
  Chunk<double> x;
  Chunk<double> scale;
  Chunk<double> zero_point;
};

// A quotient or product that is taken in double and then rounded to a narrower float is that float's own.
void round_to(DType dtype, Chunk<double>& chunk, int64_t length) {
  Chunk<double> narrow;
  convert(DType::kFloat64, chunk.data(), dtype, narrow.data(), length);
  convert(dtype, narrow.data(), DType::kFloat64, chunk.data(), length);
}

bool is_arithmetic_float(DType dtype) { return is_float(dtype) && bit_width(dtype) >= 16; }

void require_codes(DType dtype) {
  if (dtype == DType::kBool || is_arithmetic_float(dtype) || bit_width(dtype) > 32) {
    throw invalid_model("{} is not a quantised type", dtype);
  }
}

bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

bool has_one_scale(const Node& node) {
  const Fact& scale = node.input(kScale)->fact;
  return scale.shape && product(*scale.shape) == 1;
}

// Of a tensor that a run computes.
Encoding linear_encoding(const Node& node, DType codes) {
  if (!is_byte(codes) || node.input(kScale)->dtype() != DType::kFloat32 || !has_one_scale(node)) return {};
  const Tensor& scale = node.input(kScale)->fact.constant;
  const Value* zero_point = node.input(kZeroPoint);
  if (!scale || !std::isnormal(to_vector<float>(scale)[0]) || (zero_point != nullptr && !zero_point->fact.constant))
    return {.scheme = Encoding::Scheme::kLinear, .codes = codes, .is_carried = true};
  return {.scheme = Encoding::Scheme::kLinear,
          .codes = codes,
          .scale = to_vector<float>(scale)[0],
          .zero_point = zero_point != nullptr ? to_vector<int>(zero_point->fact.constant)[0] : 0};
}

}  // namespace

Encoding QuantizeLinear::rounding(const Node& node) const {
  const Encoding encoding = linear_encoding(node, node.output()->dtype());
  const bool divides_in_float32 = precision == DType::kUndefined || precision == DType::kFloat32;
  return node.input(kX)->dtype() == DType::kFloat32 && divides_in_float32 && !encoding.is_carried ? encoding
                                                                                                  : Encoding();
}

Encoding DequantizeLinear::encoding(const Node& node) const {
  constexpr int64_t kLongestBlock = 1024;  // The last one is padded.
  const DType codes = node.input(kX)->dtype();
  if (!node.output()->fact.is_constant()) return linear_encoding(node, codes);
  if (!is_integer(codes) || node.input(kScale)->dtype() != DType::kFloat32) return {};
  const int axis = has_one_scale(node) ? Encoding::kWholeTensor : resolve_axis(granularity.axis, node.output()->rank());
  const int64_t block = granularity.block_size;
  if (block == 0 || has_one_scale(node))
    return is_byte(codes) ? Encoding{Encoding::Scheme::kLinear, codes, axis} : Encoding();
  if (node.output()->rank() != 2 || block % 8 != 0 || block > kLongestBlock || bit_width(codes) > 8) return {};
  const bool is_centred = is_signed_integer(codes) && node.input(kZeroPoint) == nullptr;
  return {Encoding::Scheme::kBlocks, bit_width(codes) == 8 ? DType::kUInt8 : DType::kUInt4, axis,
          static_cast<int>(block), is_centred ? Encoding::Offsets::kMiddle : Encoding::Offsets::kZeroPoints};
}

EncodedWeight DequantizeLinear::parts(const Encoding& encoding, std::span<const Tensor> inputs) const {
  if (encoding.scheme == Encoding::Scheme::kLinear) return {inputs[kX], inputs[kScale], inputs[kZeroPoint]};
  const int64_t rows = inputs[kX].shape()[1 - encoding.axis];
  const int64_t length = inputs[kX].shape()[encoding.axis];
  const int64_t blocks = ceil_div(length, encoding.block);
  const auto index = [&](int64_t row, int64_t i, int64_t extent) {
    return encoding.axis == 0 ? i * rows + row : row * extent + i;
  };
  const int shift = is_signed_integer(inputs[kX].dtype()) ? 1 << (bit_width(encoding.codes) - 1) : 0;
  const std::vector<float> given_scales = to_vector<float>(inputs[kScale]);
  const std::vector<int> given_zeros =
      inputs[kZeroPoint] ? to_vector<int>(inputs[kZeroPoint]) : std::vector<int>(given_scales.size());
  std::vector<float> scales;
  std::vector<std::uint8_t> zero_points;
  for (int64_t i = 0; i < rows * blocks; ++i) {
    scales.push_back(given_scales[index(i / blocks, i % blocks, blocks)]);
    zero_points.push_back(given_zeros[index(i / blocks, i % blocks, blocks)] + shift);
  }
  const std::vector<std::int16_t> codes = to_vector<std::int16_t>(inputs[kX]);
  return {
      pack_codes(encoding, rows, length, [&](int64_t row, int64_t i) { return codes[index(row, i, length)] + shift; }),
      make_tensor({rows, blocks}, scales),
      encoding.offsets == Encoding::Offsets::kMiddle ? Tensor() : make_tensor({rows, blocks}, zero_points)};
}

void QuantizeLinear::attributes(AttributeVisitor& visit) {
  visit_granularity(visit, granularity);
  visit("output_dtype", output_dtype);
  visit("precision", precision);
  visit("saturate", saturate);
}

void QuantizeLinear::infer(Inference& facts) const {
  DType dtype = facts.has(kZeroPoint) ? facts.dtype(kZeroPoint) : DType::kUInt8;
  if (output_dtype != DType::kUndefined) dtype = output_dtype;
  require_codes(dtype);
  require_dtype(facts, kZeroPoint, dtype);
  require_number(facts, kX);
  if (precision != DType::kUndefined && !is_arithmetic_float(precision)) {
    throw unsupported("a division in {} is not supported", precision);
  }
  facts.set_dtype(0, dtype);
  facts.set(0, dtype, facts.shape(kX));
  check_granularity(facts, granularity);
}

void QuantizeLinear::reference(Evaluation& tensors) const {
  const TensorView& y = tensors.output(0);
  DType division = precision != DType::kUndefined ? precision : tensors.input(kScale).dtype;
  if (!is_arithmetic_float(division)) division = DType::kFloat64;
  const Quantizer quantize(y.dtype);
  for_each_scaled_run(tensors, granularity, [&](const Run& run) {
    ScaledChunk chunk(tensors, run);
    if (tensors.input(kX).dtype != division) round_to(division, chunk.x, run.length);
    if (tensors.input(kScale).dtype != division) round_to(division, chunk.scale, run.length);
    for (int64_t i = 0; i < run.length; ++i) chunk.x[i] /= chunk.scale[i];
    round_to(division, chunk.x, run.length);
    for (int64_t i = 0; i < run.length; ++i) chunk.x[i] = quantize(chunk.x[i], chunk.zero_point[i]);
    store_chunk(chunk.x, run, y, saturate ? Overflow::kSaturate : Overflow::kInfinity);
  });
}

void DequantizeLinear::attributes(AttributeVisitor& visit) {
  visit_granularity(visit, granularity);
  visit("output_dtype", output_dtype);
}

void DequantizeLinear::infer(Inference& facts) const {
  const DType dtype = output_dtype != DType::kUndefined ? output_dtype : facts.dtype(kScale);
  if (!is_arithmetic_float(dtype)) throw invalid_model("it cannot dequantise to {}", dtype);
  require_codes(facts.dtype(kX));
  require_dtype(facts, kZeroPoint, facts.dtype(kX));
  facts.set_dtype(0, dtype);
  facts.set(0, dtype, facts.shape(kX));
  check_granularity(facts, granularity);
}

void DequantizeLinear::reference(Evaluation& tensors) const {
  for_each_scaled_run(tensors, granularity, [&](const Run& run) {
    ScaledChunk chunk(tensors, run);
    for (int64_t i = 0; i < run.length; ++i) chunk.x[i] = (chunk.x[i] - chunk.zero_point[i]) * chunk.scale[i];
    store_chunk(chunk.x, run, tensors.output(0));
  });
}

void DynamicQuantizeLinear::infer(Inference& facts) const {
  require_dtype(facts, 0, DType::kFloat32);
  facts.set_dtype(kY, DType::kUInt8);
  facts.set(kScale, DType::kFloat32, {});
  facts.set(kZeroPoint, DType::kUInt8, {});
  facts.set(kY, DType::kUInt8, facts.shape(0));
}

void DynamicQuantizeLinear::reference(Evaluation& tensors) const {
  float low = 0;
  float high = 0;
  for (float value : tensors.read<float>(0)) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  const Quantizer quantize(DType::kUInt8);
  const float scale = low == high ? 1 : (high - low) / 255;
  const double zero_point = quantize(-low / scale, 0);
  map_elements<double>(tensors.input(0), tensors.output(kY),
                       [&](double x) { return quantize(static_cast<float>(x) / scale, zero_point); });
  std::ranges::fill(tensors.write<float>(kScale), scale);
  std::ranges::fill(tensors.write<double>(kZeroPoint), zero_point);
}

void register_quantize_ops(OpRegistry& registry) {
  registry.add<QuantizeLinear, DequantizeLinear, DynamicQuantizeLinear>();
}

}  // namespace fractile
