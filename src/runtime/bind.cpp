#include <algorithm>
#include <atomic>

#include "device/device.hpp"
#include "ir/constants.hpp"
#include "runtime/buffers.hpp"

namespace fractile {
namespace {

Operand dense_operand(const Storage& storage, const Shape& shape) { return {storage, shape, dense_strides(shape)}; }

bool is_empty(const Operand& operand) { return operand.shape.product() == 0; }

size_t bytes_of(const Operand& operand) { return operand.size_bytes(operand.shape); }

Location fixed(const void* address) { return {Location::kFixed, reinterpret_cast<std::uintptr_t>(address)}; }

size_t arena_on(const Device* device) { return device != nullptr ? Location::kDeviceArena : Location::kHostArena; }

// Walks a segment's steps with concrete shapes, and gives each result a buffer or a place in one.
class Binder {
 public:
  Binder(const Plan& plan, const Segment& segment, Threads threads)
      : plan_(plan), segment_(segment), threads_(threads) {
    static std::atomic<std::uint64_t> binding_count = 0;
    binding_.id = ++binding_count;
    buffers_.emplace_back();  // Location::kFixed stands for itself.
    binding_.slots.reserve(2 * (segment.end_step - segment.first_step));
    binding_.tasks.reserve(segment.end_step - segment.first_step);
    binding_.outputs.resize(segment.outputs.size());
  }

  Binding run(std::span<const Data> values) {
    for (size_t i = 0; i < segment_.inputs.size(); ++i) add_input(i, values[segment_.inputs[i]].tensor());
    for (step_ = segment_.first_step; step_ < segment_.end_step; ++step_) {
      try {
        add_step();
        for (SlotId slot : step().outputs) hand_over(slot);
      } catch (const Error& error) {
        throw within(describe(plan_, step()), error);
      }
    }
    place_buffers(binding_, buffers_, nestings_);
    return std::move(binding_);
  }

 private:
  const KernelInfo& step() const { return plan_.steps[step_]; }

  Location add_buffer(Buffer buffer) {
    buffers_.push_back(buffer);
    return {buffers_.size() - 1, 0};
  }

  // For the next task to write.
  BoundSlot allocate(const Operand& operand) {
    return {operand, add_buffer({bytes_of(operand), arena_on(operand.device), binding_.tasks.size()})};
  }

  void add_input(size_t index, const Tensor& tensor) {
    const SlotId slot = segment_.inputs[index];
    Operand operand = dense_operand(plan_.slots[slot].storage, tensor.shape());
    Fact& fact = facts_[slot] = {plan_.slots[slot].type.dtype, to_dims(operand.shape)};
    if (std::binary_search(segment_.keyed_inputs.begin(), segment_.keyed_inputs.end(), slot)) {
      fact.constant = binding_.constants.emplace_back(copy_of(view_of(tensor)));
      operand.constant = fact.constant.data();
    }
    binding_.slots[slot] = {operand, add_buffer({bytes_of(operand), Location::kFirstExternal + index})};
  }

  const Fact* fact_of(SlotId slot) const {
    if (slot == kAbsent) return nullptr;
    return plan_.slots[slot].is_constant ? &plan_.slots[slot].type : &facts_.at(slot);
  }

  BoundSlot input(size_t index) const {
    const SlotId id = step().inputs[index];
    if (id == kAbsent) return {};
    const Slot& slot = plan_.slots[id];
    BoundSlot bound;
    if (slot.is_constant) {
      bound = {dense_operand(slot.storage, concrete(*slot.type.shape)), fixed(slot.constant_address)};
      bound.operand.constant = slot.type.constant.data();
      if (!bound.operand) bound.operand.dtype = slot.type.dtype;
    } else {
      bound = binding_.slots.at(id);
    }
    if (!step().signature.inputs[index].is_read) bound.location = {};
    return bound;
  }

  void infer() {
    std::vector<const Fact*> inputs;
    for (SlotId slot : step().inputs) inputs.push_back(fact_of(slot));
    std::vector<Fact> outputs =
        step().node != nullptr ? infer_outputs(*step().node, inputs) : std::vector{inputs[0]->type()};
    outputs_.clear();
    for (size_t i = 0; i < outputs.size(); ++i) {
      FRACTILE_ASSERT(outputs[i].shape && product(*outputs[i].shape).is_constant());
      const SlotId slot = step().outputs[i];
      outputs_.push_back(dense_operand(plan_.slots[slot].storage, concrete(*outputs[i].shape)));
      facts_[slot] = std::move(outputs[i]);
    }
  }

  void add_step() {
    infer();
    if (step().role == KernelInfo::Role::kAtBind) return evaluate_now();
    if (std::all_of(outputs_.begin(), outputs_.end(), is_empty)) {
      for (size_t i = 0; i < outputs_.size(); ++i) binding_.slots[step().outputs[i]] = {outputs_[i], {}};
      return;
    }
    inputs_.clear();
    for (size_t i = 0; i < step().inputs.size(); ++i) inputs_.push_back(input(i));
    switch (step().signature.kind) {
      case Signature::Kind::kKernel:
        return add_kernel();
      case Signature::Kind::kView:
        return add_views();
      case Signature::Kind::kAlias:
        binding_.slots[step().outputs[0]] = {outputs_[0], inputs_[0].location};
    }
  }

  void evaluate_now() {
    std::vector<Fact> facts;
    std::vector<Tensor> results;
    for (SlotId slot : step().outputs) results.push_back(facts.emplace_back(facts_[slot]).constant);
    if (!std::all_of(results.begin(), results.end(), [](const Tensor& known) { return static_cast<bool>(known); })) {
      std::vector<Tensor> inputs;
      for (SlotId slot : step().inputs) inputs.push_back(slot != kAbsent ? fact_of(slot)->constant : Tensor());
      results = evaluate(step().node->op(), inputs, facts);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      facts_[step().outputs[i]].constant = binding_.constants.emplace_back(results[i]);
      outputs_[i].constant = results[i].data();
      binding_.slots[step().outputs[i]] = {outputs_[i], fixed(results[i].data())};
    }
  }

  void add_task(Task task, std::span<const BoundSlot> inputs, std::span<const BoundSlot> outputs) {
    const size_t first_location = binding_.locations.size();
    for (const auto& slots : {inputs, outputs}) {
      for (const BoundSlot& slot : slots) binding_.locations.push_back(slot.location);
    }
    std::vector<Nesting>& nestings = nestings_.emplace_back();
    for (const Overlap& overlap : task.overlaps) {
      const Operand& input = inputs[overlap.input].operand;
      if (input.device == outputs[overlap.output].operand.device && is_dense(input.shape, input.strides) &&
          !is_empty(input))
        nestings.push_back({overlap, bytes_of(input)});
    }
    const Buffer workspace{task.workspace_bytes, arena_on(outputs[0].operand.device), binding_.tasks.size()};
    binding_.locations.push_back(task.workspace_bytes > 0 ? add_buffer(workspace) : Location());
    binding_.tasks.push_back(
        {std::move(task.run), step_, first_location, inputs.size(), outputs.size(), step().stream});
  }

  std::vector<Operand> input_operands() const {
    std::vector<Operand> operands;
    operands.reserve(inputs_.size());
    for (const BoundSlot& input : inputs_) operands.push_back(input.operand);
    return operands;
  }

  void add_kernel() {
    Task task = step().signature.kernel->bind({input_operands(), outputs_, threads_});
    std::vector<BoundSlot> outputs;
    for (size_t i = 0; i < outputs_.size(); ++i)
      binding_.slots[step().outputs[i]] = outputs.emplace_back(allocate(outputs_[i]));
    add_task(std::move(task), inputs_, outputs);
  }

  BoundSlot dense_copy_of(const BoundSlot& source) {
    BoundSlot copy = allocate(dense_operand(source.operand, source.operand.shape));
    add_task(device_of(source.operand).bind_copy(source.operand, threads_), {&source, 1}, {&copy, 1});
    return copy;
  }

  void add_views() {
    const std::vector<TensorView> inputs = views_of(input_operands());
    std::vector<TensorView> outputs = views_of(outputs_);
    const Evaluation shapes(inputs, outputs);
    BoundSlot& source = inputs_[0];
    for (size_t i = 0; i < outputs_.size(); ++i) {
      BoundSlot& view = binding_.slots[step().outputs[i]] = {outputs_[i], {}};
      if (is_empty(view.operand)) continue;
      std::optional<Strided> strided = step().node->op().view(source.operand.strides, shapes, i);
      if (!strided) {
        source = dense_copy_of(source);
        strided = step().node->op().view(source.operand.strides, shapes, i);
      }
      view.location = {source.location.base,
                       source.location.offset + strided.value().offset * size_of(view.operand.dtype)};
      if (is_dense(view.operand.shape, strided->strides)) continue;
      view.operand.strides = strided->strides;
      if (!readers_accept(plan_.slots[step().outputs[i]], view.operand)) view = dense_copy_of(view);
    }
  }

  static bool readers_accept(const Slot& slot, const Operand& view) {
    const auto accepts = [&](StrideRule rule) { return rule(view.shape, view.strides); };
    return *std::min_element(view.strides.begin(), view.strides.end()) >= 0 &&
           std::all_of(slot.stride_rules.begin(), slot.stride_rules.end(), accepts);
  }

  // What the segment gives away is written straight into a tensor of its own, or else copied there.
  void hand_over(SlotId slot) {
    const auto found = std::lower_bound(segment_.outputs.begin(), segment_.outputs.end(), slot);
    if (found == segment_.outputs.end() || *found != slot) return;
    const size_t index = found - segment_.outputs.begin();
    const BoundSlot& bound = binding_.slots[slot];
    binding_.outputs[index] = bound.operand;
    if (is_empty(bound.operand)) return;
    const Buffer& buffer = buffers_[bound.location.base];
    const bool is_whole = buffer.is_in_arena() && buffer.bytes == bytes_of(bound.operand);
    const size_t given = is_whole ? bound.location.base : dense_copy_of(bound).location.base;
    buffers_[given].base = Location::kFirstExternal + segment_.inputs.size() + index;
  }

  const Plan& plan_;
  const Segment& segment_;
  Threads threads_;
  Binding binding_;
  std::unordered_map<SlotId, Fact> facts_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<Nesting>> nestings_;  // By task.
  size_t step_ = 0;
  std::vector<BoundSlot> inputs_;  // Of that step.
  std::vector<Operand> outputs_;
};

}  // namespace

Binding bind_segment(const Plan& plan, const Segment& segment, std::span<const Data> values, Threads threads) {
  return Binder(plan, segment, threads).run(values);
}

}  // namespace fractile
