// The fused operators that hold an expression: over elements, and over extents.
#include <charconv>

#include "ir/text.hpp"
#include "ops/builder.hpp"
#include "ops/fused/fused.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// "LeakyRelu[2]{alpha = 0.1}"
std::string step_text(const FusedElementwise::Step& step) {
  return text("{}[{}]{}", step.op->name(), join(step.operands, ","), to_text(attributes_of(*step.op)));
}

FusedElementwise::Step parse_step(std::string_view source) {
  const size_t open = source.find('[');
  const size_t close = source.find(']');
  if (open > close || close == std::string_view::npos) throw invalid_model("step \"{}\" has no operands", source);
  const Attributes operands = parse_attributes(text("{{operands = {}}}", source.substr(open, close + 1 - open)));
  return {builtin_ops().create(source.substr(0, open), parse_attributes(source.substr(close + 1))), operands[0].ints};
}

// The inverse of ShapeValues::extent().
std::pair<size_t, size_t> input_and_axis(const std::string& symbol) {
  std::pair<size_t, size_t> place;
  const char* end = symbol.data() + symbol.size();
  const char* separator = std::from_chars(symbol.data() + 1, end, place.first).ptr;
  FRACTILE_ASSERT(separator != end);
  std::from_chars(separator + 1, end, place.second);
  return place;
}

}  // namespace

void FusedElementwise::attributes(AttributeVisitor& visit) {
  std::vector<std::string> spellings;
  for (const Step& step : steps) spellings.push_back(step_text(step));
  visit.required("steps", spellings);
  if (!visit.is_reading()) return;
  for (const std::string& spelling : spellings) steps.push_back(parse_step(spelling));
}

void FusedElementwise::infer(Inference& facts) const {
  Dims shape = facts.shape(0);
  for (size_t i = 1; i < facts.input_count(); ++i) shape = broadcast_shapes(shape, facts.shape(i));
  facts.set(0, DType::kFloat32, std::move(shape));
}

Values FusedElementwise::decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const {
  Values values = inputs;
  for (const Step& step : steps) {
    Values operands;
    for (int64_t operand : step.operands) operands.push_back(operand == kAbsent ? nullptr : values.at(operand));
    values.push_back(builder.add_multi(step.op, operands, 1)[0]);
  }
  return {values.back()};
}

Dim ShapeValues::extent(size_t input, size_t axis) { return Dim::symbol(text("x{}_{}", input, axis), 1); }

void ShapeValues::attributes(AttributeVisitor& visit) {
  std::vector<std::string> spellings;
  for (const Dim& value : values) spellings.push_back(to_string(value));
  visit("dtype", dtype);
  visit("shape", shape);
  visit.required("values", spellings);
  if (!visit.is_reading()) return;
  for (const std::string& spelling : spellings) values.push_back(parse_dim(spelling));
}

void ShapeValues::infer(Inference& facts) const {
  facts.set(0, dtype, to_dims(shape));
  Dims results;
  for (const Dim& value : values) {
    results.push_back(value.substitute([&](const std::string& symbol) {
      const auto [input, axis] = input_and_axis(symbol);
      return facts.shape(input).at(axis);
    }));
  }
  facts.set_values(0, std::move(results));
}

void ShapeValues::reference(Evaluation& tensors) const {
  const auto extent = [&](const std::string& symbol) {
    const auto [input, axis] = input_and_axis(symbol);
    return Dim(tensors.input(input).shape[axis]);
  };
  const std::span<int64_t> results = tensors.write<int64_t>(0);
  for (size_t i = 0; i < results.size(); ++i) results[i] = values[i].substitute(extent).value();
}

}  // namespace fractile
