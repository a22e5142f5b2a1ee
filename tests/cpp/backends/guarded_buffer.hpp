#pragma once

#include <memory>
#include <vector>

#include "fractile/device.hpp"

namespace fractile {

// Bytes that end at a page that cannot be touched, and follow a margin that must keep its contents. All start as
// 0xFF, which is NaN in every float type. On a device the kernel gets a copy, with the margin.
class GuardedBuffer {
 public:
  GuardedBuffer(size_t bytes, size_t alignment, Device* device, size_t misalignment = 0);
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer();

  std::byte* host() const { return accessible_ + offset_; }
  std::byte* address() const { return (device_ != nullptr ? on_device_.get() : accessible_) + offset_; }
  size_t size() const { return bytes_; }
  std::vector<char> contents() const;

  void upload() const;
  void download() const;
  bool has_intact_margins() const;

 private:
  size_t bytes_;
  size_t accessible_bytes_;
  size_t offset_;
  std::byte* accessible_;
  Device* device_;
  std::shared_ptr<std::byte> on_device_;
};

}  // namespace fractile
