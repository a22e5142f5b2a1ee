#include "tools/stepper.hpp"

#include <utility>

namespace fractile {

Stepper::~Stepper() {
  if (!thread_.joinable()) return;
  is_abandoned_ = true;
  give_turn(true);
  thread_.join();
}

void Stepper::give_turn(bool to_run) {
  const std::lock_guard lock(mutex_);
  is_runs_turn_ = to_run;
  turn_changed_.notify_one();
}

void Stepper::await_turn(bool of_run) {
  std::unique_lock lock(mutex_);
  turn_changed_.wait(lock, [&] { return is_runs_turn_ == of_run; });
}

bool Stepper::next() {
  if (has_run_ended_) return false;
  give_turn(true);
  if (!thread_.joinable()) {
    thread_ = std::thread([this] {
      try {
        run_(*this);
      } catch (...) {
        failure_ = std::current_exception();
      }
      positions_.clear();
      has_run_ended_ = true;
      give_turn(false);
    });
  }
  await_turn(false);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  return !has_run_ended_;
}

void Stepper::pause() {
  give_turn(false);
  await_turn(true);
  if (is_abandoned_) throw Error(ErrorKind::kCancelled, "the run was abandoned");
}

void Stepper::before(const KernelInfo& step, const Frame& frame) {
  positions_.push_back({&step, &frame});
  has_step_ended_ = false;
  pause();
}

void Stepper::after(const KernelInfo& /*step*/, const Frame& /*frame*/) {
  has_step_ended_ = true;
  pause();
  positions_.pop_back();
}

}  // namespace fractile
