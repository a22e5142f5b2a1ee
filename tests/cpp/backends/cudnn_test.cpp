// What the real cuDNN answers without a GPU, when it is told the properties of one. Only a build with CUDA has these.
#include <dlfcn.h>

#include "backends/cuda/cuda.hpp"
#include "backends/cuda/nvidia/dnn.hpp"
#include "backends/cuda_provider.hpp"
#include "host_gpu.hpp"

namespace {
size_t pretended_version = 0;
}

// The linker puts this in the place of cudnnGetVersion.
extern "C" size_t __real_cudnnGetVersion();
extern "C" size_t __wrap_cudnnGetVersion() {
  return pretended_version != 0 ? pretended_version : __real_cudnnGetVersion();
}

namespace fractile {
namespace {

constexpr std::string_view kH100 = R"({
  "deviceName": "H100", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0,
  "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535], "supportCoopLaunch": 1,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "l2CacheSize": 52428800, "totalGlobalMem": 85000000000,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000})";

std::string refusal_on_h100(const cuda::PickyGpu::Call& call) try {
  // cuDNN offers the kernels that it compiles only if a driver can be loaded. The toolkit's stub will do.
  [[maybe_unused]] static void* const driver =
      dlopen("libcuda.so.1", RTLD_NOW) != nullptr ? nullptr : dlopen(FRACTILE_DRIVER_STUB, RTLD_NOW);
  if (std::holds_alternative<cuda::BlasProduct>(call)) return "";
  const cuda::Descriptor h100 =
      cuda::Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
          .set_array(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, kH100.size(), kH100.data())
          .finalize();
  const auto* convolution = std::get_if<cuda::DnnConvolution>(&call);
  cuda::DnnGraph graph = convolution ? dnn_graph(*convolution) : dnn_graph(std::get<cuda::DnnAttention>(call));
  take_best_engine(graph, h100, [](const cuda::Descriptor& /*engine*/) {});
  return "";
} catch (const Error& error) {
  return error.what();
}

// The stand-in computes what cuDNN has accepted.
std::set<std::string> fallbacks_on_h100(std::string_view node) {
  const SynchronousCuda provider(cuda::target_on(cuda::host_gpu()), refusal_on_h100);
  for (Precision precision : {Precision::kFloat32, Precision::kFloat16, Precision::kBFloat16})
    check_kernels_once(provider, node, {.precision = precision});
  return provider.fallbacks;
}

TEST(Cudnn, HasKernelsForEachKindOfCall) {
  for (const char* node :
       {"Conv(f32[1,3,9,9], f32[8,3,7,7]{...}) {pads = [3,3,3,3], strides = [2,2]}",
        "fractile.FusedConv(f32[2,8,4,4], f32[8,8,3,3]{...}, f32[8], f32[2,8,4,4]) {pads = [1,1,1,1]}",
        "Conv(f32[1,8,4,4], f32[8,8,3,3], f32[8]) {pads = [0,0,1,1], strides = [2,2]}",
        "Conv(f32[1,3,16,16], f32[8,3,16,16], f32[8]) {strides = [16,16]}",
        "Conv(f32[1,8,4,4], f32[8,1,3,3], f32[8]) {group = 8}", "Conv(f32[1,8,9], f32[8,8,3]) {dilations = [2]}",
        "Conv(f32[1,8,3,3,3], f32[8,8,2,2,2])",
        "ConvTranspose(f32[1,8,5], f32[8,4,4], f32[8]) {group = 2, strides = [2]}",
        "ConvTranspose(f32[1,8,3,3], f32[8,8,3,3]) {strides = [2,2], pads = [1,1,1,1], output_padding = [1,1]}",
        "ConvTranspose(f32[1,8,3,3], f32[8,8,2,2]) {strides = [2,2], output_padding = [1,1]}",
        "fractile.FusedAttention(f32[1,2,3,8], f32[1,2,5,8], f32[1,2,5,8])",
        "fractile.FusedAttention(f32[2,4,3,8], f32[2,2,5,8], f32[2,2,5,16], f32[2,1,1,5])",
        "fractile.FusedAttention(f32[1,2,1,32], f32[1,1,9,32], f32[1,1,9,32], f32[2,1,9])",
        "fractile.FusedAttention(f32[2,1,3,8], f32[2,1,3,8], f32[2,1,3,8], _, f32[3,3])"}) {
    EXPECT_EQ(fallbacks_on_h100(node), std::set<std::string>{""}) << node;
  }
}

TEST(Cudnn, SaysWhyItRefuses) {
  const std::string fallbacks =
      join(fallbacks_on_h100("ConvTranspose(f32[1,2,3,3], f32[2,2,2,2]) {output_shape = [9,9]}"));
  EXPECT_TRUE(fallbacks.starts_with("a far slower kernel convolves, since cuDNN failed to")) << fallbacks;
  EXPECT_NE(fallbacks.find("(CUDNN_STATUS_BAD_PARAM"), fallbacks.npos) << fallbacks;
}

TEST(Cudnn, AnOldOneKeepsTheTargetFromOpening) {
  pretended_version = 91002;
  try {
    cuda_target();
    ADD_FAILURE() << "it opened";
  } catch (const Error& error) {
    EXPECT_TRUE(std::string(error.what())
                    .starts_with("target cuda cannot run: it needs cuDNN 9.13.0 or later, but 9.10.2 is loaded"))
        << error.what();
  }
  pretended_version = 0;
}

}  // namespace
}  // namespace fractile
