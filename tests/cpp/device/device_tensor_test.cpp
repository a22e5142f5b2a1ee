#include "device/device_tensor.hpp"

#include "base/expect_error.hpp"
#include "base/tensor.hpp"
#include "device/device.hpp"

namespace fractile {
namespace {

const Shape kShape = {1, 3, 1, 2};

TEST(DeviceTensor, ConvertsLayoutAndDTypeBothWays) {
  const Tensor host = make_tensor<float>(kShape, {1, 2, 3, 4, 5, 6});
  for (const auto& device : {host_device(), ascend_sim_device()}) {
    DeviceTensor tensor(device, DType::kFloat16, kShape, {"NC1HWC0", {.c0 = 4}});
    tensor.upload(host);
    const Tensor stored(DType::kFloat16, tensor.device_shape());
    tensor.download_bytes(stored.elements<std::byte>());
    EXPECT_EQ(to_vector<int>(stored), std::vector({1, 3, 5, 0, 2, 4, 6, 0}));
    EXPECT_TRUE(same_bits(tensor.download(DType::kFloat32), host));
    EXPECT_TRUE(same_bits(tensor.download(), converted(host, DType::kFloat16)));

    tensor.upload_bytes(make_tensor<int>({8}, {8, 7, 6, 5, 4, 3, 2, 1}, DType::kFloat16).elements<std::byte>());
    EXPECT_EQ(to_vector<int>(tensor.download()), std::vector({8, 4, 7, 3, 6, 2}));

    DeviceTensor plain(device, DType::kFloat32, kShape);
    plain.upload(host);
    EXPECT_TRUE(same_bits(plain.download(), host));
    EXPECT_EQ(device->memory_statistics().live_blocks, 2);
  }
  EXPECT_EQ(ascend_sim_device()->memory_statistics().live_blocks, 0);
}

TEST(DeviceTensor, ChecksSizes) {
  DeviceTensor tensor(host_device(), DType::kFloat16, kShape, {"NC1HWC0"});
  std::vector<std::byte> bytes(12);
  expect_error([&] { tensor.upload(zeros(DType::kFloat32, {6})); }, "cannot upload f32[6] to f16[1,3,1,2] in NC1HWC0");
  expect_error([&] { tensor.upload_bytes(bytes); }, "takes 64 bytes, and the buffer has 12");
  expect_error([&] { tensor.download_bytes(bytes); }, "takes 64 bytes, and the buffer has 12");
}

}  // namespace
}  // namespace fractile
