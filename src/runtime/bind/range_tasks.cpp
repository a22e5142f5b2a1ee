#include "runtime/bind/range_tasks.hpp"

namespace fractile {
namespace {

void shrink(Operand& operand, const Slopes& slopes, int64_t shortfall) {
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    operand.shape[axis] -= slopes.extents[axis] * shortfall;
    operand.strides[axis] -= slopes.strides[axis] * shortfall;
  }
}

}  // namespace

Operand operand_at(const BoundSlot& slot, int64_t shortfall) {
  Operand operand = slot.operand;
  if (slot.slopes) shrink(operand, *slot.slopes, shortfall);
  return operand;
}

std::shared_ptr<const Slopes> dense_slopes(const Shape& shape, const Shape& extents) {
  Shape shorter = shape;
  for (size_t axis = 0; axis < extents.size(); ++axis) shorter[axis] -= extents[axis];
  if (shorter == shape) return nullptr;
  Slopes slopes{extents, dense_strides(shape)};
  const Shape shorter_strides = dense_strides(shorter);
  for (size_t axis = 0; axis < shape.size(); ++axis) slopes.strides[axis] -= shorter_strides[axis];
  return std::make_shared<Slopes>(slopes);
}

std::shared_ptr<const Slopes> view_slopes(const BoundSlot& view, std::span<const Strided> places, int64_t span) {
  bool changes = view.slopes != nullptr;
  const auto slope_of = [&](auto get) {
    const int64_t slope = get(places[1]) - get(places[2]);
    if (get(places[0]) - get(places[2]) != checked_mul(slope, span)) throw unsupported("a view is not affine");
    changes |= slope != 0;
    return slope;
  };
  const size_t rank = view.operand.shape.size();
  Slopes slopes{view.slopes ? view.slopes->extents : Shape::filled(rank, 0)};
  for (size_t axis = 0; axis < rank; ++axis)
    slopes.strides.push_back(slope_of([&](const Strided& place) { return place.strides[axis]; }));
  slopes.offset_bytes = slope_of([](const Strided& place) { return place.offset; });
  return changes ? std::make_shared<Slopes>(slopes) : nullptr;
}

Task with_launch_shapes(Task task, std::span<const BoundSlot> inputs, std::span<const BoundSlot> outputs,
                        Threads threads) {
  static_assert(std::is_trivially_destructible_v<Operand>);
  if (!task.run_at) throw unsupported("its kernel takes no shapes at launch");
  std::vector<Operand> greatest;
  std::vector<std::pair<size_t, Slopes>> slopes;
  for (const auto& slots : {inputs, outputs}) {
    for (const BoundSlot& slot : slots) {
      if (slot.slopes) slopes.emplace_back(greatest.size(), *slot.slopes);
      greatest.push_back(slot.operand);
      if (slot.has_changing_values) greatest.back().constant = nullptr;
    }
  }
  Workspace workspace;
  workspace.reserve(task.workspace_bytes);
  const size_t offset = workspace.reserve(slopes.empty() ? 0 : greatest.size() * sizeof(Operand));
  task.workspace_bytes = workspace.bytes();
  task.run = [run_at = std::move(task.run_at), greatest = std::move(greatest), slopes = std::move(slopes),
              input_count = inputs.size(), offset, threads](const Launch& launch) {
    std::span<const Operand> operands = greatest;
    if (!slopes.empty()) {
      auto* const copies = static_cast<Operand*>(Workspace::at(launch.workspace, offset));
      std::uninitialized_copy(greatest.begin(), greatest.end(), copies);
      for (const auto& [i, slope] : slopes) shrink(copies[i], slope, launch.shortfall);
      operands = {copies, greatest.size()};
    }
    run_at(launch, {operands.first(input_count), operands.subspan(input_count), threads});
  };
  return task;
}

Task values_task(const Tensor& greatest, std::vector<int64_t> slopes) {
  return {[dtype = greatest.dtype(), values = to_vector<int64_t>(greatest),
           slopes = std::move(slopes)](const Launch& launch) {
    for (size_t i = 0; i < values.size(); ++i) {
      const int64_t value = values[i] - slopes[i] * launch.shortfall;
      convert(DType::kInt64, &value, dtype, launch.output<std::byte>() + i * size_of(dtype), 1);
    }
  }};
}

}  // namespace fractile
