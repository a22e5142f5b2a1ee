#include "base/platform/threads.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>

#include "base/platform/cgroup.hpp"
#include "base/platform/system.hpp"
#include "base/shape.hpp"

namespace fractile {
namespace {

using std::uint32_t;
using std::uint64_t;
using Body = FunctionRef<void(int64_t, int)>;

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // FTZ and DAZ.
uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
void relax() { __builtin_ia32_pause(); }
#else
constexpr uint64_t kFlushBits = 1 << 24;  // FZ.
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
void relax() { asm volatile("yield"); }
#endif

// Long enough to bridge the serial nodes within a run and the gap between back-to-back runs.
constexpr std::chrono::microseconds kSpinTime{1000};
// Handing a loop to a spinning worker and collecting it costs about a microsecond, and moves data between caches.
constexpr double kLeastWorkPerThreadNs = 2500;
constexpr int64_t kRangesPerWorker = 4;

template <class Condition>
bool spin_until(Condition condition) {
  if (condition()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (condition()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

class Pool {
 public:
  // Returns false, having done nothing, if another loop has the pool.
  bool try_run(int threads, int64_t tasks, const Body& body) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    threads_ = std::min(threads, grow(threads));
    body_ = &body;
    float_mode_ = float_mode();
    for (int w = 0; w < threads_; ++w) {
      workers_[w].next_task.store(tasks * w / threads_, std::memory_order_relaxed);
      workers_[w].end_task = tasks * (w + 1) / threads_;
    }
    attendance_.fetch_or(kOpen, std::memory_order_release);
    for (int w = 1; w < threads_; ++w) workers_[w].signal();
    drain(0);
    // Only workers that have joined are awaited: one that is slow to wake costs nothing.
    attendance_.fetch_and(~kOpen, std::memory_order_relaxed);
    while (!spin_until([&] { return attendance_.load(std::memory_order_acquire) == 0; })) sched_yield();
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  static constexpr uint32_t kOpen = 1U << 31;

  struct Worker {
    alignas(64) std::atomic<int64_t> next_task{0};
    int64_t end_task = 0;
    alignas(64) std::atomic<uint32_t> signals{0};
    std::atomic<bool> asleep{false};

    void signal() {
      ++signals;
      if (asleep) syscall(SYS_futex, &signals, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
    }
    uint32_t await_signal(uint32_t seen) {
      if (!spin_until([&] { return signals.load(std::memory_order_relaxed) != seen; })) {
        asleep = true;
        while (signals == seen) syscall(SYS_futex, &signals, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
        asleep = false;
      }
      return signals;
    }
  };

  int grow(int threads) {
    try {
      for (; started_ < threads; ++started_) std::thread(&Pool::serve, this, started_).detach();
    } catch (const std::system_error&) {
      // The system has no more threads to give, and fewer compute the same result.
    }
    return started_;
  }

  void serve(int worker) {
    name_this_thread("fractile");
    for (uint32_t seen = 0;;) {
      seen = workers_[worker].await_signal(seen);
      if ((attendance_.fetch_add(1, std::memory_order_acquire) & kOpen) != 0 && worker < threads_) {
        set_float_mode(float_mode_);
        drain(worker);
      }
      attendance_.fetch_sub(1, std::memory_order_release);
    }
  }

  void drain(int worker) {
    for (int i = 0; i < threads_; ++i) {
      Worker& owner = workers_[(worker + i) % threads_];
      for (int64_t task = 0; (task = owner.next_task.fetch_add(1, std::memory_order_relaxed)) < owner.end_task;) {
        (*body_)(task, worker);
      }
    }
  }

  std::array<Worker, Threads::kMax> workers_;
  alignas(64) std::atomic<uint32_t> attendance_{0};  // kOpen, plus the number of workers inside the loop.
  const Body* body_ = nullptr;
  int threads_ = 0;
  uint64_t float_mode_ = 0;
  alignas(64) std::atomic<bool> busy_{false};
  int started_ = 1;  // The caller is worker 0.
};

// Never destroyed, as its threads outlive main(). A child of fork() has none of them and starts afresh.
Pool& pool() {
  static Pool* const instance = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&pool()) Pool; });
    return new Pool;
  }();
  return *instance;
}

}  // namespace

int Threads::available() {
  cpu_set_t set;
  const int64_t processors = sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : kMax;
  return static_cast<int>(std::min({processors, cgroup_processors().value_or(kMax), int64_t{kMax}}));
}

Threads Threads::for_work(double work_ns) const {
  return Threads(static_cast<int>(std::clamp<double>(work_ns / kLeastWorkPerThreadNs, 1, count_)));
}

void Threads::run(int64_t tasks, Body body) const {
  const auto threads = static_cast<int>(std::min<int64_t>(count_, tasks));
  if (threads > 1 && pool().try_run(threads, tasks, body)) return;
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

void Threads::run_ranges(int64_t size, int64_t grain, FunctionRef<void(int64_t, int64_t, int)> body) const {
  const int64_t grains = ceil_div(size, grain);
  const int64_t ranges = std::min(grains, count_ == 1 ? 1 : count_ * kRangesPerWorker);
  run(ranges, [&](int64_t range, int worker) {
    body(grains * range / ranges * grain, std::min(size, grains * (range + 1) / ranges * grain), worker);
  });
}

FlushDenormals::FlushDenormals(bool flush) : saved_mode_(float_mode()) {
  set_float_mode(flush ? saved_mode_ | kFlushBits : saved_mode_ & ~kFlushBits);
}

FlushDenormals::~FlushDenormals() { set_float_mode(saved_mode_); }

}  // namespace fractile
