#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "api/onnxruntime/function.hpp"

namespace fractile::ort {

struct MemoryInfo {
  std::string name = "Cpu";
  int allocator_type = 0;  // OrtDeviceAllocator.
  int id = 0;
  int memory_type = 0;  // OrtMemTypeDefault.
  int device_type = 0;  // OrtMemoryInfoDeviceType_CPU.
  int device_memory_type = 0;
  std::uint32_t vendor = 0;
};

const MemoryInfo& host_memory();
// Throws unless the CPU can read such memory.
void require_host(const MemoryInfo& info);

// Clients call these pointers, and make allocators of their own, so this is laid out as OrtAllocator is.
struct Allocator {
  std::uint32_t version;
  void* (*alloc)(Allocator* self, size_t bytes);
  void (*free)(Allocator* self, void* block);
  const MemoryInfo* (*info)(const Allocator* self);
  // Those of a client may end here.
  void* (*reserve)(Allocator* self, size_t bytes);
};

// Null for no bytes.
void* allocate_with(Allocator& allocator, size_t bytes);
// Returns the block to the allocator when its last owner goes.
std::shared_ptr<void> owned_by(Allocator& allocator, void* block);
// A copy that the client frees with the allocator.
char* copy_text(Allocator& allocator, std::string_view text);

template <class T>
T* copy_array(Allocator& allocator, const std::vector<T>& elements) {
  auto* const copy = static_cast<T*>(allocate_with(allocator, elements.size() * sizeof(T)));
  std::ranges::copy(elements, copy);
  return copy;
}

Allocator& default_allocator();

}  // namespace fractile::ort
