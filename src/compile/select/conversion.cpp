#include "compile/select/conversion.hpp"

#include <cstring>

#include "device/discrete_device.hpp"
#include "kernels/copy/trans_data.hpp"
#include "kernels/vector/quantize.hpp"

namespace fractile {
namespace {

constexpr double kLaunchNs = 200;
constexpr double kConvertedByteNs = 0.08;  // Read or written, between L2 and L3 speed.
// A transfer over PCIe, and the wait for it.
constexpr double kTransferNs = 10'000;
constexpr double kTransferredByteNs = 0.1;

double typical_bytes(const Fact& fact, const Storage& storage) {
  auto bytes = static_cast<double>(size_of(storage.dtype));
  if (!fact.shape) return bytes * typical_elements(fact);
  for (int64_t extent : storage.layout.physical_shape(typical_shape(fact))) bytes *= static_cast<double>(extent);
  return bytes;
}

Task bind_transfer(const BindArguments& arguments) {
  const Operand& from = arguments.inputs[0];
  Device* const destination = arguments.outputs[0].device;
  return {[source = from.device, destination, bytes = from.size_bytes(from.shape)](const Launch& launch) {
    if (destination != nullptr) return destination->copy_to_device(launch.inputs[0], launch.outputs[0], bytes);
    source->copy_to_host(launch.inputs[0], launch.outputs[0], bytes);
  }};
}

Task bind_trans_data(const BindArguments& arguments, Overflow overflow) {
  const Operand& from = arguments.inputs[0];
  const Operand& to = arguments.outputs[0];
  if (DiscreteDevice* device = as_discrete(from.device)) return device->bind_conversion(from, to);
  const kernels::TransData engine(from.shape, from.layout, from.dtype, to.layout, to.dtype, arguments.threads,
                                  overflow);
  return {[engine, size = from.shape.product(), carries = from.encoding.is_carried](const Launch& launch) {
    engine.run(launch.inputs[0], launch.outputs[0]);
    if (carries) std::memcpy(launch.output<char>() + size, launch.input<char>(0) + size, sizeof(Coding));
  }};
}

Task bind_recoding(const BindArguments& arguments) {
  const bool quantizes = !arguments.inputs[0].encoding;
  const int64_t size = arguments.inputs[0].shape.product();
  return {[=, routines = &kernels::quantize_routines(),
           encoding = (quantizes ? arguments.outputs : arguments.inputs)[0].encoding,
           threads = arguments.threads.for_work(kConvertedByteNs * static_cast<double>(size))](const Launch& launch) {
    const auto coding = [&](int64_t) { return coding_of(encoding, launch.inputs[0], size); };
    recode(*routines, quantizes, launch.inputs[0], launch.outputs[0], size, size, coding, threads);
  }};
}

// As between [N, C, 1, 1] in any two layouts that do not pad C.
bool moves_nothing(const Fact& fact, const Storage& from, const Storage& to) {
  if (from.dtype != to.dtype || from.encoding != to.encoding || from.device != to.device || !fact.shape) return false;
  // An open batch is tried at an extent that no block divides.
  Shape shape;
  for (const Dim& dim : *fact.shape) {
    if (!dim.is_constant() && !shape.empty()) return false;
    shape.push_back(dim.is_constant() ? dim.value() : 1009);
  }
  return same_bytes(shape, from.layout, to.layout);
}

}  // namespace

Storage step_before(const Storage& from, const Storage& to) {
  // Codes and floats are converted on the host, in the layout of the codes.
  if (from.encoding != to.encoding) {
    const Storage decoded{DType::kFloat32, from.layout};
    if (to.encoding) return {DType::kFloat32, to.layout};
    return to == decoded ? from : step_before(decoded, to);
  }
  if (from.device == to.device) return from;
  const bool is_upload = to.device != nullptr;
  Device* const device = is_upload ? to.device : from.device;
  Storage on_host = is_upload ? from : to;
  if (as_discrete(device) != nullptr) on_host.layout = Layout();
  const Storage on_device{on_host.dtype, on_host.layout, device};
  if (is_upload) return to == on_device ? on_host : on_device;
  return to == on_host ? on_device : on_host;
}

double conversion_cost_ns(const Fact& fact, const Storage& from, const Storage& to) {
  if (from == to || moves_nothing(fact, from, to)) return 0;
  if (const Storage middle = step_before(from, to); middle != from) {
    return conversion_cost_ns(fact, from, middle) + conversion_cost_ns(fact, middle, to);
  }
  if (from.device != to.device) return kTransferNs + kTransferredByteNs * typical_bytes(fact, from);
  const double bytes = typical_bytes(fact, from) + typical_bytes(fact, to);
  const DiscreteDevice* const discrete = as_discrete(from.device);
  return discrete != nullptr ? discrete->pass_ns(bytes) : kLaunchNs + kConvertedByteNs * bytes;
}

Signature conversion_signature(const Fact& fact, const Storage& from, const Storage& to, Overflow overflow) {
  Signature signature{"Copy", {{from}}, {{to}}, conversion_cost_ns(fact, from, to)};
  if (from.device != to.device) {
    signature.kernel = make_kernel(bind_transfer);
  } else if (from.encoding != to.encoding) {
    signature.name = to.encoding ? "quantize" : "dequantize";
    signature.kernel = make_kernel(bind_recoding);
  } else if (moves_nothing(fact, from, to)) {
    signature.name = "Relabel";
    signature.kind = Signature::Kind::kAlias;
  } else {
    signature.name = from.layout == to.layout ? "Cast" : "TransData";
    signature.kernel =
        make_kernel([overflow](const BindArguments& arguments) { return bind_trans_data(arguments, overflow); });
  }
  return signature;
}

}  // namespace fractile
