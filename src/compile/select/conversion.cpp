#include "compile/select/conversion.hpp"

#include "device/device.hpp"

namespace fractile {
namespace {

// A transfer over PCIe, and the wait for it.
constexpr double kTransferNs = 10'000;
constexpr double kTransferredByteNs = 0.1;

Task bind_transfer(const BindArguments& arguments) {
  const Operand& from = arguments.inputs[0];
  Device* const destination = arguments.outputs[0].device;
  return {[source = from.device, destination, bytes = from.size_bytes(from.shape)](const Launch& launch) {
    if (destination != nullptr) return destination->copy_to_device(launch.inputs[0], launch.outputs[0], bytes);
    source->copy_to_host(launch.inputs[0], launch.outputs[0], bytes);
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
  ComputeDevice& device = device_of(is_upload ? to : from);
  Storage on_host = is_upload ? from : to;
  on_host.layout = device.transfer_layout(on_host.layout);
  const Storage on_device{on_host.dtype, on_host.layout, &device};
  if (is_upload) return to == on_device ? on_host : on_device;
  return to == on_host ? on_device : on_host;
}

double conversion_cost_ns(const Fact& fact, const Storage& from, const Storage& to) {
  if (from == to || moves_nothing(fact, from, to)) return 0;
  if (const Storage middle = step_before(from, to); middle != from) {
    return conversion_cost_ns(fact, from, middle) + conversion_cost_ns(fact, middle, to);
  }
  if (from.device != to.device) return kTransferNs + kTransferredByteNs * typical_bytes(fact, from);
  return device_of(from).pass_ns(typical_bytes(fact, from) + typical_bytes(fact, to));
}

Signature conversion_signature(const Fact& fact, const Storage& from, const Storage& to, Overflow overflow) {
  Signature signature{"Copy", {{from}}, {{to}}, conversion_cost_ns(fact, from, to)};
  if (from.device != to.device) {
    signature.kernel = make_kernel(bind_transfer);
  } else if (moves_nothing(fact, from, to)) {
    signature.name = "Relabel";
    signature.kind = Signature::Kind::kAlias;
  } else {
    signature.name = from.layout == to.layout ? "Cast" : "TransData";
    if (from.encoding != to.encoding) signature.name = to.encoding ? "quantize" : "dequantize";
    signature.kernel = make_kernel([overflow, &device = device_of(from)](const BindArguments& arguments) {
      return device.bind_conversion(arguments.inputs[0], arguments.outputs[0], arguments.threads, overflow);
    });
  }
  return signature;
}

}  // namespace fractile
