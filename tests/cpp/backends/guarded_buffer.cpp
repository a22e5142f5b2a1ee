#include "backends/guarded_buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/error.hpp"
#include "base/shape.hpp"

namespace fractile {
namespace {

constexpr int64_t kLeastMarginBytes = 256;
const int64_t kPageBytes = sysconf(_SC_PAGESIZE);

bool is_untouched(const std::byte* bytes, size_t count) {
  return count == 0 || (bytes[0] == std::byte{0xFF} && std::memcmp(bytes, bytes + 1, count - 1) == 0);
}

}  // namespace

GuardedBuffer::GuardedBuffer(size_t bytes, size_t alignment, Device* device, size_t misalignment)
    : bytes_(bytes),
      accessible_bytes_(round_up(static_cast<int64_t>(bytes) + kLeastMarginBytes, kPageBytes)),
      offset_((accessible_bytes_ - bytes - misalignment) / alignment * alignment + misalignment),
      device_(device) {
  void* pages = mmap(nullptr, accessible_bytes_ + 2 * kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  FRACTILE_ASSERT(pages != MAP_FAILED);
  accessible_ = static_cast<std::byte*>(pages) + kPageBytes;
  FRACTILE_ASSERT(mprotect(accessible_, accessible_bytes_, PROT_READ | PROT_WRITE) == 0);
  std::memset(accessible_, 0xFF, accessible_bytes_);
  if (device != nullptr) on_device_ = device->allocate(accessible_bytes_);
}

GuardedBuffer::~GuardedBuffer() { munmap(accessible_ - kPageBytes, accessible_bytes_ + 2 * kPageBytes); }

std::vector<char> GuardedBuffer::contents() const {
  const auto* first = reinterpret_cast<const char*>(host());
  return {first, first + bytes_};
}

void GuardedBuffer::upload() const {
  if (device_ != nullptr) device_->copy_to_device(accessible_, on_device_.get(), accessible_bytes_);
}

void GuardedBuffer::download() const {
  if (device_ != nullptr) device_->copy_to_host(on_device_.get(), accessible_, accessible_bytes_);
}

bool GuardedBuffer::has_intact_margins() const {
  return is_untouched(accessible_, offset_) && is_untouched(host() + bytes_, accessible_bytes_ - offset_ - bytes_);
}

}  // namespace fractile
