#include "device/device.hpp"

#include <cstring>

#include "device/stream.hpp"
#include "kernels/copy/strided_copy.hpp"
#include "kernels/copy/trans_data.hpp"
#include "kernels/vector/quantize.hpp"

namespace fractile {
namespace {

constexpr double kLaunchNs = 200;
constexpr double kConvertedByteNs = 0.08;  // Read or written, between L2 and L3 speed.

Task bind_recoding(const Operand& from, const Operand& to, Threads threads) {
  const bool quantizes = !from.encoding;
  const int64_t size = from.shape.product();
  return {[=, routines = &kernels::quantize_routines(), encoding = (quantizes ? to : from).encoding,
           workers = threads.for_work(kConvertedByteNs * static_cast<double>(size))](const Launch& launch) {
    const auto coding = [&](int64_t) { return coding_of(encoding, launch.inputs[0], size); };
    recode(*routines, quantizes, launch.inputs[0], launch.outputs[0], size, size, coding, workers);
  }};
}

class CpuDevice final : public ComputeDevice {
 public:
  using ComputeDevice::ComputeDevice;

  void copy_to_device(const void* host, void* device, std::size_t bytes) override { copy(host, device, bytes); }
  void copy_to_host(const void* device, void* host, std::size_t bytes) override { copy(device, host, bytes); }
  std::unique_ptr<Stream> create_stream() override { return create_thread_stream(); }
  std::unique_ptr<Event> create_event() override { return create_thread_event(); }
  double pass_ns(double bytes) const override { return kLaunchNs + kConvertedByteNs * bytes; }
  Layout transfer_layout(const Layout& on_host) const override { return on_host; }

  Task bind_conversion(const Operand& from, const Operand& to, Threads threads, Overflow overflow) override {
    if (from.encoding != to.encoding) return bind_recoding(from, to, threads);
    const kernels::TransData engine(from.shape, from.layout, from.dtype, to.layout, to.dtype, threads, overflow);
    return {[engine, size = from.shape.product(), carries = from.encoding.is_carried](const Launch& launch) {
      engine.run(launch.inputs[0], launch.outputs[0]);
      if (carries) std::memcpy(launch.output<char>() + size, launch.input<char>(0) + size, sizeof(Coding));
    }};
  }

  Task bind_copy(const Operand& from, Threads threads) override {
    const Shape shape = from.layout.physical_shape(from.shape);
    const Shape dense = dense_strides(shape);
    const Shape& strides = from.layout.is_plain() ? from.strides : dense;
    const kernels::StridedCopy engine(shape, size_of(from.dtype), strides, dense, threads);
    return {.run = [engine](const Launch& launch) { engine.run(launch.inputs[0], launch.outputs[0]); },
            .run_at =
                [](const Launch& launch, const BindArguments& now) {
                  const Operand& x = now.inputs[0];
                  kernels::StridedCopy(x.shape, size_of(x.dtype), x.strides, now.outputs[0].strides, now.threads)
                      .run(launch.inputs[0], launch.outputs[0]);
                }};
  }

 private:
  static void copy(const void* source, void* destination, std::size_t bytes) {
    if (bytes != 0) std::memmove(destination, source, bytes);
  }
};

}  // namespace

std::shared_ptr<ComputeDevice> create_cpu_device(std::string name, const PoolRules& rules) {
  return std::make_shared<CpuDevice>(std::move(name), rules);
}

// A device is never destroyed, as another thread may still ask for it while the process exits.
std::shared_ptr<Device> host_device() {
  static const auto* const device = new auto(create_cpu_device("host", {}));
  return *device;
}

ComputeDevice& device_of(const Storage& storage) {
  return static_cast<ComputeDevice&>(storage.device != nullptr ? *storage.device : *host_device());
}

}  // namespace fractile
