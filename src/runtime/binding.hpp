#pragma once

#include <unordered_map>

#include "compile/plan.hpp"

namespace fractile {

// An offset from one of the addresses that a run supplies.
struct Location {
  // The segment's inputs and then its outputs follow these. The offset from kFixed is a constant's address.
  enum Base : size_t { kFixed, kHostArena, kDeviceArena, kFirstExternal };

  size_t base = kFixed;
  size_t offset = 0;
};

struct BoundSlot {
  Operand operand;
  Location location;
};

struct BoundTask {
  std::function<void(const Launch&)> run;
  size_t step = 0;  // In the plan.
  // Binding::locations holds its inputs, its outputs and its workspace from here on.
  size_t first_location = 0;
  size_t input_count = 0;
  size_t output_count = 0;
  size_t stream = 0;
  std::vector<size_t> waits_for;  // Tasks on other streams.
  size_t live_bytes = 0;          // Of the arenas, while it runs.

  size_t workspace_location() const { return first_location + input_count + output_count; }
};

// A segment at concrete shapes. It is immutable, and concurrent runs share it.
struct Binding {
  std::uint64_t id = 0;  // No other in the process has it.
  std::vector<BoundTask> tasks;
  std::vector<Location> locations;
  std::unordered_map<SlotId, BoundSlot> slots;
  std::vector<Operand> outputs;   // The segment's.
  std::vector<Tensor> constants;  // What was computed from the shapes.
  size_t host_arena_bytes = 0;
  size_t device_arena_bytes = 0;
  size_t stream_count = 0;  // On the accelerator.

  // Of the arenas, during the last task up to that step.
  size_t live_bytes(size_t step) const;
};

// `values` holds the segment's inputs, by slot.
Binding bind_segment(const Plan& plan, const Segment& segment, std::span<const Data> values, Threads threads);

}  // namespace fractile
