#pragma once

#include <Python.h>

#include <functional>

// Python ends a daemon thread that asks for the GIL during finalization by unwinding its stack, which aborts the
// process at the first destructor. With these, such a thread sleeps instead until the process ends.
namespace fractile::python {

class ReleasedGil {
 public:
  ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* state_;
};

// Calls `body` with the GIL, from any thread. Once Python is finalizing it gives false instead.
bool with_gil(const std::function<void()>& body);

// Whether Python has been finalized, and the process waits for its calls to end.
bool is_exiting();

// Has the process wait a little for calls in progress, before it destroys the static objects that they use.
void await_calls_at_exit();

}  // namespace fractile::python
