#pragma once

#include "device/command_queue.hpp"
#include "device/kernel.hpp"
#include "device/memory_pool.hpp"

namespace fractile {

// What the compiler and the runtime ask of a device. Every Device is one of these.
class ComputeDevice : public Device {
 public:
  ComputeDevice(std::string name, const PoolRules& rules)
      : name_(std::move(name)), pool_(std::make_shared<MemoryPool>(name_, rules)) {}

  const std::string& name() const final { return name_; }
  bool is_host() const final { return this == host_device().get(); }
  std::shared_ptr<std::byte> allocate(size_t bytes) final { return pool_->allocate(bytes); }
  void trim() final { pool_->trim(); }
  void set_memory_limit(size_t bytes) final { pool_->set_limit(bytes); }
  MemoryStatistics memory_statistics() const final { return pool_->statistics(); }

  // Changes the layout, the dtype or the encoding of a dense tensor within the device.
  virtual Task bind_conversion(const Operand& from, const Operand& to, Threads threads, Overflow overflow) = 0;
  // Makes a dense copy of a view within the device.
  virtual Task bind_copy(const Operand& from, Threads threads) = 0;
  // The cost of one such task that reads and writes this much in all.
  virtual double pass_ns(double bytes) const = 0;
  // The layout in which a tensor crosses between the host and the device, if the host holds or wants `on_host`.
  virtual Layout transfer_layout(const Layout& on_host) const = 0;
  // Null if the device's tasks do their work themselves, on the threads of its streams.
  virtual CommandQueue* command_queue() { return nullptr; }

 private:
  std::string name_;
  std::shared_ptr<MemoryPool> pool_;
};

// The device that holds a storage, which may be the host.
ComputeDevice& device_of(const Storage& storage);

// A device that computes on the CPU's threads, in a pool of memory of its own.
std::shared_ptr<ComputeDevice> create_cpu_device(std::string name, const PoolRules& rules);

}  // namespace fractile
