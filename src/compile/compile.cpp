#include "compile/compile.hpp"

#include <algorithm>

#include "compile/schedule.hpp"
#include "compile/select/conversion.hpp"
#include "ir/dequantizer.hpp"

namespace fractile {
namespace {

// Builds one graph's plan: a step for each node, and a conversion wherever a reader wants another storage.
class PlanBuilder {
 public:
  PlanBuilder(Graph& graph, Program& program, WeightStore& weights, const IsHeld& is_held)
      : graph_(graph), program_(program), weights_(weights), is_held_(is_held) {}

  Plan build() {
    take_apart_unaccepted(graph_, program_.target);
    const std::vector<StagedNode> nodes = assign_stages(graph_);
    std::vector<Choice> choices = select_kernels(graph_, nodes, program_.target, is_held_);
    plan_.id = program_.plan_count++;
    slots_of_.resize(graph_.value_count());
    for (const Value* input : graph_.inputs()) plan_.inputs.push_back(add_slot(*input, {input->dtype()}));
    find_shape_sources(nodes);
    for (size_t i = 0; i < nodes.size(); ++i) add_node(nodes[i], std::move(choices[i]));
    for (const Graph::Output& output : graph_.outputs()) {
      plan_.outputs.push_back(slot_for(*output.value, {{output.value->dtype()}}));
      plan_.output_names.push_back(output.name);
    }
    connect_segments(plan_);
    assign_streams(plan_, program_.target.streams);
    for (const Request& request : requests_)
      weights_.request(*request.value, plan_.slots[request.slot], request.kernel, request.input);
    return std::move(plan_);
  }

 private:
  struct Request {
    const Value* value;
    SlotId slot;
    std::shared_ptr<const Kernel> kernel;
    size_t input;
  };

  void find_shape_sources(const std::vector<StagedNode>& nodes) {
    decides_shapes_.resize(graph_.value_count());
    for (const auto& [node, stage, at_bind] : nodes) {
      const Traits traits = node->op().traits();
      if (traits.kind == Traits::Kind::kShapeOnly) continue;
      for (size_t i = 0; i < node->inputs().size(); ++i) {
        if (node->input(i) != nullptr && (at_bind || traits.is_shape_input(i)))
          decides_shapes_[node->input(i)->id()] = true;
      }
    }
  }

  SlotId add_slot(const Value& value, const Storage& storage, std::string packing = "") {
    const std::string& name = value.name.empty() && value.producer() != nullptr ? value.producer()->name : value.name;
    plan_.slots.push_back({name, value.fact.type(), storage, value.fact.is_constant(), nullptr, std::move(packing)});
    plan_.slots.back().is_named = !value.name.empty() && (!storage.encoding || storage.encoding == encoding_of(value));
    return slots_of_[value.id()].emplace_back(plan_.slots.size() - 1);
  }

  SlotId slot_for(const Value& value, const Port& port, const std::shared_ptr<const Kernel>& kernel = nullptr,
                  size_t input = 0) {
    const std::vector<SlotId>& existing = slots_of_[value.id()];
    const bool is_small = value.fact.constant && value.fact.constant.size_bytes() < kLeastStoredBytes;
    if (!port.is_read && !existing.empty() && !value.fact.is_constant()) return existing[0];
    // A slot of no storage carries just the shape of a weight that is not read.
    const Storage storage = port.is_read ? Storage(port) : is_small ? Storage{value.dtype()} : Storage();
    for (SlotId slot : existing) {
      if (plan_.slots[slot].storage == storage && plan_.slots[slot].packing == port.packing) return slot;
    }
    if (!value.fact.is_constant()) return add_conversion(value, storage);
    const SlotId slot = add_slot(value, storage, port.packing);
    if (is_small && port.packing.empty() && storage == Storage{value.dtype()}) {
      plan_.slots[slot].type.constant = value.fact.constant;
      plan_.slots[slot].constant_address = value.fact.constant.data();
    } else if (port.is_read) {
      requests_.push_back({&value, slot, kernel, input});
    }
    return slot;
  }

  SlotId add_conversion(const Value& value, const Storage& to) {
    const Storage from = step_before(plan_.slots[slots_of_[value.id()][0]].storage, to);
    KernelInfo step{{conversion_signature(value.fact, from, to, program_.target.overflow)},
                    KernelInfo::Role::kConversion};
    step.inputs = {slot_for(value, {from})};
    step.outputs = {add_slot(value, to)};
    return add_step(std::move(step)).outputs[0];
  }

  void add_node(const StagedNode& staged, Choice choice) {
    const Node& node = *staged.node;
    const bool is_dynamic = staged.stage % 2 == 1;
    starts_segment_ |= staged.stage != stage_ && !is_dynamic;
    stage_ = staged.stage;
    KernelInfo step{std::move(choice), is_dynamic       ? KernelInfo::Role::kDynamic
                                       : staged.at_bind ? KernelInfo::Role::kAtBind
                                                        : KernelInfo::Role::kNode};
    Node& record = program_.nodes.insert(nullptr, node.shared_op(), {}, node.outputs().size());
    static_cast<Provenance&>(record) = node;
    record.notes = node.notes;
    step.node = &record;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const Value* input = node.input(i);
      step.inputs.push_back(input != nullptr ? slot_for(*input, step.signature.inputs[i], step.signature.kernel, i)
                                             : kAbsent);
    }
    for (size_t i = 0; i < node.outputs().size(); ++i)
      step.outputs.push_back(add_slot(*node.output(i), step.signature.outputs[i]));
    for (const auto& subgraph : node.subgraphs)
      step.subplans.push_back(PlanBuilder(*subgraph, program_, weights_, is_held_).build());
    add_step(std::move(step));
    // It must be on the host before the segment that it shapes is bound.
    for (const Value* output : node.outputs()) {
      if (decides_shapes_[output->id()]) slot_for(*output, {{output->dtype()}});
    }
  }

  const KernelInfo& add_step(KernelInfo step) {
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Port& port = step.signature.inputs[i];
      if (step.inputs[i] == kAbsent || !port.is_read) continue;
      std::vector<StrideRule>& rules = plan_.slots[step.inputs[i]].stride_rules;
      if (std::find(rules.begin(), rules.end(), port.accepts) == rules.end()) rules.push_back(port.accepts);
    }
    const bool is_dynamic = step.role == KernelInfo::Role::kDynamic;
    if (starts_segment_ || is_dynamic)
      plan_.segments.push_back({program_.segment_count++, plan_.steps.size(), 0, is_dynamic});
    starts_segment_ = is_dynamic;
    plan_.segments.back().end_step = plan_.steps.size() + 1;
    return plan_.steps.emplace_back(std::move(step));
  }

  Graph& graph_;
  Program& program_;
  WeightStore& weights_;
  const IsHeld& is_held_;
  Plan plan_;
  std::vector<std::vector<SlotId>> slots_of_;  // By value. The first is the one that its producer writes.
  std::vector<bool> decides_shapes_;           // By value.
  std::vector<Request> requests_;
  size_t stage_ = 0;
  bool starts_segment_ = true;
};

}  // namespace

std::unique_ptr<Program> plan_program(Graph& graph, Target target, WeightStore& store, const IsHeld& is_held) {
  auto program = std::make_unique<Program>();
  program->target = std::move(target);
  program->plan = PlanBuilder(graph, *program, store, is_held).build();
  return program;
}

std::unique_ptr<Program> compile(Graph& graph, Target target, Threads threads, bool may_borrow) {
  WeightStore store;
  std::unique_ptr<Program> program = plan_program(graph, std::move(target), store);
  program->weights = store.make(threads, program->target.device.get(), may_borrow);
  return program;
}

}  // namespace fractile
