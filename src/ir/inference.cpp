#include "ir/inference.hpp"

#include <algorithm>

#include "ir/graph.hpp"

namespace fractile {
namespace {

bool all_constant(const Dims& dims) {
  return std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_constant(); });
}

// Enforces the limits, and turns contents that have no symbol left into a constant.
void settle(Fact& fact) {
  if (!fact.shape) return fact.values.reset();
  Shape least;
  for (const Dim& dim : *fact.shape) least.push_back(dim.is_constant() ? dim.value() : 1);
  checked_bytes(least, size_of(fact.dtype));
  if (!fact.values) return;
  const bool fits = all_constant(*fact.shape) && least.product() == std::ssize(*fact.values);
  if (fits && all_constant(*fact.values)) {
    std::vector<int64_t> integers;
    for (const Dim& value : *fact.values) integers.push_back(value.value());
    fact.constant = make_tensor(least, integers, fact.dtype);
  }
  if (!fits || fact.constant || least.product() > Fact::kMostSymbolicValues) fact.values.reset();
}

// Any other operator would take the address in a string's element for a number, or make one up.
void require_numbers_unless_taken(const Node& node, const Fact& fact, std::string_view role, size_t index) {
  if (fact.dtype != DType::kString) return;
  const Traits traits = node.op().traits();
  const bool computes = traits.kind == Traits::Kind::kPlain || traits.kind == Traits::Kind::kFused;
  if (computes && !traits.takes_strings && traits.form != Traits::Form::kMovement)
    throw invalid_model("{} {} is {}, but the operator does not work on strings", role, index, fact);
}

}  // namespace

const Fact& Inference::fact(size_t input) const {
  if (!has(input)) throw invalid_model("input {} is required", input);
  return *inputs_[input];
}

const Dims& Inference::shape(size_t input) const {
  const std::optional<Dims>& shape = fact(input).shape;
  if (!shape) throw NotKnown();
  return *shape;
}

Dims Inference::shape_of_rank(size_t input, size_t rank) const {
  if (!fact(input).shape) {
    Dims dims(rank);
    for (Dim& dim : dims) dim = Dim::unknown();
    return dims;
  }
  if (this->rank(input) != rank) throw invalid_model("input {} must have {} axes, but is {}", input, rank, fact(input));
  return shape(input);
}

const Tensor& Inference::constant(size_t input) const {
  if (!fact(input).constant) throw NotKnown();
  return fact(input).constant;
}

std::vector<int64_t> Inference::ints(size_t input) const {
  if (!is_integer(dtype(input))) throw invalid_model("input {} must hold integers, but is {}", input, fact(input));
  return to_vector<int64_t>(constant(input));
}

Dims Inference::dims(size_t input) const {
  if (fact(input).values) return *fact(input).values;
  if (fact(input).constant || !is_integer(dtype(input))) {
    const std::vector<int64_t> values = ints(input);
    return {values.begin(), values.end()};
  }
  const int64_t count = product(shape(input)).value();
  if (count > Fact::kMostSymbolicValues) throw NotKnown();
  Dims dims(count);
  for (Dim& dim : dims) dim = Dim::unknown();
  return dims;
}

std::optional<Dims> Inference::symbolic(size_t input) const {
  const Fact& known = fact(input);
  const bool integral = known.dtype == DType::kInt64 || known.dtype == DType::kInt32 || known.dtype == DType::kBool;
  if (!known.constant || !integral || known.constant.size() > Fact::kMostSymbolicValues) return known.values;
  const std::vector<int64_t> values = to_vector<int64_t>(known.constant);
  return Dims(values.begin(), values.end());
}

void Inference::set(size_t output, DType dtype, Dims shape) { set_fact(output, {dtype, std::move(shape)}); }

void Inference::set_dtype(size_t output, DType dtype) {
  if (output < outputs_.size()) outputs_[output].dtype = dtype;
}

void Inference::set_values(size_t output, Dims values) {
  if (output < outputs_.size()) outputs_[output].values = std::move(values);
}

void Inference::set_fact(size_t output, Fact fact) {
  if (output < outputs_.size()) outputs_[output] = std::move(fact);
}

void check_arity(const Traits& traits, std::span<const Fact* const> inputs, size_t output_count) {
  if (inputs.size() > traits.max_inputs)
    throw invalid_model("it has {} inputs, but takes at most {}", inputs.size(), traits.max_inputs);
  if (output_count > traits.max_outputs)
    throw invalid_model("it has {} outputs, but gives at most {}", output_count, traits.max_outputs);
  const bool is_variadic = traits.max_inputs == Traits::kAny && traits.kind != Traits::Kind::kDynamic;
  for (size_t i = 0; i < std::max(traits.min_inputs, inputs.size()); ++i) {
    const Fact* input = i < inputs.size() ? inputs[i] : nullptr;
    if (input == nullptr && (i < traits.min_inputs || is_variadic)) throw invalid_model("input {} is required", i);
    if (input != nullptr && !input->is_tensor() && traits.kind != Traits::Kind::kDynamic &&
        traits.kind != Traits::Kind::kComposite) {
      throw invalid_model("input {} must be a tensor, but is {}", i, *input);
    }
  }
}

std::vector<Fact> infer_outputs(const Node& node, std::span<const Fact* const> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    if (inputs[i]->is_map() && !node.op().traits().takes_maps && node.subgraphs.empty())
      throw invalid_model("input {} is {}, but the operator does not work on maps", i, *inputs[i]);
    require_numbers_unless_taken(node, *inputs[i], "input", i);
  }
  std::vector<Fact> outputs(node.outputs().size());
  if (!inputs.empty() && inputs[0] != nullptr) {
    for (Fact& output : outputs) output.dtype = inputs[0]->dtype;
  }
  try {
    Inference facts(node, inputs, outputs);
    node.op().infer(facts);
  } catch (const NotKnown&) {
    // The rule runs again when the shapes are bound.
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    require_numbers_unless_taken(node, outputs[i], "output", i);
    settle(outputs[i]);
  }
  return outputs;
}

}  // namespace fractile
