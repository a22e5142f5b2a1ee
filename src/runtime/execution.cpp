#include "runtime/execution.hpp"

#include <algorithm>

#include "ops/postponed.hpp"

namespace fractile {
namespace {

Tensor allocate_for(const Storage& storage, const Shape& shape, Device* device, Recycler& recycler) {
  const size_t bytes = storage.size_bytes(shape);
  const std::shared_ptr<std::byte> memory = device != nullptr ? device->allocate(bytes) : recycler.allocate(bytes);
  return Tensor::borrow(storage.dtype, shape, memory.get(), memory);
}

Shape output_shape(const BindingAt& bound, size_t output) {
  Shape shape = bound.binding->outputs[output].shape;
  if (bound.shortfall == 0) return shape;
  const Shape& slopes = bound.binding->output_slopes[output];
  for (size_t axis = 0; axis < slopes.size(); ++axis) shape[axis] -= slopes[axis] * bound.shortfall;
  return shape;
}

Data value_of(const Plan& plan, SlotId slot, std::span<const Data> values) {
  if (slot == kAbsent) return {};
  return plan.slots[slot].is_constant ? plan.slots[slot].type.constant : values[slot];
}

// An evaluation trusts its shape rule to have seen the real shapes. Control flow checks as it goes.
void check_shapes(const Plan& plan, const KernelInfo& step, std::span<const Data> inputs) {
  if (!step.subplans.empty()) return;
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> present(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (step.inputs[i] == kAbsent) continue;
    present[i] = &(facts[i] = plan.slots[step.inputs[i]].type);
    if (!inputs[i].is_tensor()) continue;
    facts[i].shape = to_dims(inputs[i].tensor().shape());
    if (step.node->op().traits().is_shape_input(i)) facts[i].constant = inputs[i].tensor();
  }
  infer_outputs(*step.node, present);
}

}  // namespace

class Execution::Io final : public DynamicIo {
 public:
  Io(Execution& execution, const KernelInfo& step) : execution_(execution), step_(step) {}

  std::vector<Data> call(size_t subgraph, std::span<const Data> arguments) override {
    std::vector<Data> results(step_.subplans[subgraph].outputs.size());
    execution_.run(step_.subplans[subgraph], arguments, results);
    return results;
  }

 private:
  Execution& execution_;
  const KernelInfo& step_;
};

void Execution::run(const Plan& plan, std::span<const Data> inputs, std::span<Data> outputs) {
  FRACTILE_ASSERT(inputs.size() == plan.inputs.size() && outputs.size() == plan.outputs.size());
  const std::span<Data> values = context_.values_of(plan);
  for (size_t i = 0; i < outputs.size(); ++i) values[plan.outputs[i]] = outputs[i];
  for (size_t i = 0; i < inputs.size(); ++i) values[plan.inputs[i]] = inputs[i];
  if (plan.segments.empty()) control_.poll();
  for (const Segment& segment : plan.segments) {
    control_.poll();
    segment.is_dynamic ? run_dynamic(plan, segment, values) : run_static(plan, segment, values);
    for (SlotId slot : segment.last_reads) values[slot] = {};
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = value_of(plan, plan.outputs[i], values);
  for (const std::vector<SlotId>* slots : {&plan.inputs, &plan.outputs}) {
    for (SlotId slot : *slots) values[slot] = {};
  }
}

void Execution::run_static(const Plan& plan, const Segment& segment, std::span<Data> values) {
  const bool may_serve_range = context_.allows_ranges() && control_.observer == nullptr;
  const BindingAt bound = bindings_.get(plan, segment, values, may_serve_range, context_.key(), shared_.candidates());
  for (const auto& [id, input, output] : shared_.candidates()) {
    if (id == segment.id && !std::ranges::binary_search(bound.binding->in_place, std::pair(input, output)))
      values[input] = deep_copy(values[input]);
  }
  for (const auto& [step, reason] : bound.binding->fallbacks) {
    if (control_.notices != nullptr) control_.notices->add_fallback(describe(plan, plan.steps[step]), reason);
  }
  context_.recycler().start_segment();
  for (size_t i = 0; i < segment.outputs.size(); ++i) {
    const Operand& operand = bound.binding->outputs[i];
    const Shape shape = output_shape(bound, i);
    Data& value = values[segment.outputs[i]];
    const bool fits = value.is_tensor() && value.tensor().dtype() == operand.dtype &&
                      std::ranges::equal(shape, value.tensor().shape());
    if (fits) continue;
    Device* const asked =
        plan.id == 0 && !control_.output_devices.empty() ? control_.output_devices[segment.outputs[i]] : nullptr;
    value = allocate_for(operand, shape, asked != nullptr ? asked : operand.device, context_.recycler());
  }
  context_.replay(plan, segment, bound, control_);
}

void Execution::run_dynamic(const Plan& plan, const Segment& segment, std::span<Data> values) {
  const KernelInfo& step = plan.steps[segment.first_step];
  std::vector<Data> inputs;
  std::vector<TensorView> input_views;
  for (SlotId slot : step.inputs) {
    const Data& input = inputs.emplace_back(value_of(plan, slot, values));
    input_views.push_back(input.is_tensor() ? view_of(input.tensor()) : TensorView());
  }
  std::vector<Data> outputs(step.outputs.size());
  std::vector<TensorView> output_views(outputs.size());
  Io io(*this, step);
  io.inputs = inputs;
  io.outputs = outputs;
  const Frame frame(plan, values, nullptr, {});
  if (control_.observer != nullptr) control_.observer->before(step, frame);
  try {
    if (step.node->op_if<Postponed>() != nullptr) {
      expansions_.run(plan, step, inputs, outputs, control_);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].is_none() && plan.slots[step.outputs[i]].is_named)
          throw invalid_model("it does not give output \"{}\"", plan.slots[step.outputs[i]].name);
        if (plan.slots[step.outputs[i]].type.dtype == DType::kString && outputs[i].is_tensor())
          context_.strings().adopt(outputs[i].tensor());
      }
    } else {
      check_shapes(plan, step, inputs);
      Scratch scratch;
      Evaluation tensors(input_views, output_views, scratch, context_.next_seed(), &io);
      step.node->op().reference(tensors);
      tensors.finish();
      context_.strings().adopt(scratch.strings);
    }
  } catch (const Error& error) {
    throw within(describe(plan, step), error);
  }
  for (size_t i = 0; i < outputs.size(); ++i) values[step.outputs[i]] = std::move(outputs[i]);
  if (control_.observer != nullptr) control_.observer->after(step, frame);
  for (SlotId slot : step.outputs) {
    if (!std::binary_search(segment.outputs.begin(), segment.outputs.end(), slot)) values[slot] = {};
  }
}

}  // namespace fractile
