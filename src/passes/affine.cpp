#include "passes/affine.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "ir/constants.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/nn/normalization.hpp"

namespace fractile {
namespace {

// Bounds the memory of the lists, whatever extent a model claims.
constexpr int64_t kMostChannels = int64_t{1} << 20;

std::optional<std::vector<float>> per_channel(const Value& value, const Dims& shape, size_t axis) {
  const Tensor& tensor = value.fact.constant;
  if (!tensor || value.rank() > shape.size()) return std::nullopt;
  const int64_t channels = shape[axis].value();
  if (tensor.size() == 1) return std::vector<float>(channels, to_vector<float>(tensor)[0]);
  const size_t missing = shape.size() - value.rank();
  if (axis < missing || tensor.size() != channels || value.shape()[axis - missing] != channels) return std::nullopt;
  return to_vector<float>(tensor);
}

std::optional<Affine> of_binary(const Node& node, Binary::Kind kind, size_t operand, size_t axis) {
  using enum Binary::Kind;
  if (kind != kAdd && kind != kSub && kind != kMul && (kind != kDiv || operand != 0)) return std::nullopt;
  std::optional<std::vector<float>> values = per_channel(*node.input(1 - operand), node.input(operand)->shape(), axis);
  if (!values) return std::nullopt;
  if (kind == kSub && operand == 1) return Affine{std::vector<float>(values->size(), -1), *values};
  for (float& value : *values) value = kind == kSub ? -value : kind == kDiv ? 1 / value : value;
  if (kind == kDiv && !std::ranges::all_of(*values, [](float value) { return std::isnormal(value); }))
    return std::nullopt;
  return kind == kAdd || kind == kSub ? Affine{{}, *std::move(values)} : Affine{*std::move(values), {}};
}

std::optional<Affine> of_batch_norm(const Node& node, const BatchNormalization& op) {
  const auto is_constant = [](const Value* input) { return static_cast<bool>(input->fact.constant); };
  if (op.training_mode || !std::all_of(node.inputs().begin() + 1, node.inputs().end(), is_constant))
    return std::nullopt;
  const auto read = [&](size_t input) { return to_vector<double>(node.input(input)->fact.constant); };
  const std::vector<double> scale = read(1);
  const std::vector<double> bias = read(2);
  const std::vector<double> mean = read(3);
  const std::vector<double> variance = read(4);
  Affine affine;
  for (size_t channel = 0; channel < scale.size(); ++channel) {
    const double factor = scale[channel] / std::sqrt(variance[channel] + op.epsilon);
    affine.scale.push_back(static_cast<float>(factor));
    affine.shift.push_back(static_cast<float>(bias[channel] - mean[channel] * factor));
  }
  return affine;
}

bool all_finite(const std::vector<float>& values) {
  return std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); });
}

// Of the finite elements.
float largest_magnitude(const Tensor& floats) {
  // As integers, magnitudes keep their order, and the loop becomes vector code.
  constexpr std::int32_t kInfinityBits = 0x7F800000;
  const auto* bytes = static_cast<const std::byte*>(floats.data());
  std::int32_t largest = 0;
  for (int64_t i = 0, size = floats.size(); i < size; ++i) {
    std::int32_t bits = 0;
    std::memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
    bits &= INT32_MAX;
    largest = std::max(largest, bits < kInfinityBits ? bits : 0);
  }
  return std::bit_cast<float>(largest);
}

}  // namespace

bool can_scale(const Value* constant, const std::vector<float>& factors) {
  if (constant == nullptr || !constant->fact.is_constant()) return true;
  double factor = 0;
  for (float each : factors) factor = std::max<double>(factor, std::abs(each));
  // Weights that are still to be computed are worth a look only for an unusual factor.
  if (factor == 0 || (constant->fact.is_deferred && factor > 1e-4 && factor < 1e4)) return true;
  const double largest = largest_magnitude(materialize(*constant)) * factor;
  // The margins leave room for sums of the largest elements, and for the digits of the smaller ones.
  return largest == 0 || (largest > 1e-30 && largest < 1e30);
}

bool Affine::has_uniform_scale() const {
  return std::adjacent_find(scale.begin(), scale.end(), std::not_equal_to()) == scale.end();
}

Value* Affine::apply_to(Builder& builder, Value* addend) const {
  if (addend != nullptr && !scale.empty()) {
    addend = builder.add(Binary(Binary::Kind::kMul), {addend, along_axis(builder, scale, 0, 1)});
  }
  if (shift.empty()) return addend;
  Value* offsets = along_axis(builder, shift, 0, 1);
  return addend != nullptr ? builder.add(Binary(Binary::Kind::kAdd), {addend, offsets}) : offsets;
}

std::optional<Affine> as_affine(const Node& node, size_t operand, size_t axis) {
  const Value& x = *node.input(operand);
  if (x.dtype() != DType::kFloat32 || axis >= x.rank()) return std::nullopt;
  const Dim& channels = x.shape()[axis];
  if (!channels.is_constant() || channels == 0 || channels.value() > kMostChannels) return std::nullopt;
  std::optional<Affine> affine;
  if (const auto* binary = node.op_if<Binary>()) affine = of_binary(node, binary->kind, operand, axis);
  const auto* batch_norm = node.op_if<BatchNormalization>();
  if (batch_norm != nullptr && operand == 0 && axis == 1) affine = of_batch_norm(node, *batch_norm);
  return affine && all_finite(affine->scale) && all_finite(affine->shift) ? affine : std::nullopt;
}

Value* along_axis(Builder& builder, const std::vector<float>& values, size_t axis, size_t rank) {
  Shape shape = Shape::filled(rank, 1);
  shape[axis] = std::ssize(values);
  return builder.constant(make_tensor(shape, values));
}

}  // namespace fractile
