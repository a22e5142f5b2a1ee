#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fractile/format.hpp"
#include "fractile/tensor.hpp"

// Any thread may call any of these. Only Fractile implements the abstract classes.
namespace fractile {

// A point in a stream's work. One that was never recorded counts as reached.
class FRACTILE_API Event {
 public:
  virtual ~Event() = default;
  virtual bool is_reached() const = 0;
  virtual void synchronize() const = 0;
};

// A queue of work that runs in order, beside its caller. Destroying it waits for that work.
class FRACTILE_API Stream {
 public:
  virtual ~Stream() = default;

  // Calls function(argument) later, with denormals honoured. Blocks only while the queue is full. If the
  // function throws, the stream skips its further work until synchronize(), but still reaches its events.
  virtual void enqueue(void (*function)(void*), void* argument) = 0;
  // Moves the event to the present end of this stream.
  virtual void record(Event& event) = 0;
  // Holds back later work until the event's latest record() is reached. A later record() does not change that.
  virtual void wait(Event& event) = 0;
  // Waits for all work so far, and rethrows the first failure since the last call.
  virtual void synchronize() = 0;
};

struct MemoryStatistics {
  std::size_t used_bytes = 0;  // In live blocks, after rounding.
  std::size_t peak_used_bytes = 0;
  std::size_t reserved_bytes = 0;  // Held by the pool, used or not.
  std::size_t largest_free_bytes = 0;
  std::size_t live_blocks = 0;
};

class FRACTILE_API Device {
 public:
  virtual ~Device() = default;

  virtual const std::string& name() const = 0;
  // Whether its memory is the host's. That of any other device is reached only by copies and by work on its streams.
  virtual bool is_host() const = 0;

  // An uninitialised block, aligned to at least 64 bytes. It returns to the pool when dropped, so it must be held
  // until the streams that use it are done.
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;
  // Gives the pool's idle memory back to the system.
  virtual void trim() = 0;
  // allocate() throws rather than take reserved_bytes past this.
  virtual void set_memory_limit(std::size_t bytes) = 0;
  virtual MemoryStatistics memory_statistics() const = 0;

  // These are done when they return, and wait for no stream.
  virtual void copy_to_device(const void* host, void* device, std::size_t bytes) = 0;
  virtual void copy_to_host(const void* device, void* host, std::size_t bytes) = 0;

  virtual std::unique_ptr<Stream> create_stream() = 0;
  virtual std::unique_ptr<Event> create_event() = 0;
};

FRACTILE_API std::shared_ptr<Device> host_device();
// The process's simulated Ascend NPU, on which a request of n bytes takes n + 32, rounded up to 512.
FRACTILE_API std::shared_ptr<Device> ascend_sim_device();

// A tensor in a device's memory, in any format. Copies share the memory, which the last one returns to the pool.
// Uploads and downloads are done when they return, and wait for no stream.
class FRACTILE_API DeviceTensor {
 public:
  // Leaves the memory uninitialised.
  DeviceTensor(std::shared_ptr<Device> device, DType dtype, std::span<const std::int64_t> shape, Format format = {});

  const std::shared_ptr<Device>& device() const;
  DType dtype() const;
  const Format& format() const;
  std::span<const std::int64_t> shape() const;         // As the host sees it.
  std::span<const std::int64_t> device_shape() const;  // As it is stored, with padding.
  std::size_t size_bytes() const;
  void* address() const;

  // Takes a plain tensor of shape() and any dtype.
  void upload(const Tensor& host);
  // Gives a plain tensor of shape(), by default in dtype().
  Tensor download(DType dtype = DType::kUndefined) const;
  // Exactly size_bytes() bytes, as they are stored.
  void upload_bytes(std::span<const std::byte> bytes);
  void download_bytes(std::span<std::byte> bytes) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// A plan of one node, bound to tensors of one device, which it keeps alive. Destroying it waits for its launches.
class FRACTILE_API DeviceKernel {
 public:
  // `op` is "TransData", which converts format and dtype, or an ONNX operator of the newest opset, with `attributes`
  // such as "strides = [2,2], group = 4". Nothing is converted: if no kernel takes these very dtypes and formats, the
  // error lists those that there are. Inputs that decide shapes, such as a reduction's axes, are read now.
  DeviceKernel(const std::string& op, const std::vector<DeviceTensor>& inputs, const std::vector<DeviceTensor>& outputs,
               const std::string& attributes = "");
  ~DeviceKernel();

  const std::string& name() const;  // Of the kernel that was chosen.
  // Returns at once. Launches run one after another, and Stream::synchronize() throws if one fails.
  void launch(Stream& stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fractile
