#include "device/stream.hpp"

#include <array>
#include <condition_variable>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "base/platform/fork_safe_mutex.hpp"
#include "base/platform/system.hpp"
#include "base/platform/threads.hpp"

namespace fractile {
namespace {

using std::uint64_t;

// Guards all that is in this file. It is never held while a stream's function runs.
using Mutex = ForkSafeMutex<Stream>;
using Lock = std::unique_lock<std::mutex>;

class Queue;

// Reached when the queue has finished that many tasks. It keeps the queue alive after its stream has gone.
struct Mark {
  std::shared_ptr<Queue> queue;
  uint64_t tasks = 0;
};

// A function to call or a mark to wait for.
struct Task {
  void (*function)(void*) = nullptr;
  void* argument = nullptr;
  Mark awaited;
};

// A ring of tasks and the thread that runs them. Callers hold the mutex.
class Queue {
 public:
  ~Queue() { recover_from_fork(); }

  uint64_t pushed() const { return pushed_; }
  bool has_finished(uint64_t tasks) {
    recover_from_fork();
    return finished_ >= tasks;
  }

  void push(Lock& lock, Task task) {
    recover_from_fork();
    while (pushed_ - finished_ == kCapacity) await(lock, finished_ + kCapacity / 2);
    if (thread_ == nullptr) start();
    ring_[pushed_++ % kCapacity] = std::move(task);
    has_work_.notify_one();
  }

  void await(Lock& lock, uint64_t tasks) {
    while (!has_finished(tasks)) {
      if (std::this_thread::get_id() == thread_->get_id()) {
        throw invalid_argument("a function on a stream cannot wait for that stream");
      }
      wake_at_ = std::min(wake_at_, tasks);
      has_progressed_.wait(lock);
    }
  }

  std::exception_ptr take_failure() { return std::exchange(failure_, nullptr); }

  // Lets the thread finish its tasks, and releases the lock.
  void stop(Lock& lock) {
    recover_from_fork();
    is_stopping_ = true;
    has_work_.notify_one();
    lock.unlock();
    if (thread_ != nullptr) thread_->join();
  }

 private:
  static constexpr uint64_t kCapacity = 1024;
  static constexpr uint64_t kNever = ~uint64_t{0};

  void start() {
    try {
      thread_ = std::make_unique<std::thread>(&Queue::serve, this);
    } catch (const std::system_error& error) {
      throw Error(ErrorKind::kRuntime, text("cannot start a thread for a stream: {}", error.what()));
    }
  }

  void serve() {
    name_this_thread("fractile-stream");
    const FlushDenormals honoured(false);
    Lock lock(Mutex::get());
    while (true) {
      has_work_.wait(lock, [&] { return finished_ != pushed_ || is_stopping_; });
      if (finished_ == pushed_) return;
      const Task task = std::move(ring_[finished_ % kCapacity]);
      if (task.awaited.queue != nullptr) task.awaited.queue->await(lock, task.awaited.tasks);
      if (task.function != nullptr && failure_ == nullptr) call(lock, task);
      if (++finished_ >= wake_at_) {
        wake_at_ = kNever;
        has_progressed_.notify_all();
      }
    }
  }

  void call(Lock& lock, const Task& task) {
    lock.unlock();
    if (const auto hook = before_stream_function.load()) hook();
    std::exception_ptr failure;
    try {
      task.function(task.argument);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = std::move(failure);
  }

  // A child has none of the threads that ran this queue or waited on it.
  void recover_from_fork() {
    if (generation_ == Mutex::generation()) return;
    generation_ = Mutex::generation();
    if (thread_ != nullptr) new (thread_.get()) std::thread;
    thread_.reset();
    new (&has_work_) std::condition_variable;
    new (&has_progressed_) std::condition_variable;
    if (std::exchange(finished_, pushed_) != pushed_) {
      failure_ = std::make_exception_ptr(Error(ErrorKind::kRuntime, "the process forked while this stream had work"));
    }
  }

  std::array<Task, kCapacity> ring_;
  uint64_t pushed_ = 0;
  uint64_t finished_ = 0;
  uint64_t wake_at_ = kNever;  // The earliest count that someone awaits.
  std::exception_ptr failure_;
  bool is_stopping_ = false;
  int generation_ = Mutex::generation();
  std::condition_variable has_work_;
  std::condition_variable has_progressed_;
  std::unique_ptr<std::thread> thread_;
};

class ThreadEvent final : public Event {
 public:
  static Mark& mark_of(Event& event) {
    auto* own = dynamic_cast<ThreadEvent*>(&event);
    if (own == nullptr) throw invalid_argument("the event and the stream belong to different kinds of device");
    return own->mark_;
  }

  bool is_reached() const override {
    const Lock lock(Mutex::get());
    return mark_.queue == nullptr || mark_.queue->has_finished(mark_.tasks);
  }

  void synchronize() const override {
    Lock lock(Mutex::get());
    const Mark mark = mark_;  // It may be recorded again during the wait.
    if (mark.queue != nullptr) mark.queue->await(lock, mark.tasks);
  }

 private:
  Mark mark_;
};

class ThreadStream final : public Stream {
 public:
  ~ThreadStream() override {
    Lock lock(Mutex::get());
    queue_->stop(lock);
  }

  void enqueue(void (*function)(void*), void* argument) override {
    if (function == nullptr) throw invalid_argument("the function to enqueue is null");
    Lock lock(Mutex::get());
    queue_->push(lock, {function, argument});
  }

  void record(Event& event) override {
    const Lock lock(Mutex::get());
    ThreadEvent::mark_of(event) = {queue_, queue_->pushed()};
  }

  void wait(Event& event) override {
    Lock lock(Mutex::get());
    const Mark& mark = ThreadEvent::mark_of(event);
    if (mark.queue != nullptr && !mark.queue->has_finished(mark.tasks)) queue_->push(lock, {.awaited = mark});
  }

  void synchronize() override {
    Lock lock(Mutex::get());
    queue_->await(lock, queue_->pushed());
    if (const std::exception_ptr failure = queue_->take_failure()) std::rethrow_exception(failure);
  }

 private:
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

}  // namespace

std::unique_ptr<Stream> create_thread_stream() { return std::make_unique<ThreadStream>(); }
std::unique_ptr<Event> create_thread_event() { return std::make_unique<ThreadEvent>(); }

}  // namespace fractile
