#include <algorithm>
#include <atomic>

#include "base/platform/memory.hpp"
#include "device/device.hpp"
#include "runtime/bind/buffers.hpp"
#include "runtime/bind/range_tasks.hpp"

namespace fractile {
namespace {

Operand dense_operand(const Storage& storage, const Shape& shape) { return {storage, shape, dense_strides(shape)}; }

bool is_empty(const Operand& operand) { return operand.shape.product() == 0; }

size_t bytes_of(const Operand& operand) { return operand.size_bytes(operand.shape); }

Location fixed(const void* address) { return {Location::kFixed, reinterpret_cast<std::uintptr_t>(address)}; }

size_t arena_on(const Device* device) { return device != nullptr ? Location::kDeviceArena : Location::kHostArena; }

bool grows(const BoundSlot& slot) { return slot.slopes && operand_at(slot, 1).shape != slot.operand.shape; }

size_t slope_bytes(const BoundSlot& slot) {
  return slot.slopes ? bytes_of(slot.operand) - bytes_of(operand_at(slot, 1)) : 0;
}

// Walks a segment's steps with concrete shapes, and gives each result a buffer or a place in one. For a range of
// lengths they are the greatest, and what changes with the length gets slopes.
class Binder {
 public:
  Binder(const Plan& plan, const Segment& segment, Threads threads, const LengthRange& range)
      : plan_(plan), segment_(segment), threads_(threads), range_(range) {
    static std::atomic<std::uint64_t> binding_count = 0;
    binding_.id = ++binding_count;
    buffers_.emplace_back();  // Location::kFixed stands for itself.
    binding_.slots.reserve(2 * (segment.end_step - segment.first_step));
    binding_.tasks.reserve(segment.end_step - segment.first_step);
    binding_.outputs.resize(segment.outputs.size());
    if (range.span > 0) binding_.output_slopes.resize(segment.outputs.size());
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
    const size_t first_output = Location::kFirstExternal + segment_.inputs.size();
    for (const auto& [input, output] : place_buffers(binding_, buffers_, nestings_)) {
      if (input >= first_output) continue;
      binding_.in_place.emplace_back(segment_.inputs[input - Location::kFirstExternal],
                                     segment_.outputs[output - first_output]);
    }
    std::ranges::sort(binding_.in_place);
    return std::move(binding_);
  }

 private:
  const KernelInfo& step() const { return plan_.steps[step_]; }

  Location add_buffer(Buffer buffer) {
    buffers_.push_back(buffer);
    return {buffers_.size() - 1, 0};
  }

  // A dense slot without a location.
  BoundSlot dense_slot(SlotId slot, const Shape& shape) const {
    const Trend* trend = range_.trend_of(slot);
    BoundSlot bound{dense_operand(plan_.slots[slot].storage, shape)};
    if (trend == nullptr) return bound;
    bound.slopes = dense_slopes(shape, trend->extents);
    bound.has_changing_values = !trend->values.empty();
    return bound;
  }

  // Gives a dense slot a buffer, for the next task to write.
  BoundSlot allocate(BoundSlot slot) {
    slot.location =
        add_buffer({bytes_of(slot.operand), arena_on(slot.operand.device), binding_.tasks.size(), slope_bytes(slot)});
    return slot;
  }

  void add_input(size_t index, const Tensor& tensor) {
    const SlotId slot = segment_.inputs[index];
    const Fact& fact = facts_[slot] = range_.moved(slot, input_fact(plan_, segment_, slot, tensor), range_.span);
    BoundSlot& bound = binding_.slots[slot] = dense_slot(slot, concrete(*fact.shape));
    if (fact.constant) bound.operand.constant = binding_.constants.emplace_back(fact.constant).data();
    bound.location =
        add_buffer({bytes_of(bound.operand), Location::kFirstExternal + index, kNoTask, slope_bytes(bound)});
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
    if (bound.has_changing_values) {
      if (step().node != nullptr && step().node->op().traits().is_shape_input(index)) return bound;
      bound.operand.constant = nullptr;  // To this step it is data like any other.
      bound.has_changing_values = false;
    }
    if (!step().signature.inputs[index].is_read) bound.location = {};
    if (bound.operand.device != nullptr) bound.operand.misalignment_bytes = bound.location.offset % kAlignment;
    return bound;
  }

  void infer() {
    std::vector<const Fact*> inputs;
    for (SlotId slot : step().inputs) inputs.push_back(fact_of(slot));
    std::vector<Fact> outputs = infer_step(step(), inputs);
    outputs_.clear();
    for (size_t i = 0; i < outputs.size(); ++i) {
      FRACTILE_ASSERT(outputs[i].shape && product(*outputs[i].shape).is_constant());
      const SlotId slot = step().outputs[i];
      outputs_.push_back(dense_slot(slot, concrete(*outputs[i].shape)));
      facts_[slot] = std::move(outputs[i]);
    }
  }

  void add_step() {
    infer();
    if (step().role == KernelInfo::Role::kAtBind) return add_known_results();
    if (std::ranges::all_of(outputs_, is_empty, &BoundSlot::operand)) {
      for (size_t i = 0; i < outputs_.size(); ++i) binding_.slots[step().outputs[i]] = outputs_[i];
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
        if (inputs_[0].slopes) throw unsupported("an alias cannot follow the length");
        binding_.slots[step().outputs[0]] = {outputs_[0].operand, inputs_[0].location};
    }
  }

  void add_known_results() {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const SlotId slot = step().outputs[i];
      const Tensor& result = binding_.constants.emplace_back(facts_[slot].constant);
      BoundSlot& bound = binding_.slots[slot] = outputs_[i];
      bound.operand.constant = result.data();
      bound.location = fixed(result.data());
      if (!bound.has_changing_values) continue;
      bound = allocate(bound);
      add_task(values_task(result, range_.trend_of(slot)->values), {}, {&bound, 1});
    }
  }

  static bool change_with_length(std::span<const BoundSlot> inputs, std::span<const BoundSlot> outputs) {
    const auto changes = [](const BoundSlot& slot) {
      return slot.has_changing_values ||
             (slot.slopes && (grows(slot) || operand_at(slot, 1).strides != slot.operand.strides));
    };
    return std::ranges::any_of(inputs, changes) || std::ranges::any_of(outputs, grows);
  }

  void add_task(Task task, std::span<const BoundSlot> inputs, std::span<const BoundSlot> outputs) {
    if (change_with_length(inputs, outputs)) {
      task = with_launch_shapes(std::move(task), inputs, outputs, threads_);
      std::erase_if(task.overlaps, [&](const Overlap& overlap) {
        return !overlap.is_overwritten || grows(inputs[overlap.input]) || grows(outputs[overlap.output]);
      });
    }
    const size_t first_location = binding_.locations.size();
    for (const auto& slots : {inputs, outputs}) {
      for (const BoundSlot& slot : slots) {
        const bool is_read = slot.location.base != Location::kFixed || slot.location.offset != 0;
        if (slot.slopes && slot.slopes->offset_bytes != 0 && is_read)
          binding_.location_slopes.emplace_back(binding_.locations.size(), slot.slopes->offset_bytes);
        binding_.locations.push_back(slot.location);
      }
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

  static std::vector<Operand> operands_of(std::span<const BoundSlot> slots, int64_t shortfall = 0) {
    std::vector<Operand> operands;
    operands.reserve(slots.size());
    for (const BoundSlot& slot : slots) operands.push_back(operand_at(slot, shortfall));
    return operands;
  }

  void add_kernel() {
    const std::vector<Operand> least =
        change_with_length(inputs_, outputs_) ? operands_of(inputs_, range_.span) : std::vector<Operand>();
    Task task = step().signature.kernel->bind({operands_of(inputs_), operands_of(outputs_), threads_, least});
    if (!task.fallback.empty()) binding_.fallbacks.emplace_back(step_, task.fallback);
    for (size_t i = 0; i < outputs_.size(); ++i)
      binding_.slots[step().outputs[i]] = outputs_[i] = allocate(outputs_[i]);
    add_task(std::move(task), inputs_, outputs_);
  }

  BoundSlot dense_copy_of(BoundSlot source) {
    source.has_changing_values = false;
    const Operand& operand = source.operand;
    const BoundSlot copy = allocate({dense_operand(operand, operand.shape),
                                     {},
                                     source.slopes ? dense_slopes(operand.shape, source.slopes->extents) : nullptr});
    add_task(device_of(operand).bind_copy(operand, threads_), {&source, 1}, {&copy, 1});
    return copy;
  }

  // The tensors of a view's step at one length.
  struct Probe {
    int64_t shortfall;
    std::vector<TensorView> inputs;
    std::vector<TensorView> outputs;
    std::vector<Tensor> contents;  // Of the inputs whose contents change.
  };

  // At the greatest length, and at the two least if the step depends on it.
  std::vector<Probe> probes() const {
    std::vector<Probe> probes;
    const auto depends = [](const BoundSlot& slot) { return slot.slopes || slot.has_changing_values; };
    for (const int64_t shortfall : {int64_t{0}, range_.span - 1, range_.span}) {
      Probe& probe = probes.emplace_back(
          Probe{shortfall, views_of(operands_of(inputs_, shortfall)), views_of(operands_of(outputs_, shortfall))});
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (!inputs_[i].has_changing_values) continue;
        const SlotId slot = step().inputs[i];
        probe.inputs[i].data =
            probe.contents.emplace_back(range_.moved(slot, facts_.at(slot), -shortfall).constant).data();
      }
      if (std::ranges::none_of(inputs_, depends)) break;
    }
    return probes;
  }

  // Output `index` as a view of input 0, or nothing if only a dense input allows one.
  std::optional<BoundSlot> view_of_source(std::span<Probe> probes, size_t index) const {
    const BoundSlot& source = inputs_[0];
    const auto element_bytes = static_cast<int64_t>(size_of(outputs_[index].operand.dtype));
    std::vector<Strided> views;  // Their offsets are in bytes, from where the source lies at the greatest length.
    bool is_always_dense = true;
    for (Probe& probe : probes) {
      const std::optional<Strided> view = step().node->op().view(operand_at(source, probe.shortfall).strides,
                                                                 Evaluation(probe.inputs, probe.outputs), index);
      if (!view) return std::nullopt;
      const int64_t source_shift = source.slopes ? source.slopes->offset_bytes * probe.shortfall : 0;
      views.push_back({view->strides, view->offset * element_bytes - source_shift});
      is_always_dense &= is_dense(probe.outputs[index].shape, view->strides);
    }
    for (size_t i = 0; is_always_dense && i < views.size(); ++i)
      views[i].strides = dense_strides(probes[i].outputs[index].shape);
    BoundSlot view = outputs_[index];
    view.operand.strides = views[0].strides;
    view.location = {source.location.base, source.location.offset + views[0].offset};
    if (views.size() > 1) view.slopes = view_slopes(view, views, range_.span);
    return view;
  }

  void add_views() {
    std::vector<Probe> lengths = probes();
    for (size_t i = 0; i < outputs_.size(); ++i) {
      BoundSlot& view = binding_.slots[step().outputs[i]] = outputs_[i];
      if (is_empty(view.operand)) continue;
      std::optional<BoundSlot> found = view_of_source(lengths, i);
      if (!found) {
        inputs_[0] = dense_copy_of(inputs_[0]);
        found = view_of_source(lengths, i);
      }
      view = found.value();
      const auto is_dense_at = [&](const Probe& probe) {
        const Operand operand = operand_at(view, probe.shortfall);
        return is_dense(operand.shape, operand.strides);
      };
      const auto is_accepted_at = [&](const Probe& probe) {
        return readers_accept(plan_.slots[step().outputs[i]], operand_at(view, probe.shortfall));
      };
      if (std::ranges::all_of(lengths, is_dense_at)) continue;
      // Few kernels take strides at launch, so a view of fixed shape does not ask that of them.
      const bool only_strides_change = !grows(view) && change_with_length({&view, 1}, {});
      if (only_strides_change || !std::ranges::all_of(lengths, is_accepted_at)) view = dense_copy_of(view);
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
    if (bound.slopes) binding_.output_slopes[index] = bound.slopes->extents;
    if (is_empty(bound.operand)) return;
    const Buffer& buffer = buffers_[bound.location.base];
    const bool is_whole =
        buffer.is_in_arena() && buffer.bytes == bytes_of(bound.operand) && buffer.slope_bytes == slope_bytes(bound);
    const size_t given = is_whole ? bound.location.base : dense_copy_of(bound).location.base;
    buffers_[given].base = Location::kFirstExternal + segment_.inputs.size() + index;
  }

  const Plan& plan_;
  const Segment& segment_;
  Threads threads_;
  const LengthRange& range_;
  Binding binding_;
  std::unordered_map<SlotId, Fact> facts_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<Nesting>> nestings_;  // By task.
  size_t step_ = 0;
  std::vector<BoundSlot> inputs_;  // Of that step.
  std::vector<BoundSlot> outputs_;
};

}  // namespace

Binding bind_segment(const Plan& plan, const Segment& segment, std::span<const Data> values, Threads threads,
                     const LengthRange& range) {
  return Binder(plan, segment, threads, range).run(values);
}

}  // namespace fractile
