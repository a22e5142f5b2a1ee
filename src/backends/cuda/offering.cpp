#include "backends/cuda/offering.hpp"

#include <algorithm>

namespace fractile::cuda {
namespace {

// Nominal figures for a data-centre GPU, without and with its tensor cores.
constexpr double kSingleFlopNs = 1 / 20e3;
constexpr double kHalfFlopNs = 1 / 200e3;

double bytes_through(const Values& values, const std::vector<Port>& ports) {
  double bytes = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (ports[i].is_read) bytes += typical_bytes(values[i]->fact, ports[i]);
  }
  return bytes;
}

// Such as a loop's counter, which is best computed where its neighbours are.
bool is_bookkeeping(const Value& value) {
  if (is_float(value.dtype()) || !value.fact.shape) return false;
  const Dim count = product(value.shape());
  return count.is_constant() && count.value() <= Fact::kMostSymbolicValues;
}

}  // namespace

Signature Offering::narrowed(Signature signature) const {
  if (node.precision != Precision::kFloat16) return signature;
  for (std::vector<Port>* ports : {&signature.inputs, &signature.outputs}) {
    for (Port& port : *ports) {
      if (port.device == nullptr || !is_kernel_float(port.dtype)) continue;
      signature.precision = node.precision;
      if (port.dtype == DType::kFloat32) port.dtype = DType::kFloat16;
    }
  }
  return signature;
}

DType Offering::round_factors(Signature& signature) const {
  const DType dtype = signature.outputs[0].dtype;
  if (node.precision != Precision::kBFloat16 || dtype == DType::kFloat16) return dtype;
  signature.precision = node.precision;
  for (size_t factor : {0, 1}) {
    if (node.input(factor)->fact.is_constant()) signature.inputs[factor].dtype = DType::kBFloat16;
  }
  return DType::kBFloat16;
}

Signature Offering::signature(std::string name, const Layout& layout) const {
  Signature signature = narrowed(plain_signature(node, std::move(name), &gpu));
  signature.inputs[0].layout = signature.outputs[0].layout = layout;
  return signature;
}

std::vector<Layout> layouts_of(const Value& value) {
  const size_t rank = value.fact.shape ? value.rank() : 0;
  if (rank < 3 || rank > 5 || !is_float(value.dtype())) return {Layout()};
  return {Layout(), Layout::channels_last()};
}

bool Offering::requires_floats(std::string_view kernel) const {
  const auto fits = [](const Value* value) {
    return value == nullptr || (is_kernel_float(value->dtype()) && value->fact.shape);
  };
  bool all_fit = node.outputs().size() == 1 && fits(node.output());
  for (size_t i = 0; i < node.inputs().size(); ++i)
    all_fit &= node.op().traits().is_shape_input(i) || fits(node.input(i));
  if (!all_fit) offers.decline(kernel, "needs float32, float16 or bfloat16, known ranks and one output");
  return all_fit;
}

void Offering::add(Signature signature, Bind bind) const {
  const Port& result = signature.outputs[0];
  const double bytes =
      bytes_through(node.inputs(), signature.inputs) + bytes_through(node.outputs(), signature.outputs);
  const bool is_single = result.dtype == DType::kFloat32 && signature.precision == Precision::kFloat32;
  signature.cost_ns += gpu.pass_ns(bytes);
  signature.cost_ns += typical_flops(node) * (is_single ? kSingleFlopNs : kHalfFlopNs);
  // Where layouts tie, the plain one leaves more views open.
  if (!result.layout.is_plain()) signature.cost_ns += 1;
  signature.kernel = make_kernel(std::move(bind));
  offers.add(std::move(signature));
  offers.is_closed |= !is_bookkeeping(*node.output());
}

}  // namespace fractile::cuda
