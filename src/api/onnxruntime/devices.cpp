#include <cstdint>

#include "api/onnxruntime/memory.hpp"
#include "api/onnxruntime/options.hpp"
#include "api/onnxruntime/session.hpp"

// There is one execution provider, on one device, and one object stands for both.
namespace fractile::ort {
namespace {

struct Cpu {};
constexpr Cpu kCpu;
constexpr const char* kProvider = "CPUExecutionProvider";

void GetAvailableProviders(const char* const*& names, int& count) {
  names = &kProvider;
  count = 1;
}

// A client that asks for another provider hears so, and can fall back as it would with a CPU build of ONNX Runtime.
void SessionOptionsAppendExecutionProvider(SessionOptions& /*options*/, std::string_view name,
                                           const char* const* /*keys*/, const char* const* /*values*/,
                                           size_t /*count*/) {
  if (name != kProvider && name != "CPU") throw invalid("the only provider is {}, not \"{}\"", kProvider, name);
}

void GetEpDevices(const Env& /*env*/, const Cpu* const*& devices, size_t& count) {
  static constexpr const Cpu* kDevices[] = {&kCpu};
  devices = kDevices;
  count = 1;
}

void GetNumHardwareDevices(const Env& /*env*/, size_t& count) { count = 1; }

void list_cpus(const std::byte& /*owner*/, const Cpu** devices, size_t count) {
  std::ranges::fill(array(devices, count, "the array of devices"), &kCpu);
}

void list_memories(const Session& /*session*/, const MemoryInfo** infos, size_t count) {
  std::ranges::fill(array(infos, count, "the array of memory infos"), &host_memory());
}

const char* EpDevice_EpName(const Cpu* /*device*/) { return kProvider; }
const char* EpDevice_EpVendor(const Cpu* /*device*/) { return "Fractile"; }
const Cpu* EpDevice_Device(const Cpu* device) { return device; }
const MemoryInfo* EpDevice_MemoryInfo(const Cpu* /*device*/, int memory_type) {
  return memory_type == 0 ? &host_memory() : nullptr;
}
const char* HardwareDevice_Vendor(const Cpu* /*device*/) { return ""; }

// It is also the number of OrtHardwareDeviceType_CPU.
std::uint32_t zero(const Cpu* /*device*/) { return 0; }

const KeyValuePairs* no_pairs(const Cpu* /*device*/) {
  static const KeyValuePairs* const none = new KeyValuePairs;
  return none;
}

}  // namespace

Functions device_functions() {
  return {
      FRACTILE_ORT_GUARDED(GetAvailableProviders),
      FRACTILE_ORT_IGNORED(ReleaseAvailableProviders),
      FRACTILE_ORT_GUARDED(SessionOptionsAppendExecutionProvider),
      FRACTILE_ORT_IGNORED(SessionOptionsAppendExecutionProvider_V2),
      FRACTILE_ORT_IGNORED(SessionOptionsSetEpSelectionPolicy),
      FRACTILE_ORT_IGNORED(SessionOptionsSetEpSelectionPolicyDelegate),
      FRACTILE_ORT_IGNORED(SetEpDynamicOptions),
      FRACTILE_ORT_GUARDED(GetEpDevices),
      FRACTILE_ORT_GUARDED(GetNumHardwareDevices),
      FRACTILE_ORT_GUARDED_BY(GetHardwareDevices, list_cpus),
      FRACTILE_ORT_GUARDED_BY(SessionGetEpDeviceForInputs, list_cpus),
      FRACTILE_ORT_GUARDED_BY(SessionGetEpDeviceForOutputs, list_cpus),
      FRACTILE_ORT_GUARDED_BY(SessionGetMemoryInfoForInputs, list_memories),
      FRACTILE_ORT_GUARDED_BY(SessionGetMemoryInfoForOutputs, list_memories),
      FRACTILE_ORT_PLAIN(EpDevice_EpName),
      FRACTILE_ORT_PLAIN(EpDevice_EpVendor),
      FRACTILE_ORT_PLAIN(EpDevice_Device),
      FRACTILE_ORT_PLAIN(EpDevice_MemoryInfo),
      FRACTILE_ORT_ENTRY(EpDevice_EpMetadata, no_pairs),
      FRACTILE_ORT_ENTRY(EpDevice_EpOptions, no_pairs),
      FRACTILE_ORT_PLAIN(HardwareDevice_Vendor),
      FRACTILE_ORT_ENTRY(HardwareDevice_Type, zero),
      FRACTILE_ORT_ENTRY(HardwareDevice_VendorId, zero),
      FRACTILE_ORT_ENTRY(HardwareDevice_DeviceId, zero),
      FRACTILE_ORT_ENTRY(HardwareDevice_Metadata, no_pairs),
  };
}

}  // namespace fractile::ort
