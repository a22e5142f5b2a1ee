#pragma once

#include <functional>

#include "base/function_ref.hpp"
#include "fractile/device.hpp"

namespace fractile {

// Work that was queued once, and can be queued again with one call. The addresses that it uses are fixed.
using Recording = std::function<void(Stream&)>;

// The way to a device whose memory the CPU cannot address. The tasks of such a device run on the caller's thread,
// where they only queue commands on Launch::stream.
class CommandQueue {
 public:
  virtual ~CommandQueue() = default;

  // Host memory that queue_copy() can reach.
  virtual std::shared_ptr<std::byte> allocate_pinned(size_t bytes) = 0;
  // Each side is pinned or the device's.
  virtual void queue_copy(const void* from, void* to, size_t bytes, Stream& stream) = 0;
  virtual bool holds(const void* address) const = 0;
  // Waits for what other libraries have queued on the device's default stream.
  virtual void synchronize_default_stream() = 0;
  // Takes what `queue` puts on the stream, none of which runs. Throws if it cannot be recorded.
  virtual Recording record(Stream& stream, FunctionRef<void()> queue) = 0;
};

}  // namespace fractile
