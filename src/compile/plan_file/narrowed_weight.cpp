#include "compile/plan_file/narrowed_weight.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/platform/file.hpp"
#include "base/platform/memory.hpp"
#include "kernels/gemm/low_precision/float_layer.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/tensor/concat.hpp"
#include "ops/tensor/view.hpp"
#include "passes/precision/embeddings.hpp"

namespace fractile {
namespace {

// A weight at the end of a longer chain of nodes has no formula.
constexpr int kLongestChain = 16;

struct Tracer {
  WeightFormula formula;
  std::shared_ptr<const NarrowedWeight> stored;

  // Adds the parts of a value whose outputs lie along `axis`. `multipliers` are those of its rows.
  bool trace(const Value& value, size_t axis, std::span<float> multipliers, int depth = 0) {
    const Node* node = value.producer();
    if (node == nullptr || depth == kLongestChain) return false;
    if (const auto* concat = node->op_if<Concat>()) {
      if ((concat->axis + value.rank()) % value.rank() != axis) return false;
      return std::ranges::all_of(node->inputs(), [&](const Value* part) {
        const std::span<float> rows = multipliers.first(part->shape()[axis].value());
        multipliers = multipliers.subspan(rows.size());
        return !rows.empty() && trace(*part, axis, rows, depth + 1);
      });
    }
    if (const auto* transpose = node->op_if<Transpose>())
      return value.rank() == 2 && trace(*node->input(0), transpose->permutation(2)[axis], multipliers, depth + 1);
    if (node->op_if<Cast>() != nullptr)
      return is_float(value.dtype()) && trace(*node->input(0), axis, multipliers, depth + 1);
    if (const auto* binary = node->op_if<Binary>()) {
      return binary->kind == Binary::Kind::kMul && node->input(0)->shape() == value.shape() &&
             multiply(*node->input(1), value.rank() - axis, multipliers) &&
             trace(*node->input(0), axis, multipliers, depth + 1);
    }
    // These keep the order of the elements.
    while (node != nullptr && is_float(node->output()->dtype()) &&
           (node->op_if<Reshaping>() != nullptr || node->op_if<Cast>() != nullptr)) {
      node = node->input(0)->producer();
    }
    const auto* stand_in = node != nullptr ? node->op_if<StandIn>() : nullptr;
    if (stand_in == nullptr) return false;
    formula.parts.push_back({stand_in->location, std::ssize(multipliers), axis == 1});
    stored = stand_in->stored;
    return true;
  }

  // Fails unless `factor` is one number, or one for each output along the given axis, which counts from the last.
  static bool multiply(const Value& factor, size_t from_last, std::span<float> multipliers) {
    if (!factor.fact.constant) return false;
    const std::vector<float> values = to_vector<float>(factor.fact.constant);
    const bool is_per_output =
        factor.rank() >= from_last && factor.shape()[factor.rank() - from_last] == std::ssize(values);
    if (values.size() != 1 && !is_per_output) return false;
    for (size_t i = 0; i < multipliers.size(); ++i) multipliers[i] *= values[i % values.size()];
    return std::ranges::all_of(multipliers, [](float multiplier) { return std::isfinite(multiplier); });
  }
};

std::optional<Tracer> traced(const Value& value, const Encoding& encoding) {
  if (!narrows(encoding)) return std::nullopt;
  const Shape shape = concrete(value.shape());
  const size_t axis = 1 - encoding.axis;
  Tracer tracer{{encoding, shape[encoding.axis], shape.product(2), {}, std::vector<float>(shape[axis], 1)}};
  tracer.formula.encoding.axis = Encoding::kWholeTensor;
  return tracer.trace(value, axis, tracer.formula.multipliers) ? std::optional(tracer) : std::nullopt;
}

// Works out the model's weight that gave the rows from `first` on.
void decode_part(const NarrowedWeight& weight, const WeightFormula::Part& part, int64_t first, const TensorView& to) {
  weight.was_decoded = true;
  const WeightFormula& formula = weight.formula;
  const int64_t width = formula.channels * formula.taps;
  const Tensor floats = temporary_zeros(DType::kFloat32, to.shape);
  const std::span<float> elements = floats.elements<float>();
  Encoding encoding = formula.encoding;
  encoding.axis = 1;
  const kernels::PanelForm form =
      kernels::form_of_weights(encoding, {std::ssize(formula.multipliers), formula.channels, formula.taps});
  const std::shared_ptr<std::byte> packed = allocate_pages(float_layer_filter_bytes(form));
  pack_float_layer_filter(form, weight.encoded, packed.get());
  std::vector<float> values(formula.channels);
  for (int64_t row = 0; row < part.outputs; ++row) {
    // A row that was multiplied by zero is lost, and zeros serve as well as any other.
    const float multiplier = formula.multipliers[first + row] != 0 ? formula.multipliers[first + row] : 1;
    for (int64_t tap = 0; tap < formula.taps; ++tap) {
      decode_float_layer_filter(form, packed.get(), first + row, tap, values.data());
      for (int64_t channel = 0; channel < formula.channels; ++channel) {
        const int64_t column = channel * formula.taps + tap;
        elements[part.is_transposed ? column * part.outputs + row : row * width + column] =
            values[channel] / multiplier;
      }
    }
  }
  convert(DType::kFloat32, floats.data(), to.dtype, to.data, to.size());
}

}  // namespace

void StandIn::attributes(AttributeVisitor& visit) {
  visit("location", location);
  visit("dtype", dtype);
  visit("shape", shape);
}

bool is_copy(const Value& table, const Value& weights, bool is_transposed) {
  const Tensor &a = table.fact.constant, &b = weights.fact.constant;
  if (a && b) {
    const bool is_same = same_matrix(view_of(a), view_of(b), is_transposed);
    if (is_same) release_file_pages(a.data(), a.size_bytes());
    return is_same;
  }
  const Node *copy = table.producer_if<StandIn>(), *original = weights.producer_if<StandIn>();
  return copy != nullptr && original != nullptr &&
         copy->op_if<StandIn>()->is_copy_of(*original->op_if<StandIn>(), is_transposed);
}

std::optional<WeightFormula> formula_of(const Value& value, const Encoding& encoding) {
  const std::optional<Tracer> tracer = traced(value, encoding);
  return tracer ? std::optional(tracer->formula) : std::nullopt;
}

const EncodedWeight* stored_codes(const Value& value, const Encoding& encoding) {
  const std::optional<Tracer> tracer = traced(value, encoding);
  return tracer && tracer->stored && tracer->stored->formula == tracer->formula ? &tracer->stored->encoded : nullptr;
}

StandIns stand_ins_for(const std::vector<std::shared_ptr<const NarrowedWeight>>& weights) {
  std::map<std::string, std::tuple<std::shared_ptr<const NarrowedWeight>, WeightFormula::Part, int64_t>> places;
  for (const auto& weight : weights) {
    int64_t first = 0;
    for (const WeightFormula::Part& part : weight->formula.parts)
      places[part.location] = {weight, part, std::exchange(first, first + part.outputs)};
    for (const WeightFormula::Part& copy : weight->copies) places[copy.location] = {weight, copy, 0};
  }
  return [places](const std::string& location, DType dtype, const Shape& shape) -> OpPtr {
    if (!places.contains(location)) return nullptr;
    const auto& [weight, part, first] = places.at(location);
    if (!is_float(dtype) || shape.product() != part.outputs * weight->formula.channels * weight->formula.taps)
      throw invalid_model("the plan is damaged: \"{}\" does not fit its narrowed weight", location);
    auto op = std::make_shared<StandIn>(location, dtype, shape,
                                        std::bind_front(decode_part, std::cref(*weight), part, first), weight);
    op->is_copy_of = [own = weight.get(), own_part = part](const StandIn& other, bool is_transposed) {
      const std::vector<WeightFormula::Part>& parts = own->formula.parts;
      return parts.size() == 1 && other.location == parts[0].location &&
             is_transposed == (own_part.is_transposed != parts[0].is_transposed);
    };
    return op;
  };
}

}  // namespace fractile
