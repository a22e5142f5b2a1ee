#include <algorithm>
#include <array>

#include "frontends/mindir/merger.hpp"
#include "ops/control/control_flow.hpp"

namespace fractile::mindir {
namespace {

using Kind = Operand::Kind;

// Ends the run with the error of a model's own `raise`.
struct Raise : Named<"fractile.Raise"> {
  std::string message;

  Traits traits() const override { return {.min_inputs = 0, .max_inputs = 0, .kind = Traits::Kind::kDynamic}; }
  void attributes(AttributeVisitor& visit) override { visit("message", message); }
  void infer(Inference& facts) const override { facts.set(0, DType::kBool, {}); }
  void reference(Evaluation& /*tensors*/) const override { throw invalid_argument("{}", message); }
};

bool raises(const Operand& callee) {
  return callee.function != nullptr &&
         std::ranges::any_of(callee.function->nodes, [](const NodeProto& node) { return node.is("raise"); });
}

const Jump* jump_to(const Jumps& jumps, const GraphProto* target) {
  const auto found = std::ranges::find(jumps, target, &Jump::target);
  return found != jumps.end() ? &*found : nullptr;
}

}  // namespace

Jumps Importer::jumps_to(const Operand& callee, const Operands& arguments, std::string_view name) {
  if (callee.kind == Kind::kFunction) {
    Operands all(callee.items().begin(), callee.items().end());
    all.insert(all.end(), arguments.begin(), arguments.end());
    budget_.spend(1 + all.size());
    return {{callee.function, std::move(all), std::string(name)}};
  }
  if (callee.kind != Kind::kChoice) throw invalid_model("it calls {}", callee);
  const std::string_view switch_name = callee.text;
  const auto side = [&](size_t index) { return jumps_to(callee.items()[index], arguments, switch_name); };
  Operand condition = callee.with_items({});
  condition.kind = Kind::kScalar;
  const Operand& then_callee = callee.items()[0];
  const Operand& else_callee = callee.items()[1];
  // A check of the inputs becomes a branch of its own, so that what follows it keeps its shapes and is not nested.
  if (const bool then_raises = raises(then_callee); then_raises != raises(else_callee)) {
    const auto check = [&](size_t index) {
      if (then_raises == (index == 0)) finish_call(side(index));
      return Jumps();
    };
    branch(
        condition, switch_name, [&] { return check(0); }, [&] { return check(1); });
    return side(then_raises ? 1 : 0);
  }
  if (then_callee.kind != Kind::kFunction || else_callee.kind != Kind::kFunction ||
      then_callee.function == else_callee.function) {
    return branch(
        condition, switch_name, [&] { return side(0); }, [&] { return side(1); });
  }
  Jumps jumps{side(0)[0], side(1)[0]};
  jumps[0].condition = condition;
  jumps[1].condition = region_->own(Kind::kScalar, builder_for(switch_name).add("Not", {region_->value_of(condition)}));
  return jumps;
}

std::optional<Operand> Importer::finish_call(Jumps jumps) {
  const Nested call(*this, *region_);
  std::vector<const GraphProto*> entries;
  for (const Jump& jump : jumps) entries.push_back(jump.target);
  jumps = advance(std::move(jumps), tail_calls_.order(entries, nullptr, budget_), false);
  if (jumps.empty()) return std::nullopt;
  FRACTILE_ASSERT(jumps.size() == 1 && jumps[0].target == nullptr);
  return jumps[0].arguments;
}

// Takes the jumps within `order`, earliest first, so that each function is imported once however many paths lead to it.
// That is why a branch leaves a function where paths join to the graph around it.
Jumps Importer::advance(Jumps jumps, const Order& order, bool stops_at_joins) {
  const size_t end = order.components.size();
  const auto position = [&](const Jump& jump) {
    const auto found = order.positions.find(jump.target);
    if (found == order.positions.end()) return end;
    return stops_at_joins && order.components[found->second].entrances > 1 ? end : found->second;
  };
  while (!jumps.empty()) {
    const auto next = std::ranges::min_element(jumps, {}, position);
    if (position(*next) == end) break;
    const Jump jump = *next;
    jumps.erase(next);
    const Component& component = order.components[position(jump)];
    const auto take = [&] {
      return component.is_loop ? loop(jump, component) : evaluate(*jump.target, jump.arguments);
    };
    jumps = jumps.empty() ? take()
                          : branch(
                                jump.condition, jump.name, [&] { return advance(take(), order, true); },
                                [&] { return advance(jumps, order, true); });
  }
  return jumps;
}

Jumps Importer::branch(const Operand& condition, std::string_view name, FunctionRef<Jumps()> then_branch,
                       FunctionRef<Jumps()> else_branch) {
  Captures captures{*region_};
  Region then_region(captures);
  Region else_region(captures);
  const Memory::Mark mark = memory_.mark();
  std::array<Jumps, 2> sides;
  std::array<Memory::Changes, 2> changes;
  for (const size_t side : {0, 1}) {
    const Nested inside(*this, *captures.readers[side]);
    sides[side] = side == 0 ? then_branch() : else_branch();
    for (Jump& jump : sides[side]) jump.arguments = memory_.current(jump.arguments);
    changes[side] = memory_.go_back(mark);
  }

  Merger merger(*this, captures.readers, mark, name);
  std::map<size_t, std::optional<size_t>> written;  // The output for each buffer that a branch has changed.
  for (const Memory::Changes& side : changes) {
    for (const auto& [buffer, contents] : side) written[buffer];
  }
  for (auto& [buffer, output] : written) {
    const Operand& then_contents = changes[0].try_emplace(buffer, memory_.contents(buffer)).first->second;
    const Operand& else_contents = changes[1].try_emplace(buffer, memory_.contents(buffer)).first->second;
    if (then_contents.kind == Kind::kTensor && else_contents.kind == Kind::kTensor)
      output = merger.add_output({&then_contents, &else_contents});
    else
      memory_.set(buffer, then_contents.kind == Kind::kTensor ? else_contents : then_contents);
  }

  Builder builder = builder_for(name);
  const auto truth = [&](bool value) {
    return region_->own(Kind::kScalar, builder.scalar(value ? 1 : 0, DType::kBool));
  };
  Jumps jumps = sides[0];
  std::ranges::copy_if(sides[1], std::back_inserter(jumps),
                       [&](const Jump& jump) { return jump_to(sides[0], jump.target) == nullptr; });
  for (Jump& jump : jumps) {
    Merger::Parts arguments;
    Operands conditions;
    for (const Jumps& side : sides) {
      budget_.spend(side.size());
      const Jump* own = jump_to(side, jump.target);
      arguments.push_back(own != nullptr ? &own->arguments : nullptr);
      conditions.push_back(own != nullptr && side.size() > 1 ? own->condition : truth(own != nullptr));
    }
    jump.arguments = merger.merge(arguments);
    jump.condition = jumps.size() > 1 ? merger.merge({conditions.data(), &conditions[1]}) : Operand();
  }

  Values outputs;
  if (const size_t count = then_region.graph().outputs().size(); count > 0) {
    std::vector<std::unique_ptr<Graph>> subgraphs;
    for (Region* region : captures.readers) subgraphs.push_back(region->finish());
    captures.values.insert(captures.values.begin(), region_->value_of(condition));
    try {
      outputs = builder.add_with_subgraphs(std::make_shared<If>(), captures.values, count, std::move(subgraphs));
    } catch (const Error& error) {
      throw within(text("node \"{}\" (Switch)", name), error);
    }
  }
  for (const auto& [buffer, output] : written) {
    if (output) memory_.set(buffer, region_->own(Kind::kTensor, outputs[*output]));
  }
  for (Jump& jump : jumps) {
    jump.arguments = merger.resolve(jump.arguments, outputs);
    jump.condition = merger.resolve(jump.condition, outputs);
  }
  return jumps;
}

Jumps Importer::raise(const NodeProto& node, const Operands& operands) {
  std::vector<std::string_view> words;
  for (const Operand& operand : operands) {
    if (operand.kind == Kind::kText) words.push_back(operand.text);
  }
  Raise op;
  op.message = text("the model raises {}", join(words, ": "));
  last_raised_ = text("node \"{}\": {}", node.name, op.message);
  memory_.set(checks_, region_->own(Kind::kTensor, builder_for(node.name).add(op, {})));
  return {};
}

// Without a reader, a branch that only checks the inputs would be dropped.
Value* Importer::after_checks(Value* output) {
  Value* checks = memory_.contents(checks_).value;
  if (checks->fact.constant) return output;
  std::vector<std::unique_ptr<Graph>> subgraphs;
  while (subgraphs.size() < 2) {
    Graph& graph = *subgraphs.emplace_back(std::make_unique<Graph>());
    graph.add_output(output->name, graph.add_input(output->name, output->fact.type()));
  }
  return builder_for("output").add_with_subgraphs(std::make_shared<If>(), {checks, output}, 1, std::move(subgraphs))[0];
}

}  // namespace fractile::mindir
