#include "device/device.hpp"

#include <cstring>

#include "device/memory_pool.hpp"
#include "device/stream.hpp"

namespace fractile {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(std::string name, bool is_host, const PoolRules& rules)
      : name_(std::move(name)), is_host_(is_host), pool_(std::make_shared<MemoryPool>(name_, rules)) {}

  const std::string& name() const override { return name_; }
  bool is_host() const override { return is_host_; }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override { return pool_->allocate(bytes); }
  void trim() override { pool_->trim(); }
  void set_memory_limit(std::size_t bytes) override { pool_->set_limit(bytes); }
  MemoryStatistics memory_statistics() const override { return pool_->statistics(); }

  void copy_to_device(const void* host, void* device, std::size_t bytes) override { copy(host, device, bytes); }
  void copy_to_host(const void* device, void* host, std::size_t bytes) override { copy(device, host, bytes); }

  std::unique_ptr<Stream> create_stream() override { return create_thread_stream(); }
  std::unique_ptr<Event> create_event() override { return create_thread_event(); }

 private:
  static void copy(const void* source, void* destination, std::size_t bytes) {
    if (bytes != 0) std::memmove(destination, source, bytes);
  }

  std::string name_;
  bool is_host_;
  std::shared_ptr<MemoryPool> pool_;
};

}  // namespace

std::shared_ptr<Device> create_simulated_device(std::string name, const PoolRules& rules) {
  return std::make_shared<CpuDevice>(std::move(name), false, rules);
}

// The devices are never destroyed, as another thread may still ask for one while the process exits.
std::shared_ptr<Device> host_device() {
  static const auto* const device = new auto(std::make_shared<CpuDevice>("host", true, PoolRules()));
  return *device;
}

std::shared_ptr<Device> ascend_sim_device() {
  static const auto* const device = new auto(create_simulated_device(
      "ascend-sim", {.alignment = 512, .guard_bytes = 32, .chunk_bytes = std::size_t{16} << 20}));
  return *device;
}

}  // namespace fractile
