#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/observer.hpp"

namespace fractile {

// Turns a run inside out: it goes on a thread of its own, which moves only while next() waits for it.
class Stepper final : Observer {
 public:
  struct Position {
    const KernelInfo* step;
    const Frame* frame;
  };

  explicit Stepper(std::function<void(Observer&)> run) : run_(std::move(run)) {}
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  ~Stepper() override;  // Abandons the run.

  // Moves to the next start or end of a step. It is false when the run has ended, and throws what the run throws.
  bool next();
  bool has_step_ended() const { return has_step_ended_; }
  // The present step, after the loops and branches that it is in.
  const std::vector<Position>& positions() const { return positions_; }

 private:
  void before(const KernelInfo& step, const Frame& frame) override;
  void after(const KernelInfo& step, const Frame& frame) override;
  void pause();
  void give_turn(bool to_run);
  void await_turn(bool of_run);

  std::function<void(Observer&)> run_;
  std::vector<Position> positions_;
  bool has_step_ended_ = false;
  bool has_run_ended_ = false;
  bool is_abandoned_ = false;
  std::exception_ptr failure_;
  bool is_runs_turn_ = false;
  std::mutex mutex_;
  std::condition_variable turn_changed_;
  std::thread thread_;
};

}  // namespace fractile
