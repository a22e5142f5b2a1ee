#include "runtime/bind/buffers.hpp"

#include <algorithm>

#include "base/platform/memory.hpp"
#include "runtime/bind/arena.hpp"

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
    const auto [inner, outer] = buffers_of(t, nesting);
    if (!buffers_[inner].is_in_arena() || !may_nest(t, nesting, allowed)) return;
    inside_[inner] = {outer, nesting.offset_bytes};
    blocks_[outer].first_task = std::min(blocks_[outer].first_task, blocks_[inner].first_task);
    blocks_[outer].last_task = std::max(blocks_[outer].last_task, blocks_[inner].last_task);
  }

  // The same rule for memory that the run supplies. It is asked last, when the output may hold other buffers.
  std::optional<std::pair<size_t, size_t>> shareable_bases(size_t t, const Nesting& nesting,
                                                           std::span<const Nesting> allowed) {
    const auto [inner, outer] = buffers_of(t, nesting);
    const bool are_given = std::min(buffers_[inner].base, buffers_[outer].base) >= Location::kFirstExternal;
    if (!are_given || !nesting.is_overwritten || nesting.offset_bytes != 0 || !may_nest(t, nesting, allowed)) return {};
    return std::pair(buffers_[inner].base, buffers_[outer].base);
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
  std::pair<size_t, size_t> buffers_of(size_t t, const Nesting& nesting) {
    const BoundTask& task = binding_.tasks[t];
    return {outermost(binding_.locations[task.first_location + nesting.input]).base,
            binding_.locations[task.first_location + task.input_count + nesting.output].base};
  }

  bool may_nest(size_t t, const Nesting& nesting, std::span<const Nesting> allowed) {
    const auto [inner, outer] = buffers_of(t, nesting);
    const bool is_whole = buffers_[inner].bytes == nesting.input_bytes && buffers_[inner].slope_bytes == 0;
    if (!is_whole || inner == outer || nesting.offset_bytes % kAlignment != 0) return false;
    if (!nesting.is_overwritten) return true;
    if (blocks_[inner].last_task > t || blocks_[outer].first_task != t) return false;
    // The task may read the same buffer through another input, which must then allow the same.
    const BoundTask& task = binding_.tasks[t];
    for (size_t i = 0; i < task.input_count; ++i) {
      const auto allows = [&](const Nesting& other) {
        return other.input == i && other.output == nesting.output && other.offset_bytes == nesting.offset_bytes;
      };
      if (outermost(binding_.locations[task.first_location + i]).base == inner && std::ranges::none_of(allowed, allows))
        return false;
    }
    return true;
  }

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

std::vector<std::pair<size_t, size_t>> place_buffers(Binding& binding, std::span<const Buffer> buffers,
                                                     std::span<const std::vector<Nesting>> nestings) {
  Placer placer(binding, buffers);
  for (size_t task = 0; task < nestings.size(); ++task) {
    for (const Nesting& nesting : nestings[task]) placer.try_to_nest(task, nesting, nestings[task]);
  }
  std::vector<std::pair<size_t, size_t>> shareable;
  for (size_t task = 0; task < nestings.size(); ++task) {
    for (const Nesting& nesting : nestings[task]) {
      if (const auto bases = placer.shareable_bases(task, nesting, nestings[task])) shareable.push_back(*bases);
    }
  }
  placer.finish();
  return shareable;
}

}  // namespace fractile
