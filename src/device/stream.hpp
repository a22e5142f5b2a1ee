#pragma once

#include <atomic>
#include <memory>

#include "fractile/device.hpp"

namespace fractile {

// The streams and events of every device that computes on the CPU. A stream starts its thread when it first has
// work, and again in the child of a fork(), where work that was unfinished counts as failed.
std::unique_ptr<Stream> create_thread_stream();
std::unique_ptr<Event> create_thread_event();

// If it is set, every such stream calls it before each function. Tests use it to delay streams.
inline std::atomic<void (*)()> before_stream_function = nullptr;

}  // namespace fractile
