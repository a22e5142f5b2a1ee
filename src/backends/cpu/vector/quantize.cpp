// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear between float32 and 8-bit integers.
#include "ops/quant/quantize.hpp"

#include <cstring>

#include "backends/cpu/wiring.hpp"
#include "kernels/vector/quantize.hpp"
#include "ops/rules.hpp"

namespace fractile::cpu {
namespace {

using enum QuantizeLinear::Input;  // DequantizeLinear has the same.

double pass_ns(const BindArguments& arguments) {
  const auto elements = static_cast<double>(arguments.inputs[kX].shape.product());
  return kernels::machine().traffic_ns(cost::kRecodedElementBytes * elements);
}

// Blocked layouts are left out: their padding would not stay zero.
std::vector<Layout> layouts_for(const Node& node, bool has_one_scale) {
  if (!has_one_scale || image_layouts(node.input(kX)->fact).size() == 1) return {Layout()};
  return {Layout(), Layout::channels_last()};
}

Task bind_linear(const BindArguments& arguments, int64_t axis, bool quantizes) {
  const Shape& shape = arguments.inputs[kX].shape;
  const int64_t size = shape.product();
  const int64_t scales = arguments.inputs[kScale].shape.product();
  const int64_t run = scales == 1 ? size : AxisSplit(shape, resolve_axis(axis, shape.size())).inner;
  const bool is_signed = (quantizes ? arguments.outputs[0] : arguments.inputs[kX]).dtype == DType::kInt8;
  return {[=, routines = &kernels::quantize_routines(), has_zero_point = arguments.has(kZeroPoint),
           threads = arguments.threads.for_work(pass_ns(arguments))](const Launch& launch) {
    const void* zero_points = has_zero_point ? launch.inputs[kZeroPoint] : nullptr;
    const auto coding = [&](int64_t index) {
      return Coding{launch.input<float>(kScale)[index % scales],
                    kernels::code_at(zero_points, index % scales, is_signed), is_signed};
    };
    recode(*routines, quantizes, launch.inputs[kX], launch.outputs[0], size, run, coding, threads);
  }};
}

Task bind_carrying(const BindArguments& arguments) {
  return {[size = arguments.inputs[kX].shape.product(), has_zero_point = arguments.has(kZeroPoint),
           is_signed = arguments.inputs[kX].dtype == DType::kInt8](const Launch& launch) {
    const void* zero_point = has_zero_point ? launch.inputs[kZeroPoint] : nullptr;
    const Coding coding{*launch.input<float>(kScale), kernels::code_at(zero_point, 0, is_signed), is_signed};
    std::memcpy(launch.outputs[0], launch.inputs[kX], size);
    std::memcpy(launch.output<char>() + size, &coding, sizeof coding);
  }};
}

// With the float side held as codes there is nothing to compute. A neighbour that wants floats gets a conversion.
void offer_alias(const Node& node, const Encoding& encoding, bool quantizes, Offers& offers) {
  for (const Layout& layout : layouts_for(node, true)) {
    Signature signature = image_signature(node, "codes", layout);
    static_cast<Storage&>(quantizes ? signature.inputs[kX] : signature.outputs[0]) = encoded_storage(encoding, layout);
    if (encoding.is_carried) {
      add_offer(
          offers, node, signature,
          [](const BindArguments& arguments) { return cost::kCarriedCodesPasses * pass_ns(arguments); }, bind_carrying);
      continue;
    }
    signature.kind = Signature::Kind::kAlias;
    for (Port& parameter : std::span(signature.inputs).subspan(kScale)) parameter.is_read = false;
    offers.add(std::move(signature));
  }
}

void offer_linear(const Node& node, const Granularity& granularity, bool quantizes, Offers& offers) {
  const std::string name = quantizes ? "quantize" : "dequantize";
  const DType codes = (quantizes ? node.output() : node.input(kX))->dtype();
  const DType floats = (quantizes ? node.input(kX) : node.output())->dtype();
  const Fact& scale = node.input(kScale)->fact;
  if ((codes != DType::kInt8 && codes != DType::kUInt8) || floats != DType::kFloat32 || scale.dtype != floats) {
    return offers.decline(name, "it is not between float32 and 8-bit integers");
  }
  if (granularity.block_size != 0) return offers.decline(name, "its scales are for blocks");
  for (const Layout& layout : layouts_for(node, scale.shape && product(*scale.shape) == 1)) {
    add_offer(
        offers, node, image_signature(node, name, layout),
        [](const BindArguments& arguments) { return pass_ns(arguments); },
        [=](const BindArguments& arguments) { return bind_linear(arguments, granularity.axis, quantizes); });
  }
}

Task bind_dynamic(const BindArguments& arguments) {
  return {
      [routines = &kernels::quantize_routines(), size = arguments.inputs[kX].shape.product(),
       outputs = arguments.outputs.size(),
       threads = arguments.threads.for_work(cost::kDynamicQuantizePasses * pass_ns(arguments))](const Launch& launch) {
        using Op = DynamicQuantizeLinear;
        const Coding coding =
            quantize_to_fit(*routines, launch.input<float>(kX), size, launch.output<std::uint8_t>(), threads);
        if (outputs > Op::kScale) *launch.output<float>(Op::kScale) = coding.scale;
        if (outputs > Op::kZeroPoint) *launch.output<std::uint8_t>(Op::kZeroPoint) = coding.zero_point;
      }};
}

}  // namespace

void offer_quantize(const Node& node, Offers& offers) {
  if (const auto* op = node.op_if<QuantizeLinear>()) {
    if (const Encoding rounding = op->rounding(node)) return offer_alias(node, rounding, true, offers);
    const bool divides_in_float32 = op->precision == DType::kUndefined || op->precision == DType::kFloat32;
    if (divides_in_float32) offer_linear(node, op->granularity, true, offers);
  }
  if (const auto* op = node.op_if<DequantizeLinear>()) {
    const Encoding encoding = encoding_of(*node.output());
    if (encoding) offer_alias(node, encoding, false, offers);
    if (!encoding || encoding.is_carried) offer_linear(node, op->granularity, false, offers);
  }
  if (node.op_if<DynamicQuantizeLinear>() == nullptr) return;
  for (const Layout& layout : layouts_for(node, true)) {
    add_offer(
        offers, node, image_signature(node, "quantize.dynamic", layout),
        [](const BindArguments& arguments) { return cost::kDynamicQuantizePasses * pass_ns(arguments); }, bind_dynamic);
  }
}

}  // namespace fractile::cpu
