#include <gtest/gtest.h>

#include "base/expect_error.hpp"
#include "base/tensor.hpp"
#include "fractile/device.hpp"

namespace fractile {
namespace {

using enum DType;
using Floats = std::vector<float>;

class DeviceKernels : public testing::TestWithParam<std::shared_ptr<Device> (*)()> {
 protected:
  DeviceTensor empty(DType dtype, const Shape& shape, const char* format = "ND") const {
    return {device_, dtype, shape, {format}};
  }
  DeviceTensor holding(DType dtype, const Shape& shape, const Floats& values, const char* format = "ND") const {
    DeviceTensor tensor = empty(dtype, shape, format);
    tensor.upload(make_tensor(shape, values));
    return tensor;
  }
  Floats result_of(DeviceKernel&& kernel, const DeviceTensor& output) const {
    kernel.launch(*stream_);
    stream_->synchronize();
    return to_vector<float>(output.download());
  }

  std::shared_ptr<Device> device_ = GetParam()();
  std::unique_ptr<Stream> stream_ = device_->create_stream();
};

INSTANTIATE_TEST_SUITE_P(, DeviceKernels, testing::Values(host_device, ascend_sim_device));

TEST_P(DeviceKernels, TransDataWritesTheFormatsBytes) {
  const DeviceTensor blocked = empty(kInt16, {1, 3, 1, 2}, "NC1HWC0");
  result_of(DeviceKernel("TransData", {holding(kFloat32, {1, 3, 1, 2}, {1, 2, 3, 4, 5, 6})}, {blocked}), blocked);
  std::array<std::int16_t, 32> stored{};
  blocked.download_bytes(std::as_writable_bytes(std::span(stored)));
  EXPECT_EQ(stored, (std::array<std::int16_t, 32>{1, 3, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 4, 6}));
}

TEST_P(DeviceKernels, ConvolveInTheDevicesFormats) {
  const bool is_npu = !device_->is_host();
  const DType dtype = is_npu ? kFloat16 : kFloat32;
  const DeviceTensor x = holding(dtype, {1, 1, 1, 4}, {1, 2, 3, 4}, is_npu ? "NC1HWC0" : "ND");
  const DeviceTensor w = holding(dtype, {2, 1, 1, 2}, {1, 1, 10, 0}, is_npu ? "FRACTAL_Z" : "ND");
  const DeviceTensor y = empty(dtype, {1, 2, 1, 2}, is_npu ? "NC1HWC0" : "ND");
  EXPECT_EQ(result_of(DeviceKernel("Conv", {x, w}, {y}, "strides = [1,2]"), y), (Floats{3, 7, 10, 30}));
  EXPECT_NE(DeviceKernel("Conv", {x, w}, {y}, "strides = [1,2]").name().find("conv"), std::string::npos);
}

TEST_P(DeviceKernels, ReadShapeInputsAndCopyViews) {
  const DeviceTensor x = holding(kFloat32, {2, 3}, {1, 2, 3, 4, 5, 6});
  const DeviceTensor sums = empty(kFloat32, {2, 1});
  const DeviceTensor turned = empty(kFloat32, {3, 2});
  EXPECT_EQ(result_of(DeviceKernel("ReduceSum", {x, holding(kInt64, {1}, {1})}, {sums}), sums), (Floats{6, 15}));
  EXPECT_EQ(result_of(DeviceKernel("Transpose", {x}, {turned}), turned), (Floats{1, 4, 2, 5, 3, 6}));
}

TEST_P(DeviceKernels, FailOnTheStreamAndRunAgain) {
  DeviceTensor index = holding(kInt64, {1}, {2});
  const DeviceTensor y = empty(kFloat32, {1});
  DeviceKernel gather("Gather", {holding(kFloat32, {2}, {5, 6}), index}, {y});
  gather.launch(*stream_);
  expect_error([&] { stream_->synchronize(); }, "Gather: index 2 is out of range");
  index.upload(make_tensor<float>({1}, {1}));
  EXPECT_EQ(result_of(std::move(gather), y), Floats{6});
}

TEST_P(DeviceKernels, RefuseWhatDoesNotFit) {
  const DeviceTensor x = empty(kFloat32, {2, 3});
  const DeviceTensor y = empty(kFloat32, {3, 2});
  const DeviceTensor foreign(device_->is_host() ? ascend_sim_device() : host_device(), kFloat32, x.shape());
  expect_error([&] { DeviceKernel("TransData", {x}, {y}); }, "of the same shape");
  expect_error([&] { DeviceKernel("TransData", {x}, {x}); }, "also another of its tensors");
  expect_error([&] { DeviceKernel("TransData", {x}, {foreign}); }, "its tensors are on");
  expect_error([&] { DeviceKernel("Relu", {x}, {}); }, "needs an output");
  expect_error([&] { DeviceKernel("Relu", {x}, {y}); }, "output 0 is f32[2,3]");
  expect_error([&] { DeviceKernel("Relu", {x}, {empty(kFloat32, {2, 3}, "HWCN")}); }, "no kernel takes");
  expect_error([&] { DeviceKernel("NonZero", {x}, {y}); }, "needs a model", ErrorKind::kUnsupported);
  expect_error([&] { DeviceKernel("Reloo", {x}, {y}); }, "not supported", ErrorKind::kUnsupported);
}

}  // namespace
}  // namespace fractile
