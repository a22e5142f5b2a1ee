#pragma once

#include "runtime/bind/binding_cache.hpp"
#include "runtime/device_replay.hpp"
#include "runtime/notices.hpp"
#include "runtime/observer.hpp"
#include "runtime/recycler.hpp"

namespace fractile {

struct RunControl {
  Observer* observer = nullptr;
  // Asked on the caller's thread, before each segment and between tasks.
  std::optional<FunctionRef<bool()>> is_cancelled;
  // By slot of the main plan: the device on which to allocate an output, if not the one that its storage names.
  std::span<Device* const> output_devices;
  Notices* notices = nullptr;

  // Throws if the run is cancelled.
  void poll() const {
    if (is_cancelled && (*is_cancelled)()) throw Error(ErrorKind::kCancelled, "the run was cancelled");
  }
};

// The memory and streams of one run at a time. It grows to the largest binding, and then allocates no more.
class Context {
 public:
  explicit Context(const Program& program);

  // What passes between a plan's segments, by slot. A tensor here has its logical shape but its slot's storage.
  std::span<Data> values_of(const Plan& plan);
  void drop_values();
  // Those that a run has made, which last until it ends.
  StringPool& strings() { return lanes_[0].scratch.strings; }
  BindingKey& key() { return key_; }
  // Whether bindings may serve ranges of lengths. An accelerator records and reuses exact ones.
  bool allows_ranges() const { return device_ == nullptr; }
  Recycler& recycler() { return recycler_; }
  void set_seed(std::uint64_t seed) { seed_ = seed; }
  std::uint64_t next_seed();

  // Runs a bound segment, whose inputs and outputs are among the plan's values. No stream is busy afterwards.
  void replay(const Plan& plan, const Segment& segment, const BindingAt& bound, const RunControl& control);

 private:
  struct Arena {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };
  struct Lane {
    Scratch scratch;
    std::unique_ptr<Stream> stream;  // Null for the caller's thread.
  };
  struct Call {
    const Plan* plan;
    const BoundTask* task;
    Launch launch;
    bool* has_failed;
  };

  static void perform(void* call);
  void prepare(const Plan& plan, const Segment& segment, const Binding& binding);
  Call call_for(const Plan& plan, const Binding& binding, size_t index);
  void start(const Plan& plan, const Binding& binding, size_t index, const RunControl& control);
  void await_task(const Binding& binding, size_t index, const RunControl& control);
  void start_all(const Plan& plan, const Binding& binding, const RunControl& control);
  void start_observed(const Plan& plan, const Segment& segment, const Binding& binding, const RunControl& control);
  void start_recorded(const Plan& plan, const Segment& segment, const Binding& binding, const RunControl& control);
  void synchronize(std::exception_ptr failure = nullptr);

  std::vector<std::vector<Data>> values_;  // By plan.
  ComputeDevice* device_;
  BindingKey key_;
  int64_t shortfall_ = 0;  // Of the segment that is running.
  std::uint64_t seed_ = 0;
  std::uint64_t segment_seed_ = 0;
  Recycler recycler_;
  Arena host_arena_;
  Arena device_arena_;
  std::vector<std::byte*> bases_;
  std::vector<void*> addresses_;
  std::vector<Call> calls_;                     // By task, for those on streams.
  std::vector<std::unique_ptr<Event>> events_;  // By task.
  std::vector<Lane> lanes_ = std::vector<Lane>(1);
  std::optional<DeviceReplay> device_replay_;  // For a device with a command queue, which has one stream.
  // Set by any stream, atomically. Later tasks would read what was never written, so they are skipped.
  bool has_failed_ = false;
};

}  // namespace fractile
