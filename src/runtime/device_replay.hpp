#pragma once

#include "runtime/bind/binding.hpp"
#include "runtime/notices.hpp"

namespace fractile {

inline bool is_transfer_step(const KernelInfo& step) {
  return step.role == KernelInfo::Role::kConversion &&
         step.signature.inputs[0].device != step.signature.outputs[0].device;
}

// Runs bindings through a device's command queue, for one context. The device's tasks between two of the host's form a
// batch, which is recorded on its second run and is one launch from then on. Transfers pass through a staging block on
// the device, so a recording does not depend on where the caller's tensors lie.
class DeviceReplay {
 public:
  struct Run {
    const Plan& plan;
    const Segment& segment;
    const Binding& binding;
    std::span<std::byte* const> bases;
    std::span<void* const> addresses;  // By location.
    Stream& stream;
    FunctionRef<void(size_t task)> perform;
    Notices* notices;  // It may be null.
  };

  explicit DeviceReplay(ComputeDevice& device) : device_(device), commands_(*device.command_queue()) {}

  // The stream may still be busy afterwards, and must be idle before the next call.
  void run(const Run& run);

 private:
  struct Transfer {
    size_t task;
    size_t first_location;  // The source's. The destination's follows.
    bool is_upload;
    size_t offset;  // In the staging blocks.
    size_t bytes;
  };
  struct Batch {
    size_t first_task;
    size_t end_task;
    std::vector<Transfer> transfers;  // Uploads come first.
    Recording recording;
  };
  struct Schedule {
    std::uint64_t binding_id;
    std::vector<Batch> batches;
    Workspace staged;
    std::vector<std::byte*> device_bases;
    std::uint64_t runs = 0;  // With those bases.
  };

  static Schedule make_schedule(const Plan& plan, const Binding& binding);
  Schedule& schedule_for(const Run& run);
  void drop_recordings_if_moved(const Run& run, Schedule& schedule);
  void upload(const Run& run, const Batch& batch);
  void queue(const Run& run, const Batch& batch);
  Recording record(const Run& run, const Batch& batch);
  void download(const Run& run, const Batch& batch);

  Device& device_;
  CommandQueue& commands_;
  std::vector<std::vector<Schedule>> schedules_;  // By segment, the latest first.
  std::vector<std::byte*> device_bases_;
  std::shared_ptr<std::byte> pinned_;
  std::shared_ptr<std::byte> staging_;
  size_t staged_bytes_ = 0;
};

}  // namespace fractile
