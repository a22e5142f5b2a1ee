#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace fractile::ort {

// Does jobs in order, on a thread that starts with the first. Destroying it waits for them, unless a job does that.
class Worker {
 public:
  Worker();
  ~Worker();

  void add(std::function<void()> job);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace fractile::ort
