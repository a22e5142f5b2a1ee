#include "runtime/context.hpp"

#include <atomic>

#include "base/platform/memory.hpp"

namespace fractile {
namespace {

// A caller that is blocked on a stream's full queue could not see a cancellation.
constexpr size_t kMostTasksAhead = 128;

// SplitMix64.
constexpr std::uint64_t kSeedStep = 0x9E3779B97F4A7C15;
std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

}  // namespace

Context::Context(const Program& program) : values_(program.plan_count), device_(program.target.device.get()) {
  if (device_ != nullptr && device_->command_queue() != nullptr) device_replay_.emplace(*device_);
}

std::span<Data> Context::values_of(const Plan& plan) {
  values_[plan.id].resize(plan.slots.size());
  return values_[plan.id];
}

void Context::drop_values() {
  for (std::vector<Data>& values : values_) values.clear();
}

std::uint64_t Context::next_seed() { return mixed(seed_ += kSeedStep); }

void Context::perform(void* call) {
  const auto& [plan, task, launch, has_failed] = *static_cast<const Call*>(call);
  if (std::atomic_ref(*has_failed)) return;
  try {
    task->run(launch);
  } catch (const Error& error) {
    std::atomic_ref(*has_failed).store(true);
    throw within(describe(*plan, plan->steps[task->step]), error);
  }
}

void Context::prepare(const Plan& plan, const Segment& segment, const Binding& binding) {
  const auto reserve = [](Arena& arena, size_t bytes, auto allocate) {
    if (bytes > arena.bytes) {
      // A sequence that grows by a token a run should not get new pages each time.
      bytes = std::max(bytes, arena.bytes + arena.bytes / 4);
      arena = {};
      arena = {allocate(bytes), bytes};
    }
    return arena.memory.get();
  };
  bases_.assign(
      {nullptr, reserve(host_arena_, binding.host_arena_bytes, allocate_pages),
       reserve(device_arena_, binding.device_arena_bytes, [&](size_t bytes) { return device_->allocate(bytes); })});
  for (const std::vector<SlotId>* slots : {&segment.inputs, &segment.outputs}) {
    for (SlotId slot : *slots) bases_.push_back(static_cast<std::byte*>(values_[plan.id][slot].tensor().data()));
  }
  addresses_.resize(binding.locations.size());
  for (size_t i = 0; i < addresses_.size(); ++i) addresses_[i] = address_of(binding.locations[i], bases_);
  for (const auto& [i, slope_bytes] : binding.location_slopes) {
    const auto [base, offset] = binding.locations[i];
    addresses_[i] = address_of({base, offset - slope_bytes * shortfall_}, bases_);
  }
  if (binding.stream_count == 0) return;
  if (calls_.size() < binding.tasks.size()) calls_.resize(binding.tasks.size());
  while (lanes_.size() <= binding.stream_count) lanes_.push_back({Scratch(), device_->create_stream()});
  while (events_.size() < binding.tasks.size()) events_.push_back(device_->create_event());
}

Context::Call Context::call_for(const Plan& plan, const Binding& binding, size_t index) {
  const BoundTask& task = binding.tasks[index];
  Lane& lane = lanes_[task.stream];
  void* const* inputs = addresses_.data() + task.first_location;
  // It follows from the step, as two bindings of one segment may differ in their tasks.
  const std::uint64_t seed = mixed(segment_seed_ + task.step * kSeedStep);
  const Launch launch{inputs,
                      inputs + task.input_count,
                      addresses_[task.workspace_location()],
                      &lane.scratch,
                      seed,
                      lane.stream.get(),
                      shortfall_};
  return {&plan, &task, launch, &has_failed_};
}

void Context::await_task(const Binding& binding, size_t index, const RunControl& control) {
  if (binding.tasks[index].stream == 0 || events_[index]->is_reached()) return;
  control.poll();
  events_[index]->synchronize();
}

void Context::start(const Plan& plan, const Binding& binding, size_t index, const RunControl& control) {
  if (index > 0) control.poll();
  const BoundTask& task = binding.tasks[index];
  // Kernels that stream weights leave nothing else in the caches, so the next task is fetched while this one runs.
  if (index + 1 < binding.tasks.size()) {
    __builtin_prefetch(&(&task)[1].run);
    __builtin_prefetch(&(&task)[1].waits_for);
  }
  const Lane& lane = lanes_[task.stream];
  Call call = call_for(plan, binding, index);
  if (!lane.stream) {
    for (size_t writer : task.waits_for) {
      const size_t stream = binding.tasks[writer].stream;
      for (size_t earlier = index - std::min(index, kMostTasksAhead); earlier < index; ++earlier) {
        if (binding.tasks[earlier].stream == stream) await_task(binding, earlier, control);
      }
      lanes_[stream].stream->synchronize();  // Unlike an event, this also says whether the writer failed.
    }
    return perform(&call);
  }
  for (size_t writer : task.waits_for) lane.stream->wait(*events_[writer]);
  lane.stream->enqueue(perform, &(calls_[index] = call));
  lane.stream->record(*events_[index]);
}

// The caller waits for streams a task at a time, so that it can end the run between any two.
void Context::start_all(const Plan& plan, const Binding& binding, const RunControl& control) {
  const size_t count = binding.tasks.size();
  size_t awaited = binding.stream_count > 0 ? 0 : count;
  for (size_t task = 0; task < count; ++task) {
    if (awaited + kMostTasksAhead == task) await_task(binding, awaited++, control);
    start(plan, binding, task, control);
  }
  while (awaited < count) await_task(binding, awaited++, control);
}

void Context::start_observed(const Plan& plan, const Segment& segment, const Binding& binding,
                             const RunControl& control) {
  Observer& observer = *control.observer;
  const Frame frame(plan, values_[plan.id], &binding, bases_);
  size_t task = 0;
  for (size_t step = segment.first_step; step < segment.end_step; ++step) {
    observer.before(plan.steps[step], frame);
    for (; task < binding.tasks.size() && binding.tasks[task].step == step; ++task) start(plan, binding, task, control);
    synchronize();
    observer.after(plan.steps[step], frame);
  }
}

void Context::start_recorded(const Plan& plan, const Segment& segment, const Binding& binding,
                             const RunControl& control) {
  const auto perform_task = [&](size_t task) {
    if (binding.tasks[task].stream == 0) control.poll();  // The others are only queued, or recorded.
    has_failed_ = false;  // A task that failed only while it was recorded is tried again.
    Call call = call_for(plan, binding, task);
    perform(&call);
  };
  device_replay_->run({plan, segment, binding, bases_, addresses_, *lanes_[1].stream, perform_task, control.notices});
}

void Context::synchronize(std::exception_ptr failure) {
  for (const Lane& lane : std::span(lanes_).subspan(1)) {
    try {
      lane.stream->synchronize();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Context::replay(const Plan& plan, const Segment& segment, const BindingAt& bound, const RunControl& control) {
  const Binding& binding = *bound.binding;
  shortfall_ = bound.shortfall;
  segment_seed_ = next_seed();
  prepare(plan, segment, binding);
  has_failed_ = false;
  try {
    if (control.observer != nullptr) return start_observed(plan, segment, binding, control);
    if (device_replay_ && binding.stream_count > 0) {
      start_recorded(plan, segment, binding, control);
    } else {
      start_all(plan, binding, control);
    }
  } catch (...) {
    std::atomic_ref(has_failed_).store(true);
    synchronize(std::current_exception());
  }
  synchronize();
}

}  // namespace fractile
