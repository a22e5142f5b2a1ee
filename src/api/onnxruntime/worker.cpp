#include "api/onnxruntime/worker.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace fractile::ort {

struct Worker::Queue {
  // Empty once the queue is closed and has no more.
  std::function<void()> next() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return is_closed || !jobs.empty(); });
    if (jobs.empty()) return nullptr;
    std::function<void()> job = std::move(jobs.front());
    jobs.pop_front();
    return job;
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> jobs;
  bool is_closed = false;
};

Worker::Worker() : queue_(std::make_shared<Queue>()) {}

Worker::~Worker() {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->is_closed = true;
    if (!thread_.joinable()) return;
  }
  queue_->changed.notify_one();
  if (thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void Worker::add(std::function<void()> job) {
  // The job may destroy this object as soon as the lock is released.
  const std::shared_ptr<Queue> queue = queue_;
  const std::lock_guard lock(queue->mutex);
  if (!thread_.joinable()) {
    thread_ = std::thread([queue] {
      while (const std::function<void()> next = queue->next()) next();
    });
  }
  queue->jobs.push_back(std::move(job));
  queue->changed.notify_one();
}

}  // namespace fractile::ort
