#include <algorithm>

#include "runtime/bind/buffers.hpp"

namespace fractile {
namespace {

// For each stream, how many of the binding's tasks lie up to the last one on it that is known to be done.
using Clock = std::vector<size_t>;

void advance(Clock& clock, const Clock& other) {
  for (size_t stream = 0; stream < clock.size(); ++stream) clock[stream] = std::max(clock[stream], other[stream]);
}

std::vector<Clock> add_waits(Binding& binding, std::span<const Buffer> buffers) {
  std::vector<Clock> of_stream(binding.stream_count + 1, Clock(binding.stream_count + 1));
  std::vector<Clock> of_task;
  for (BoundTask& task : binding.tasks) {
    Clock& clock = of_stream[task.stream];
    advance(clock, of_stream[0]);  // The caller's thread enqueues it after all of its own earlier tasks.
    for (const Location& input : std::span(binding.locations).subspan(task.first_location, task.input_count)) {
      const size_t writer = buffers[input.base].writer;
      if (writer == kNoTask || clock[binding.tasks[writer].stream] > writer) continue;
      task.waits_for.push_back(writer);
      advance(clock, of_task[writer]);
    }
    clock[task.stream] = of_task.size() + 1;
    of_task.push_back(clock);
  }
  return of_task;
}

}  // namespace

std::vector<size_t> order_streams(Binding& binding, std::span<const Buffer> buffers) {
  std::vector<size_t> last_beside(binding.tasks.size());
  for (size_t task = 0; task < last_beside.size(); ++task) {
    last_beside[task] = task;
    binding.stream_count = std::max(binding.stream_count, binding.tasks[task].stream);
  }
  if (binding.stream_count == 0) return last_beside;

  const std::vector<Clock> clocks = add_waits(binding, buffers);
  std::vector<std::vector<size_t>> tasks_on(binding.stream_count + 1);
  for (size_t task = 0; task < clocks.size(); ++task) tasks_on[binding.tasks[task].stream].push_back(task);
  for (size_t task = 0; task < clocks.size(); ++task) {
    const auto may_overlap = [&](size_t other) { return clocks[other][binding.tasks[task].stream] <= task; };
    for (const std::vector<size_t>& others : tasks_on) {
      const auto first_after = std::partition_point(others.begin(), others.end(), may_overlap);
      if (first_after != others.begin()) last_beside[task] = std::max(last_beside[task], first_after[-1]);
    }
  }
  return last_beside;
}

}  // namespace fractile
