#include "backends/problem.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "graph_text.hpp"
#include "ir/constants.hpp"
#include "ops/builder.hpp"
#include "ops/fused/fused.hpp"
#include "ops/quant/quantize.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

constexpr int64_t kDefaultExtent = 3;

// From "Op(TYPE, CONSTANT) {attributes}" to a graph whose inputs are the bare types.
std::string as_graph(std::string_view source, size_t output_count) {
  if (source.find("graph(") != std::string_view::npos) return std::string(source);
  const size_t open = source.find('(');
  std::vector<std::string> inputs;
  std::vector<std::string> operands;
  size_t end = open;
  for (int depth = 0; source.at(end) != ')';) {
    const size_t start = source.find_first_not_of(' ', end + 1);
    for (end = start; depth > 0 || (source.at(end) != ',' && source.at(end) != ')'); ++end) {
      const char c = source.at(end);
      depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    }
    std::string& operand = operands.emplace_back(source.substr(start, end - start));
    if (operand.starts_with('[') || !operand.ends_with(']')) continue;
    inputs.push_back(text("%x{}: {}", operands.size(), operand));
    operand = text("%x{}", operands.size());
  }
  std::vector<std::string> outputs;
  while (outputs.size() < output_count) outputs.push_back(text("%y{}", outputs.size()));
  return text("graph({}) {{ {} = {}({}){} return {} }}", join(inputs), join(outputs), source.substr(0, open),
              join(operands), source.substr(end + 1), join(outputs));
}

const OpRegistry& all_ops() {
  static const OpRegistry registry = [] {
    OpRegistry all = builtin_ops();
    register_fused_ops(all);
    return all;
  }();
  return registry;
}

std::pair<double, double> default_range(DType dtype) {
  if (is_float(dtype)) return {-1, 1};
  if (dtype == DType::kBool) return {0, 1};
  if (size_of(dtype) == 1) return {lowest_value(dtype), highest_value(dtype)};
  return {is_signed_integer(dtype) ? -9 : 0, 9};
}

void fill(const Tensor& tensor, size_t input, const KernelCase& options) {
  std::vector<double> values(tensor.size());
  if (const auto given = options.values.find(input); given != options.values.end()) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = given->second[i % given->second.size()];
  } else {
    const auto [low, high] = options.ranges.contains(input) ? options.ranges.at(input) : default_range(tensor.dtype());
    const bool is_whole = !is_float(tensor.dtype());
    std::mt19937 engine(input + 1);
    for (double& value : values) {
      const double fraction = static_cast<double>(engine()) * 0x1p-32;
      value = is_whole ? std::floor(low + fraction * (high - low + 1)) : low + fraction * (high - low);
    }
  }
  convert(DType::kFloat64, values.data(), tensor.dtype(), tensor.data(), tensor.size());
}

// The mean of the finite magnitudes.
double magnitude(const std::vector<double>& values) {
  double sum = 0;
  for (double value : values) sum += std::isfinite(value) ? std::abs(value) : 0;
  return sum / static_cast<double>(std::max<size_t>(values.size(), 1));
}

// The distance from 1 to the next value.
double epsilon(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1p-10;
  if (dtype == DType::kBFloat16) return 0x1p-7;
  return dtype == DType::kFloat64 ? 0x1p-52 : 0x1p-23;
}

// The errors of narrowed operands are independent, so relative to a typical sum they do not grow with its length.
// Each bound is about ten standard deviations.
double operand_tolerance(Precision precision) {
  if (precision == Precision::kInt8) return 8.0 / 127;
  if (precision == Precision::kInt7) return 10.0 / 127;
  if (precision == Precision::kInt4) return 6.0 / 8;
  if (precision == Precision::kInt16) return 8.0 / 4095;
  if (precision == Precision::kFloat32) return 0;
  return 3 * epsilon(precision == Precision::kFloat16 ? DType::kFloat16 : DType::kBFloat16);
}

// Adds `op`, or the decomposition of a fused one.
Values add_unfused(Graph& graph, const OpPtr& op, const Values& inputs, size_t output_count) {
  Builder builder(graph, Provenance());
  const bool is_fused = op->traits().kind == Traits::Kind::kFused;
  return is_fused ? op->decompose(builder, inputs, output_count) : builder.add_multi(op, inputs, output_count);
}

}  // namespace

Problem::Problem(std::string_view source, const KernelCase& options) : options_(options) {
  std::vector<Tensor> omitted;
  const auto omit = [&](DType dtype, const Shape& shape) { return omitted.emplace_back(dtype, shape); };
  const auto add_node = [&](Graph& graph, ParsedNode node) {
    make_inputs(node.inputs, omitted);
    const Values outputs =
        Builder(graph, {node.name, {node.name}, options.precision})
            .add_multi(all_ops().create(node.op, std::move(node.attributes)), node.inputs, node.output_count);
    operands_of_[outputs[0]] = inputs_;
    return outputs;
  };
  graph_ = parse_graph(as_graph(source, options.outputs), {add_node, omit});
  const auto dequantises = [](const Node& node) { return node.op_if<Dequantizer>() != nullptr; };
  if (graph_->nodes().empty() || !std::all_of(graph_->nodes().begin(), std::prev(graph_->nodes().end()), dequantises))
    throw invalid_argument("a case must be one node, neither folded nor composite:\n{}", to_text(*graph_));
  node().output()->rounding = options.rounding;
  evaluate_references();
}

void Problem::make_inputs(const Values& values, std::span<const Tensor> omitted) {
  const auto extent_of = [&](const std::string& symbol) {
    return Dim(options_.extents.contains(symbol) ? options_.extents.at(symbol) : kDefaultExtent);
  };
  const size_t earlier = std::exchange(operand_count_, operand_count_ + values.size());
  inputs_.clear();
  for (size_t i = 0; i < values.size(); ++i) {
    const Value* value = values[i];
    const size_t first = std::find(values.begin(), values.end(), value) - values.begin();
    if (value == nullptr || first < i) {
      inputs_.push_back(value == nullptr ? Tensor() : inputs_[first]);
    } else if (const Node* producer = value->producer()) {
      const Fact fact = {DType::kFloat32,
                         value->fact.is_constant() ? value->shape() : to_dims(operands_of_.at(value)[0].shape())};
      inputs_.push_back(evaluate(producer->op(), operands_of_.at(value), {&fact, 1})[0]);
    } else if (const Tensor& constant = value->fact.constant) {
      const auto is_this = [&](const Tensor& tensor) { return tensor.data() == constant.data(); };
      if (std::ranges::any_of(omitted, is_this)) fill(constant, earlier + i, options_);
      inputs_.push_back(constant);
    } else {
      Shape shape;
      for (const Dim& dim : value->shape()) shape.push_back(dim.substitute(extent_of).value());
      fill(inputs_.emplace_back(value->dtype(), shape), earlier + i, options_);
    }
  }
}

std::pair<Tensor, Coding> Problem::codes(size_t input) const {
  const std::vector<Tensor>& operands = operands_of_.at(node().input(input));
  return {operands[0],
          {to_vector<float>(operands[1])[0], operands.size() > 2 ? to_vector<int>(operands[2])[0] : 0,
           operands[0].dtype() == DType::kInt8}};
}

void Problem::evaluate_references() {
  Graph graph;
  std::map<const Value*, Tensor> contents{{nullptr, Tensor()}};
  const auto contents_of = [&](const Value* value) {
    return contents.contains(value) ? contents.at(value) : materialize(*value);
  };
  Values inputs;
  for (size_t i = 0; i < node().inputs().size(); ++i) {
    const Tensor& tensor = inputs_[i];
    inputs.push_back(!tensor                                  ? nullptr
                     : node().op().traits().is_shape_input(i) ? graph.add_constant(tensor)
                                                              : graph.add_input("", Fact::of(tensor).type()));
    contents[inputs.back()] = tensor;
  }
  const Values outputs = add_unfused(graph, node().shared_op(), inputs, node().outputs().size());
  for (const Node& step : graph.nodes()) {
    std::vector<Tensor> operands;
    std::vector<Fact> facts;
    for (const Value* input : step.inputs()) operands.push_back(contents_of(input));
    for (const Value* output : step.outputs()) facts.push_back(output->fact);
    const std::vector<Tensor> results = evaluate(step.op(), operands, facts);
    for (size_t i = 0; i < results.size(); ++i) contents[step.output(i)] = results[i];

    if (operands.empty() || results[0].size() == 0) continue;
    const double products = typical_flops(step) / 2;
    const double terms =
        (products > 0 ? products : static_cast<double>(operands[0].size())) / static_cast<double>(results[0].size());
    reduction_length_ = std::max(reduction_length_, terms);
    if (products > 0 || terms > 1)
      sum_magnitude_ = magnitude(to_vector<double>(products > 0 ? results[0] : operands[0]));
  }
  for (const Value* output : outputs) expected_.push_back(contents_of(output));
}

double Problem::relative_tolerance(const Signature& signature, size_t output) const {
  if (options_.exact || !is_float(expected_[output].dtype())) return 0;
  // A few dozen roundings for approximated functions, and a random walk along the sum.
  const double terms = std::max(reduction_length_, static_cast<double>(options_.reduction_length));
  const DType sums = expected_[output].dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  double narrowing = operand_tolerance(options_.precision);
  for (const std::vector<Port>* ports : {&signature.inputs, &signature.outputs}) {
    for (const Port& port : *ports) {
      if (port.is_read && is_float(port.dtype)) narrowing = std::max(narrowing, 3 * epsilon(port.dtype));
    }
  }
  double tolerance = epsilon(sums) * (32 + 4 * std::sqrt(terms)) + narrowing;
  for (const auto& [prefix, factor] : options_.amplification) {
    if (signature.name.starts_with(prefix)) tolerance *= factor;
  }
  return tolerance;
}

void Problem::compare(const Signature& signature, size_t output, const Tensor& actual) const {
  if (same_bits(actual, expected_[output])) return;
  const std::vector<double> got = to_vector<double>(actual);
  std::vector<double> wanted = to_vector<double>(expected_[output]);
  double relative = relative_tolerance(signature, output);
  if (const Encoding& codes = signature.outputs[output].encoding; codes && codes == options_.rounding) {
    for (double& value : wanted)
      value = (Quantizer(codes.codes)(static_cast<float>(value) / codes.scale, codes.zero_point) - codes.zero_point) *
              codes.scale;
    relative = 0;
  }
  const double scale = std::max(magnitude(wanted), sum_magnitude_);
  for (size_t i = 0; i < got.size(); ++i) {
    const double a = got[i];
    const double b = wanted[i];
    const double allowed = relative * (std::abs(b) + scale);
    if (std::isfinite(b) ? std::abs(a - b) <= allowed : a == b || (std::isnan(a) && std::isnan(b))) continue;
    FAIL() << text("element {} of output {} ({}) is {}, but should be within {} of {}", i, output, actual, a, allowed,
                   b);
  }
  EXPECT_TRUE(is_float(actual.dtype())) << "integers differ in bits that a double does not hold";
}

}  // namespace fractile
