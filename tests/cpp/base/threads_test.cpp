#include "base/platform/threads.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <thread>
#include <vector>

namespace fractile {
namespace {

bool runs_each_task_once(Threads threads, int tasks) {
  std::vector<std::atomic<int>> calls(tasks);
  threads.run(tasks, [&](std::int64_t task, int worker) { calls[task] += worker < threads.count() ? 1 : 2; });
  return std::all_of(calls.begin(), calls.end(), [](int count) { return count == 1; });
}

// Each task waits for the other, so this returns only if a second thread takes part.
void on_two_threads(FunctionRef<void()> action) {
  std::atomic<int> arrived = 0;
  Threads(2).run(2, [&](std::int64_t, int) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
    action();
  });
}

TEST(Threads, RunEachTaskOnceForConcurrentAndNestedCallers) {
  const auto caller = [] {
    for (int tasks = 0; tasks < 100; ++tasks) EXPECT_TRUE(runs_each_task_once(Threads(1 + tasks % 3), tasks));
  };
  const std::jthread other(caller);
  Threads(2).run(2, [&](std::int64_t, int) { caller(); });
  caller();
}

TEST(Threads, SplitRangesAtTheGrain) {
  std::vector<int> visits(1001);
  Threads(3).run_ranges(1001, 16, [&](std::int64_t begin, std::int64_t end, int) {
    EXPECT_EQ(begin % 16, 0);
    for (std::int64_t i = begin; i < end; ++i) ++visits.at(i);
  });
  EXPECT_EQ(visits, std::vector(1001, 1));
}

TEST(Threads, ShareTheCallersDenormalMode) {
  const volatile float smallest = FLT_MIN;
  std::atomic<int> flushed = 0;
  const auto halve = [&] { flushed += smallest / 2 == 0 ? 1 : 0; };
  {
    const FlushDenormals flush;
    on_two_threads(halve);
  }
  EXPECT_EQ(flushed, 2);
  on_two_threads(halve);
  EXPECT_EQ(flushed, 2);
}

TEST(Threads, RestartAfterFork) {
  on_two_threads([] {});
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    on_two_threads([] {});
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace fractile
