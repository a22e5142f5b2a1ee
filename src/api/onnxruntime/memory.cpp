#include "api/onnxruntime/memory.hpp"

#include <cstdlib>
#include <new>
#include <tuple>

#include "api/onnxruntime/options.hpp"

namespace fractile::ort {
namespace {

constexpr int kCpuDevice = 0;
constexpr int kAccelerator = 1;
constexpr int kHostAccessible = 5;

void* allocate_aligned(Allocator* /*self*/, size_t bytes) {
  constexpr size_t kAlignment = 64;
  const size_t rounded = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  return rounded == 0 ? nullptr : std::aligned_alloc(kAlignment, rounded);
}

void CreateMemoryInfo(std::string_view name, int allocator_type, int id, int memory_type, MemoryInfo*& out) {
  out = new MemoryInfo{std::string(name),
                       allocator_type,
                       id,
                       memory_type,
                       name == "Cpu" ? kCpuDevice : kAccelerator,
                       name.ends_with("Pinned") ? kHostAccessible : 0};
}

void CreateMemoryInfo_V2(std::string_view name, int device_type, std::uint32_t vendor, int id, int device_memory_type,
                         size_t /*alignment*/, int allocator_type, MemoryInfo*& out) {
  out = new MemoryInfo{std::string(name), allocator_type, id, 0, device_type, device_memory_type, vendor};
}

void CreateCpuMemoryInfo(int allocator_type, int memory_type, MemoryInfo*& out) {
  CreateMemoryInfo("Cpu", allocator_type, 0, memory_type, out);
}

void CompareMemoryInfo(const MemoryInfo& a, const MemoryInfo& b, int& out) {
  const auto key = [](const MemoryInfo& info) {
    return std::tie(info.allocator_type, info.memory_type, info.device_type, info.device_memory_type, info.vendor,
                    info.id);
  };
  out = key(a) == key(b) ? 0 : -1;
}

void MemoryInfoGetName(const MemoryInfo& info, const char*& out) { out = info.name.c_str(); }
void MemoryInfoGetId(const MemoryInfo& info, int& out) { out = info.id; }
void MemoryInfoGetMemType(const MemoryInfo& info, int& out) { out = info.memory_type; }
void MemoryInfoGetType(const MemoryInfo& info, int& out) { out = info.allocator_type; }
void MemoryInfoGetDeviceType(const MemoryInfo* info, int* out) {
  if (info != nullptr && out != nullptr) *out = info->device_type;
}
int MemoryInfoGetDeviceMemType(const MemoryInfo* info) { return info ? info->device_memory_type : 0; }
std::uint32_t MemoryInfoGetVendorId(const MemoryInfo* info) { return info ? info->vendor : 0; }

void GetAllocatorWithDefaultOptions(Allocator*& out) { out = &default_allocator(); }

// There is one allocator, which lasts, so a tensor may outlive the session that it was allocated from.
void CreateAllocator(const std::byte& /*session*/, const MemoryInfo& info, Allocator*& out) {
  require_host(info);
  out = &default_allocator();
}
void ReleaseAllocator(Allocator* /*allocator*/) {}

void GetSharedAllocator(const Env& /*env*/, const MemoryInfo& info, Allocator*& out) {
  out = info.device_type == kCpuDevice ? &default_allocator() : nullptr;
}

void AllocatorAlloc(Allocator& allocator, size_t bytes, void*& out) { out = allocate_with(allocator, bytes); }
void AllocatorFree(Allocator& allocator, void* block) { allocator.free(&allocator, block); }
void AllocatorGetInfo(const Allocator& allocator, const MemoryInfo*& out) { out = allocator.info(&allocator); }
void AllocatorGetStats(const Allocator& /*allocator*/, KeyValuePairs*& out) { out = new KeyValuePairs; }

// A session plans its own arenas, and packs its own weights.
struct ArenaCfg {};
struct PrepackedWeightsContainer {};

void CreateArenaCfg(size_t /*limit*/, int /*strategy*/, int /*first_bytes*/, int /*dead_bytes*/, ArenaCfg*& out) {
  out = new ArenaCfg;
}
void CreateArenaCfgV2(const char* const* /*keys*/, const size_t* /*values*/, size_t /*count*/, ArenaCfg*& out) {
  out = new ArenaCfg;
}
void CreatePrepackedWeightsContainer(PrepackedWeightsContainer*& out) { out = new PrepackedWeightsContainer; }

}  // namespace

const MemoryInfo& host_memory() {
  static const MemoryInfo& info = *new MemoryInfo;
  return info;
}

void require_host(const MemoryInfo& info) {
  if (info.device_type != kCpuDevice && info.device_memory_type != kHostAccessible)
    throw invalid("the memory must be the CPU's, but is that of \"{}\"", info.name);
}

Allocator& default_allocator() {
  constexpr std::uint32_t kFirstVersionWithReserve = 18;
  // Clients look at the version to tell whether the pointers after `reserve` exist, and some copy them regardless.
  static struct {
    Allocator allocator{kFirstVersionWithReserve, allocate_aligned, [](Allocator*, void* block) { std::free(block); },
                        [](const Allocator*) { return &host_memory(); }, allocate_aligned};
    void* later_functions[8] = {};
  } padded;
  return padded.allocator;
}

void* allocate_with(Allocator& allocator, size_t bytes) {
  if (bytes == 0) return nullptr;
  void* const block = allocator.alloc(&allocator, bytes);
  if (block == nullptr) throw Error(ErrorKind::kOutOfMemory, fmt::format("cannot allocate {} bytes", bytes));
  return block;
}

std::shared_ptr<void> owned_by(Allocator& allocator, void* block) {
  if (block == nullptr) return nullptr;
  return {block, [&allocator](void* done) { allocator.free(&allocator, done); }};
}

char* copy_text(Allocator& allocator, std::string_view text) {
  auto* const copy = static_cast<char*>(allocate_with(allocator, text.size() + 1));
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

Functions memory_functions() {
  return {
      FRACTILE_ORT_GUARDED(CreateMemoryInfo),
      FRACTILE_ORT_GUARDED(CreateMemoryInfo_V2),
      FRACTILE_ORT_GUARDED(CreateCpuMemoryInfo),
      FRACTILE_ORT_GUARDED(CompareMemoryInfo),
      FRACTILE_ORT_GUARDED(MemoryInfoGetName),
      FRACTILE_ORT_GUARDED(MemoryInfoGetId),
      FRACTILE_ORT_GUARDED(MemoryInfoGetMemType),
      FRACTILE_ORT_GUARDED(MemoryInfoGetType),
      FRACTILE_ORT_PLAIN(MemoryInfoGetDeviceType),
      FRACTILE_ORT_PLAIN(MemoryInfoGetDeviceMemType),
      FRACTILE_ORT_PLAIN(MemoryInfoGetVendorId),
      FRACTILE_ORT_RELEASE(MemoryInfo),
      FRACTILE_ORT_GUARDED(GetAllocatorWithDefaultOptions),
      FRACTILE_ORT_GUARDED(CreateAllocator),
      FRACTILE_ORT_PLAIN(ReleaseAllocator),
      FRACTILE_ORT_GUARDED(GetSharedAllocator),
      FRACTILE_ORT_GUARDED(AllocatorAlloc),
      FRACTILE_ORT_GUARDED(AllocatorFree),
      FRACTILE_ORT_GUARDED(AllocatorGetInfo),
      FRACTILE_ORT_GUARDED(AllocatorGetStats),
      FRACTILE_ORT_GUARDED(CreateArenaCfg),
      FRACTILE_ORT_GUARDED(CreateArenaCfgV2),
      FRACTILE_ORT_RELEASE(ArenaCfg),
      FRACTILE_ORT_GUARDED(CreatePrepackedWeightsContainer),
      FRACTILE_ORT_RELEASE(PrepackedWeightsContainer),
      FRACTILE_ORT_IGNORED(CreateAndRegisterAllocator),
      FRACTILE_ORT_IGNORED(CreateAndRegisterAllocatorV2),
      FRACTILE_ORT_IGNORED(RegisterAllocator),
      FRACTILE_ORT_IGNORED(UnregisterAllocator),
  };
}

}  // namespace fractile::ort
