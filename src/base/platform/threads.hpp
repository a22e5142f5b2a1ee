#pragma once

#include <cstdint>

#include "base/function_ref.hpp"

namespace fractile {

// A share of the process's one thread pool. The pool spins for a bounded time and then sleeps, runs a second
// caller's loop inline, and restarts after fork.
class Threads {
 public:
  static constexpr int kMax = 256;

  explicit Threads(int count = 1) : count_(count) {}
  // The processors that affinity and the cgroup quota leave to this process.
  static int available();

  int count() const { return count_; }
  // No more threads than a job of about `work_ns` on one thread repays.
  Threads for_work(double work_ns) const;

  // Calls body(task, worker) for each task in [0, tasks), with worker < count() to index scratch memory. Worker w
  // starts on the w-th contiguous share, which keeps data in its cache from loop to loop, and then helps the others,
  // so a result must not depend on which worker ran a task. The body must not throw. Nothing is allocated.
  void run(std::int64_t tasks, FunctionRef<void(std::int64_t task, int worker)> body) const;

  // Calls body(begin, end, worker) on a few ranges per worker that cover [0, size), split at multiples of `grain`.
  void run_ranges(std::int64_t size, std::int64_t grain,
                  FunctionRef<void(std::int64_t begin, std::int64_t end, int worker)> body) const;

 private:
  int count_;
};

// Flushes denormals to zero on this thread while it lives. Workers take on the mode of their caller.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool flush = true);
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  std::uint64_t saved_mode_;
};

}  // namespace fractile
