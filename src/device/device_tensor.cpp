#include "device/device_tensor.hpp"

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "base/tensor.hpp"
#include "kernels/copy/trans_data.hpp"

namespace fractile {
namespace {

Threads all_threads() {
  static const Threads threads(Threads::available());
  return threads;
}

std::string describe(const DeviceTensor& tensor) {
  return text("{}{} in {}", short_name(tensor.dtype()), Shape(tensor.shape()), layout_of(tensor));
}

void require_size(const DeviceTensor& tensor, size_t bytes) {
  if (bytes != tensor.size_bytes()) {
    throw invalid_argument("{} takes {} bytes, and the buffer has {}", describe(tensor), tensor.size_bytes(), bytes);
  }
}

bool is_stored_plainly_as(const DeviceTensor& tensor, DType dtype) {
  return dtype == tensor.dtype() && same_bytes(tensor.shape(), Layout(), layout_of(tensor));
}

}  // namespace

struct [[gnu::visibility("hidden")]] DeviceTensor::State {
  std::shared_ptr<Device> device;
  DType dtype;
  Format format;
  Shape shape;
  Shape device_shape;
  size_t size_bytes;
  std::shared_ptr<std::byte> memory;
};

DeviceTensor::DeviceTensor(std::shared_ptr<Device> device, DType dtype, std::span<const int64_t> shape, Format format) {
  if (device == nullptr) throw invalid_argument("a device tensor needs a device, and got null");
  if (size_of(dtype) == 0) throw invalid_argument("{} is not the number of a dtype", static_cast<int>(dtype));
  if (dtype == DType::kString) throw invalid_argument("a device cannot hold strings");
  checked_bytes(shape, size_of(dtype));
  const Shape device_shape = Layout::named(format.name, dtype, format.options).physical_shape(shape);
  const size_t bytes = checked_bytes({device_shape.product()}, size_of(dtype));
  std::shared_ptr<std::byte> memory = device->allocate(bytes);
  state_ = std::make_shared<State>(
      State{std::move(device), dtype, std::move(format), shape, device_shape, bytes, std::move(memory)});
}

const std::shared_ptr<Device>& DeviceTensor::device() const { return state_->device; }
DType DeviceTensor::dtype() const { return state_->dtype; }
const Format& DeviceTensor::format() const { return state_->format; }
std::span<const int64_t> DeviceTensor::shape() const { return state_->shape; }
std::span<const int64_t> DeviceTensor::device_shape() const { return state_->device_shape; }
size_t DeviceTensor::size_bytes() const { return state_->size_bytes; }
void* DeviceTensor::address() const { return state_->memory.get(); }

void DeviceTensor::upload(const Tensor& host) {
  if (!host || Shape(host.shape()) != state_->shape) {
    throw invalid_argument("cannot upload {} to {}: the shapes differ", host, describe(*this));
  }
  if (is_stored_plainly_as(*this, host.dtype())) return device()->copy_to_device(host.data(), address(), size_bytes());
  const kernels::TransData conversion(shape(), Layout(), host.dtype(), layout_of(*this), dtype(), all_threads());
  if (device()->is_host()) return conversion.run(host.data(), address());
  const std::shared_ptr<std::byte> staged = allocate(size_bytes());
  conversion.run(host.data(), staged.get());
  device()->copy_to_device(staged.get(), address(), size_bytes());
}

Tensor DeviceTensor::download(DType host_dtype) const {
  Tensor host(host_dtype == DType::kUndefined ? dtype() : host_dtype, shape());
  if (is_stored_plainly_as(*this, host.dtype())) {
    device()->copy_to_host(address(), host.data(), size_bytes());
    return host;
  }
  std::shared_ptr<std::byte> stored = state_->memory;
  if (!device()->is_host()) {
    stored = allocate(size_bytes());
    device()->copy_to_host(address(), stored.get(), size_bytes());
  }
  kernels::TransData(shape(), layout_of(*this), dtype(), Layout(), host.dtype(), all_threads())
      .run(stored.get(), host.data());
  return host;
}

void DeviceTensor::upload_bytes(std::span<const std::byte> bytes) {
  require_size(*this, bytes.size());
  device()->copy_to_device(bytes.data(), address(), bytes.size());
}

void DeviceTensor::download_bytes(std::span<std::byte> bytes) const {
  require_size(*this, bytes.size());
  device()->copy_to_host(address(), bytes.data(), bytes.size());
}

}  // namespace fractile
