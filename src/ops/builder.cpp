#include "ops/builder.hpp"

#include <utility>

#include "ir/constants.hpp"
#include "ops/postponed.hpp"
#include "ops/registry.hpp"

namespace fractile {

Value* Builder::add(std::string_view op, const Values& inputs, Attributes attributes) {
  return add_multi(op, inputs, std::move(attributes), 1)[0];
}

Values Builder::add_multi(std::string_view op, const Values& inputs, Attributes attributes, size_t output_count) {
  return add_multi(builtin_ops().create(op, std::move(attributes)), inputs, output_count);
}

Values Builder::add_multi(OpPtr op, Values inputs, size_t output_count) {
  return add_with_subgraphs(std::move(op), std::move(inputs), output_count, {});
}

Values Builder::add_with_subgraphs(OpPtr op, Values inputs, size_t output_count,
                                   std::vector<std::unique_ptr<Graph>> subgraphs) {
  while (!inputs.empty() && inputs.back() == nullptr && subgraphs.empty()) inputs.pop_back();
  std::vector<const Fact*> facts;
  for (const Value* input : inputs) facts.push_back(input != nullptr ? &input->fact : nullptr);
  check_arity(op->traits(), facts, output_count);
  FRACTILE_ASSERT(output_count > 0);

  if (op->traits().kind == Traits::Kind::kComposite) {
    try {
      Values outputs = op->decompose(*this, inputs, output_count);
      outputs.resize(output_count);
      return outputs;
    } catch (const NotKnown&) {
      op = std::make_shared<Postponed>(std::move(op));  // What it has added so far is read by nothing.
    }
  }

  Node& node = graph_.insert(before_, std::move(op), inputs, output_count);
  static_cast<Provenance&>(node) = provenance_;
  node.subgraphs = std::move(subgraphs);
  infer(node);
  Values outputs = node.outputs();
  bool is_folded = true;
  for (const Value* output : outputs) is_folded &= static_cast<bool>(output->fact.constant);
  if (is_folded) {
    graph_.erase(node);
    return outputs;
  }
  // A constant has no producer.
  for (Value*& output : outputs) {
    if (output->fact.constant) output = constant(std::exchange(output->fact.constant, {}));
  }
  return outputs;
}

void Builder::infer(Node& node) {
  const auto assign = [&](const std::vector<const Fact*>& inputs) {
    std::vector<Fact> facts = infer_outputs(node, inputs);
    for (size_t i = 0; i < facts.size(); ++i) node.output(i)->fact = std::move(facts[i]);
  };
  std::vector<const Fact*> inputs = node.input_facts();
  try {
    assign(inputs);
    fold(node);
  } catch (const Error& error) {
    if (!graph_.may_be_skipped || error.kind() == ErrorKind::kUnsupported) throw;
    // With the shapes left open, the rule gives dtypes now and raises the error if a run gets here.
    std::deque<Fact> open;
    for (const Fact*& input : inputs) {
      if (input == nullptr) continue;
      input = &open.emplace_back(input->type());
      open.back().shape.reset();
    }
    assign(inputs);
  }
}

Value* Builder::scalar(double value, DType dtype) { return constant(make_tensor<double>({}, {value}, dtype)); }

Value* Builder::ints(const std::vector<int64_t>& values) { return constant(make_tensor({std::ssize(values)}, values)); }

}  // namespace fractile
