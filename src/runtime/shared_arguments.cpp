#include "runtime/shared_arguments.hpp"

#include <algorithm>

#include "base/data.hpp"

namespace fractile {

Data deep_copy(const Data& data) {
  const auto copy = [](const Tensor& tensor) {
    return tensor.dtype() == DType::kString ? with_own_strings(view_of(tensor)) : copy_of(view_of(tensor));
  };
  if (data.is_map()) return Map{copy(data.map().keys), copy(data.map().values)};
  if (!data.is_sequence()) return data.is_tensor() ? copy(data.tensor()) : data;
  std::vector<Tensor> copies;
  for (const Tensor& tensor : data.sequence()) copies.push_back(copy(tensor));
  return copies;
}

SharedArguments::SharedArguments(const Plan& plan) : plan_(plan), segments_(plan.slots.size()) {
  for (const Segment& segment : plan.segments) {
    for (SlotId slot : segment.last_reads) segments_[slot] = &segment;
  }
  for (const Segment& segment : plan.segments) {
    for (SlotId slot : segment.outputs) segments_[slot] = segment.is_dynamic ? nullptr : &segment;
    // A dynamic step may hand its input on.
    for (SlotId slot : segment.inputs) {
      if (segment.is_dynamic && std::ranges::count(plan.inputs, slot) > 0) segments_[slot] = nullptr;
    }
  }
}

bool SharedArguments::add_candidate(std::span<const Extent> group, std::span<const Data> inputs) {
  if (group.size() != 2 || group[0].start != group[1].start || group[0].end != group[1].end) return false;
  const auto& [input, output] = group[0].is_output ? std::pair(group[1], group[0]) : std::pair(group[0], group[1]);
  const SlotId from = plan_.inputs[input.position];
  const SlotId to = plan_.outputs[output.position];
  if (!inputs[input.position].is_tensor() || segments_[from] == nullptr || segments_[from] != segments_[to])
    return false;
  candidates_.push_back({segments_[from]->id, from, to});
  return true;
}

std::span<const Data> SharedArguments::separate(std::span<const Data> inputs, std::span<const Data> outputs) {
  extents_.clear();
  candidates_.clear();
  const auto add = [&](const Tensor& tensor, bool is_output, size_t position) {
    const auto start = reinterpret_cast<std::uintptr_t>(tensor.data());
    if (const size_t bytes = tensor.size_bytes(); bytes > 0)
      extents_.push_back({start, start + bytes, is_output, position});
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].is_tensor()) add(outputs[i].tensor(), true, i);
  }
  if (extents_.empty()) return inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const Tensor& tensor : tensors_in(inputs[i])) add(tensor, false, i);
  }
  std::ranges::sort(extents_, {}, &Extent::start);

  // A group is a stretch of memory without a gap between its tensors.
  for (auto first = extents_.begin(), next = first; first != extents_.end(); first = next) {
    const Extent* output = nullptr;
    for (std::uintptr_t end = first->end; next != extents_.end() && next->start < end; ++next) {
      end = std::max(end, next->end);
      if (!next->is_output) continue;
      if (output != nullptr && next->start < output->end) {
        throw invalid_argument("the tensors given for outputs \"{}\" and \"{}\" overlap",
                               plan_.output_names[std::min(output->position, next->position)],
                               plan_.output_names[std::max(output->position, next->position)]);
      }
      output = &*next;
    }
    const std::span<const Extent> group(first, next);
    if (output == nullptr || add_candidate(group, inputs)) continue;
    for (const Extent& extent : group) {
      if (extent.is_output) continue;
      if (inputs_.empty()) inputs_.assign(inputs.begin(), inputs.end());
      inputs_[extent.position] = deep_copy(inputs[extent.position]);
    }
  }
  return inputs_.empty() ? inputs : inputs_;
}

}  // namespace fractile
