#pragma once

#include "runtime/bind/binding.hpp"

// The tasks of a binding that serves a range of lengths. They are bound at the greatest.
namespace fractile {

// A slot's operand at a length that is `shortfall` below the greatest.
Operand operand_at(const BoundSlot& slot, int64_t shortfall);

// The slopes of a dense tensor of this greatest shape, whose extents have these slopes.
std::shared_ptr<const Slopes> dense_slopes(const Shape& shape, const Shape& extents);

// The slopes of a view, from where it lies at the greatest length, the least but one, and the least. Those offsets are
// in bytes. Throws Error if they are not in line.
std::shared_ptr<const Slopes> view_slopes(const BoundSlot& view, std::span<const Strided> places, int64_t span);

// Makes a task call its `run_at` with the operands of each launch. Contents that change are not among their constants,
// so it reads those from the launch. Throws Error if it has no `run_at`.
Task with_launch_shapes(Task task, std::span<const BoundSlot> inputs, std::span<const BoundSlot> outputs,
                        Threads threads);

// Writes integers that follow the length, given their greatest values.
Task values_task(const Tensor& greatest, std::vector<int64_t> slopes);

}  // namespace fractile
