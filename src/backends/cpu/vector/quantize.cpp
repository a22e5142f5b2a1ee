// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear between float32 and 8-bit integers.
#include "ops/quant/quantize.hpp"

#include "backends/cpu/families.hpp"
#include "backends/cpu/wiring.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/vector/quantize.hpp"
#include "ops/rules.hpp"

namespace fractile::simd {
namespace {

using enum QuantizeLinear::Input;  // DequantizeLinear has the same.

double pass_ns(const BindArguments& arguments) {
  constexpr double kBytesPerElement = 5;
  return kernels::machine().traffic_ns(kBytesPerElement * static_cast<double>(arguments.inputs[kX].shape.product()));
}

// Blocked layouts are left out: their padding would not stay zero.
std::vector<Layout> layouts_for(const Node& node, bool has_one_scale) {
  if (!has_one_scale || image_layouts(node.input(kX)->fact).size() == 1) return {Layout()};
  return {Layout(), Layout::channels_last()};
}

Task bind_linear(const BindArguments& arguments, int64_t axis, bool quantizes) {
  constexpr int64_t kGrain = 1024;
  const Shape& shape = arguments.inputs[kX].shape;
  const int64_t size = shape.product();
  const int64_t scales = arguments.inputs[kScale].shape.product();
  const int64_t run = scales == 1 ? size : AxisSplit(shape, resolve_axis(axis, shape.size())).inner;
  const bool is_signed = (quantizes ? arguments.outputs[0] : arguments.inputs[kX]).dtype == DType::kInt8;
  return {[=, routines = &kernels::quantize_routines(), has_zero_point = arguments.has(kZeroPoint),
           threads = arguments.threads.for_work(pass_ns(arguments))](const Launch& launch) {
    const void* zero_points = has_zero_point ? launch.inputs[kZeroPoint] : nullptr;
    threads.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int) {
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min(end - begin, run - begin % run);
        const int64_t index = begin / run % scales;
        const kernels::Coding coding{launch.input<float>(kScale)[index],
                                     kernels::code_at(zero_points, index, is_signed), is_signed};
        if (quantizes) {
          routines->quantize(launch.input<float>(kX) + begin, count, coding, launch.output<std::uint8_t>() + begin);
        } else {
          routines->dequantize(launch.input<std::uint8_t>(kX) + begin, count, coding, launch.output<float>() + begin);
        }
      }
    });
  }};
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
  return {[routines = &kernels::quantize_routines(), size = arguments.inputs[kX].shape.product(),
           outputs = arguments.outputs.size(),
           threads = arguments.threads.for_work(2 * pass_ns(arguments))](const Launch& launch) {
    using Op = DynamicQuantizeLinear;
    const kernels::Coding coding =
        quantize_to_fit(*routines, launch.input<float>(kX), size, launch.output<std::uint8_t>(), threads);
    if (outputs > Op::kScale) *launch.output<float>(Op::kScale) = coding.scale;
    if (outputs > Op::kZeroPoint) *launch.output<std::uint8_t>(Op::kZeroPoint) = coding.zero_point;
  }};
}

}  // namespace

void offer_quantize(const Node& node, Offers& offers) {
  if (const auto* op = node.op_if<QuantizeLinear>()) {
    const bool divides_in_float32 = op->precision == DType::kUndefined || op->precision == DType::kFloat32;
    if (divides_in_float32) offer_linear(node, op->granularity, true, offers);
  }
  if (const auto* op = node.op_if<DequantizeLinear>()) offer_linear(node, op->granularity, false, offers);
  if (node.op_if<DynamicQuantizeLinear>() == nullptr) return;
  for (const Layout& layout : layouts_for(node, true)) {
    add_offer(
        offers, node, image_signature(node, "quantize.dynamic", layout),
        [](const BindArguments& arguments) { return 2 * pass_ns(arguments); }, bind_dynamic);
  }
}

}  // namespace fractile::simd
