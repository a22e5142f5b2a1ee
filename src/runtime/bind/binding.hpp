#pragma once

#include <unordered_map>

#include "runtime/bind/length_range.hpp"

namespace fractile {

// An offset from one of the addresses that a run supplies.
struct Location {
  // The segment's inputs and then its outputs follow these. The offset from kFixed is a constant's address.
  enum Base : size_t { kFixed, kHostArena, kDeviceArena, kFirstExternal };

  size_t base = kFixed;
  size_t offset = 0;
};

// What an operand and its address gain with each unit of length.
struct Slopes {
  Shape extents;
  Shape strides;
  int64_t offset_bytes = 0;
};

struct BoundSlot {
  Operand operand;
  Location location;
  std::shared_ptr<const Slopes> slopes;  // Null if neither changes with the length.
  bool has_changing_values = false;      // Operand::constant then holds those of the greatest length.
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

// A segment at concrete shapes, or at the greatest of a range of lengths. It is immutable, and concurrent runs share
// it.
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
  // For a range: the slopes of each output's extents, and those of the locations that move, in bytes.
  std::vector<Shape> output_slopes;
  std::vector<std::pair<size_t, int64_t>> location_slopes;
  // Each input of the segment that may lie just where an output does, with that output. They are sorted.
  std::vector<std::pair<SlotId, SlotId>> in_place;
  std::vector<std::pair<size_t, std::string>> fallbacks;  // Steps, each with its Task::fallback.

  // Of the arenas, during the last task up to that step.
  size_t live_bytes(size_t step) const;
};

// `values` holds the segment's inputs, by slot. If a range is given, they are those of its least length, and a step
// that cannot serve it is an Error.
Binding bind_segment(const Plan& plan, const Segment& segment, std::span<const Data> values, Threads threads,
                     const LengthRange& range = {});

}  // namespace fractile
