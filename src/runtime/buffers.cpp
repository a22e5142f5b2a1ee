#include "runtime/buffers.hpp"

#include <algorithm>

#include "base/platform/memory.hpp"
#include "runtime/arena.hpp"

namespace fractile {
namespace {

class Placer {
 public:
  Placer(Binding& binding, std::span<const Buffer> buffers) : binding_(binding), buffers_(buffers) {
    for (size_t i = 0; i < buffers.size(); ++i) {
      blocks_.push_back({buffers[i].bytes, buffers[i].writer, 0});
      inside_.push_back({i, 0});
    }
    const std::vector<size_t> last_beside = order_streams(binding, buffers);
    for (size_t t = 0; t < binding.tasks.size(); ++t) {
      const BoundTask& task = binding.tasks[t];
      for (size_t i = task.first_location; i <= task.workspace_location(); ++i) {
        size_t& last = blocks_[binding.locations[i].base].last_task;
        last = std::max(last, last_beside[t]);
      }
    }
  }

  // `allowed` holds all the nestings of the task.
  void try_to_nest(size_t t, const Nesting& nesting, std::span<const Nesting> allowed) {
    const BoundTask& task = binding_.tasks[t];
    const std::span inputs = std::span(binding_.locations).subspan(task.first_location, task.input_count);
    const size_t outer = binding_.locations[task.first_location + task.input_count + nesting.output].base;
    const size_t inner = outermost(inputs[nesting.input]).base;
    const bool is_whole = buffers_[inner].is_in_arena() && buffers_[inner].bytes == nesting.input_bytes;
    if (!is_whole || inner == outer || nesting.offset_bytes % kAlignment != 0) return;
    if (nesting.is_overwritten) {
      if (blocks_[inner].last_task > t || blocks_[outer].first_task != t) return;
      // The task may read the same buffer through another input, which must then allow the same.
      for (size_t i = 0; i < inputs.size(); ++i) {
        const auto allows = [&](const Nesting& other) {
          return other.input == i && other.output == nesting.output && other.offset_bytes == nesting.offset_bytes;
        };
        if (outermost(inputs[i]).base == inner && std::ranges::none_of(allowed, allows)) return;
      }
    }
    inside_[inner] = {outer, nesting.offset_bytes};
    blocks_[outer].first_task = std::min(blocks_[outer].first_task, blocks_[inner].first_task);
    blocks_[outer].last_task = std::max(blocks_[outer].last_task, blocks_[inner].last_task);
  }

  void finish() {
    binding_.host_arena_bytes = plan(Location::kHostArena);
    binding_.device_arena_bytes = plan(Location::kDeviceArena);
    const auto resolve = [&](Location& location) {
      const Location root = outermost(location);
      location = {buffers_[root.base].base, blocks_[root.base].offset + root.offset};
    };
    for (Location& location : binding_.locations) resolve(location);
    for (auto& [id, slot] : binding_.slots) resolve(slot.location);
  }

 private:
  Location outermost(Location location) {
    while (inside_[location.base].base != location.base) {
      // Halving the path keeps a long chain of in-place tasks cheap.
      Location& link = inside_[location.base];
      link = {inside_[link.base].base, link.offset + inside_[link.base].offset};
      location = {link.base, location.offset + link.offset};
    }
    return location;
  }

  size_t plan(size_t arena) {
    std::vector<size_t> members;
    std::vector<Block> blocks;
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (buffers_[i].base != arena || inside_[i].base != i || buffers_[i].bytes == 0) continue;
      members.push_back(i);
      blocks.push_back(blocks_[i]);
    }
    const size_t bytes = plan_arena(blocks);
    for (size_t i = 0; i < members.size(); ++i) blocks_[members[i]].offset = blocks[i].offset;
    std::vector<size_t> changes(binding_.tasks.size() + 1);
    for (const Block& block : blocks) {
      changes[block.first_task] += block.bytes;
      changes[block.last_task + 1] -= block.bytes;
    }
    for (size_t task = 0, live = 0; task < binding_.tasks.size(); ++task)
      binding_.tasks[task].live_bytes += live += changes[task];
    return bytes;
  }

  Binding& binding_;
  std::span<const Buffer> buffers_;
  std::vector<Block> blocks_;     // By buffer.
  std::vector<Location> inside_;  // Where each buffer lies in another, or in itself.
};

}  // namespace

size_t Binding::live_bytes(size_t step) const {
  const auto after = std::ranges::upper_bound(tasks, step, {}, &BoundTask::step);
  return after != tasks.begin() ? after[-1].live_bytes : 0;
}

void place_buffers(Binding& binding, std::span<const Buffer> buffers, std::span<const std::vector<Nesting>> nestings) {
  Placer placer(binding, buffers);
  for (size_t task = 0; task < nestings.size(); ++task) {
    for (const Nesting& nesting : nestings[task]) placer.try_to_nest(task, nesting, nestings[task]);
  }
  placer.finish();
}

}  // namespace fractile
