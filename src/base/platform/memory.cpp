#include "base/platform/memory.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>

#include "base/error.hpp"
#include "base/platform/reserved_pages.hpp"

namespace fractile {
namespace {

Error out_of_memory(std::size_t bytes) {
  return {ErrorKind::kOutOfMemory, text("out of memory: could not allocate {} bytes", bytes)};
}

std::byte* align_up(void* address, std::size_t alignment) {
  return static_cast<std::byte*>(address) + (-reinterpret_cast<std::uintptr_t>(address) & (alignment - 1));
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  // glibc's aligned_alloc leaves fragments that keep a freed block from serving the next request of its size.
  void* block = std::malloc(bytes + kAlignment);
  if (block == nullptr) throw out_of_memory(bytes);
  return {align_up(block, kAlignment), [block](std::byte*) { std::free(block); }};
}

std::shared_ptr<std::byte> allocate_pages(std::size_t bytes) {
  const std::size_t mapped_bytes = bytes + (bytes >= kHugePage ? kHugePage : 1);
  void* block = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) throw out_of_memory(bytes);
  std::byte* start = align_up(block, bytes >= kHugePage ? kHugePage : 1);
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {start, [block, mapped_bytes](std::byte*) { munmap(block, mapped_bytes); }};
}

std::shared_ptr<std::byte> reserve_pages(std::size_t bytes) {
  if (bytes == 0) return allocate(0);
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (block == MAP_FAILED) throw out_of_memory(bytes);
  madvise(block, bytes, MADV_NOHUGEPAGE);
  return {static_cast<std::byte*>(block), [bytes](std::byte* start) { munmap(start, bytes); }};
}

}  // namespace fractile
