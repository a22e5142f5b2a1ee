#include "runtime/device_replay.hpp"

#include <algorithm>
#include <cstring>

namespace fractile {
namespace {

constexpr size_t kSchedulesPerSegment = 16;

}  // namespace

DeviceReplay::Schedule DeviceReplay::make_schedule(const Plan& plan, const Binding& binding) {
  Schedule schedule{binding.id};
  std::vector<Batch>& batches = schedule.batches;
  for (size_t index = 0; index < binding.tasks.size(); ++index) {
    const BoundTask& task = binding.tasks[index];
    if (task.stream == 0) continue;
    const KernelInfo& step = plan.steps[task.step];
    const bool is_transfer = is_transfer_step(step);
    const bool is_upload = is_transfer && step.signature.outputs[0].device != nullptr;
    // Uploads are staged before their batch starts, so none may follow a download that could be its source.
    const bool continues = !batches.empty() && batches.back().end_task == index &&
                           (!is_upload || std::ranges::all_of(batches.back().transfers, &Transfer::is_upload));
    if (!continues) batches.push_back({index});
    batches.back().end_task = index + 1;
    if (!is_transfer) continue;
    const Operand& moved = binding.slots.at(step.outputs[0]).operand;
    const size_t bytes = moved.size_bytes(moved.shape);
    batches.back().transfers.push_back({index, task.first_location, is_upload, schedule.staged.reserve(bytes), bytes});
  }
  return schedule;
}

DeviceReplay::Schedule& DeviceReplay::schedule_for(const Run& run) {
  if (schedules_.size() <= run.segment.id) schedules_.resize(run.segment.id + 1);
  std::vector<Schedule>& schedules = schedules_[run.segment.id];
  auto found = std::ranges::find(schedules, run.binding.id, &Schedule::binding_id);
  if (found == schedules.end()) {
    if (schedules.size() == kSchedulesPerSegment) schedules.pop_back();
    found = schedules.insert(schedules.end(), make_schedule(run.plan, run.binding));
  }
  std::rotate(schedules.begin(), found, found + 1);
  return schedules.front();
}

void DeviceReplay::drop_recordings_if_moved(const Run& run, Schedule& schedule) {
  device_bases_.assign({staging_.get(), run.bases[Location::kDeviceArena]});
  size_t base = Location::kFirstExternal;
  for (const std::vector<SlotId>* slots : {&run.segment.inputs, &run.segment.outputs}) {
    for (SlotId slot : *slots) {
      if (run.plan.slots[slot].storage.device != nullptr) device_bases_.push_back(run.bases[base]);
      ++base;
    }
  }
  if (schedule.device_bases == device_bases_) return;
  schedule.device_bases = device_bases_;
  schedule.runs = 0;
  for (Batch& batch : schedule.batches) batch.recording = nullptr;
}

void DeviceReplay::upload(const Run& run, const Batch& batch) {
  for (const Transfer& transfer : batch.transfers) {
    if (!transfer.is_upload) break;
    const void* source = run.addresses[transfer.first_location];
    if (!commands_.holds(source)) source = std::memcpy(pinned_.get() + transfer.offset, source, transfer.bytes);
    commands_.queue_copy(source, staging_.get() + transfer.offset, transfer.bytes, run.stream);
  }
}

void DeviceReplay::queue(const Run& run, const Batch& batch) {
  auto transfer = batch.transfers.begin();
  for (size_t task = batch.first_task; task < batch.end_task; ++task) {
    if (transfer == batch.transfers.end() || transfer->task != task) {
      run.perform(task);
      continue;
    }
    void* const staged = staging_.get() + transfer->offset;
    void* const* ends = &run.addresses[transfer->first_location];
    commands_.queue_copy(transfer->is_upload ? staged : ends[0], transfer->is_upload ? ends[1] : staged,
                         transfer->bytes, run.stream);
    ++transfer;
  }
}

// An error of the work itself comes again when it is queued for real.
Recording DeviceReplay::record(const Run& run, const Batch& batch) try {
  return commands_.record(run.stream, [&] { queue(run, batch); });
} catch (const Error& error) {
  if (run.notices != nullptr)
    run.notices->add_fallback(device_.name(),
                              text("kernels are launched one by one, which is slower: {}", error.what()));
  return nullptr;
}

void DeviceReplay::download(const Run& run, const Batch& batch) {
  const std::span downloads(std::ranges::find(batch.transfers, false, &Transfer::is_upload), batch.transfers.end());
  if (downloads.empty()) return;
  for (const Transfer& transfer : downloads) {
    void* const destination = run.addresses[transfer.first_location + 1];
    commands_.queue_copy(staging_.get() + transfer.offset,
                         commands_.holds(destination) ? destination : pinned_.get() + transfer.offset, transfer.bytes,
                         run.stream);
  }
  run.stream.synchronize();
  for (const Transfer& transfer : downloads) {
    void* const destination = run.addresses[transfer.first_location + 1];
    if (!commands_.holds(destination)) std::memcpy(destination, pinned_.get() + transfer.offset, transfer.bytes);
  }
}

void DeviceReplay::run(const Run& run) {
  Schedule& schedule = schedule_for(run);
  if (schedule.staged.bytes() > staged_bytes_) {
    const size_t bytes = std::max(schedule.staged.bytes(), staged_bytes_ + staged_bytes_ / 4);
    staged_bytes_ = 0;
    pinned_ = commands_.allocate_pinned(bytes);
    staging_ = device_.allocate(bytes);
    staged_bytes_ = bytes;
  }
  drop_recordings_if_moved(run, schedule);
  // The first run lets libraries load their kernels, and a shape that comes only once is not worth recording.
  const bool records = schedule.runs == 1;
  size_t task = 0;
  for (Batch& batch : schedule.batches) {
    while (task < batch.first_task) run.perform(task++);
    if (records && !batch.recording) batch.recording = record(run, batch);
    upload(run, batch);
    batch.recording ? batch.recording(run.stream) : queue(run, batch);
    download(run, batch);
    task = batch.end_task;
  }
  while (task < run.binding.tasks.size()) run.perform(task++);
  ++schedule.runs;  // One that ends early does not count, since it has not reached every batch.
}

}  // namespace fractile
