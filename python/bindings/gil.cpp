#include "gil.hpp"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace fractile::python {
namespace {

// A run ends at its next kernel. Other calls cannot be cancelled, and may be endless.
constexpr std::chrono::seconds kLongestWaitAtExit(10);

std::atomic<bool> exiting = false;
std::atomic<int> calls = 0;  // That have released the GIL.
thread_local int own_calls = 0;

[[noreturn]] void sleep_for_ever() {
  calls -= std::exchange(own_calls, 0);
  while (true) pause();
}

}  // namespace

ReleasedGil::ReleasedGil() {
  ++own_calls;
  ++calls;
  state_ = PyEval_SaveThread();
}

ReleasedGil::~ReleasedGil() {
  --own_calls;
  --calls;
  if (exiting) sleep_for_ever();
  try {
    PyEval_RestoreThread(state_);
  } catch (const abi::__forced_unwind&) {
    sleep_for_ever();
  }
}

bool with_gil(const std::function<void()>& body) {
  if (Py_IsInitialized() == 0) return false;
  PyGILState_STATE state{};
  try {
    state = PyGILState_Ensure();
    body();
  } catch (const abi::__forced_unwind&) {
    sleep_for_ever();
  } catch (...) {
    PyGILState_Release(state);
    throw;
  }
  PyGILState_Release(state);
  return true;
}

bool is_exiting() { return exiting.load(std::memory_order_relaxed); }

void await_calls_at_exit() {
  pthread_atfork(nullptr, nullptr, [] { calls = own_calls; });
  Py_AtExit([] {
    exiting = true;
    const auto deadline = std::chrono::steady_clock::now() + kLongestWaitAtExit;
    while (calls > own_calls && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
}

}  // namespace fractile::python
