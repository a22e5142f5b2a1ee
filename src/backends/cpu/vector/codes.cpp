// Tables, arithmetic and means on 8-bit codes.
#include "ops/quant/codes.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/wiring.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/integer/average.hpp"
#include "kernels/integer/elementwise.hpp"
#include "ops/nn/pool.hpp"

namespace fractile::cpu {
namespace {

using kernels::BroadcastArithmetic;
using std::uint8_t;

// The padding of a blocked layout would have to hold the code of zero.
std::vector<Layout> code_layouts(const Fact& fact) {
  if (image_layouts(fact).size() == 1) return {Layout()};
  return {Layout(), Layout::channels_last()};
}

double elements_of(const BindArguments& arguments) { return static_cast<double>(arguments.outputs[0].shape.product()); }

void offer_lookup(const Node& node, const Lookup& op, Offers& offers) {
  std::array<uint8_t, 256> results{};
  std::memcpy(results.data(), op.table.data(), results.size());
  const kernels::CodeTable table(results);
  const auto estimate_ns = [is_clamp = table.is_clamp](const BindArguments& arguments) {
    const double operations = is_clamp ? 0.5 : 5.5;  // For as many bytes as a vector has floats.
    return elements_of(arguments) / kernels::float_lanes() * operations * kernels::operation_ns();
  };
  const auto bind = [=](const BindArguments& arguments) -> Task {
    return {[table, look_up = kernels::code_routines().look_up, size = arguments.outputs[0].shape.product(),
             threads = arguments.threads.for_work(estimate_ns(arguments))](const Launch& launch) {
              constexpr int64_t kGrain = 1024;
              threads.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int) {
                look_up(table, launch.input<uint8_t>(0) + begin, end - begin, launch.output<uint8_t>() + begin);
              });
            },
            0, overwriting(arguments, {0})};
  };
  for (const Layout& layout : code_layouts(node.output()->fact))
    add_offer(offers, node, image_signature(node, "codes.lookup", layout), estimate_ns, bind);
}

// The axes of B, in the order of storage, that it shares with A: perhaps the first, and then the last `inner`.
struct Broadcast {
  bool has_first = false;
  size_t inner = 0;
};

template <class Extents>
Extents in_storage_order(Extents extents, const Layout& layout) {
  if (!layout.is_plain()) std::rotate(extents.begin() + 1, extents.begin() + 2, extents.end());
  return extents;
}

std::optional<Broadcast> broadcast_of(const Dims& logical_a, Dims logical_b, const Layout& layout) {
  if (logical_b.size() > logical_a.size()) return std::nullopt;
  const auto is_long = [](const Dim& extent) { return extent != 1; };
  // A B of lower rank stays plain, which makes no difference to a vector.
  if (!layout.is_plain() && logical_b.size() < logical_a.size() && std::ranges::count_if(logical_b, is_long) > 1)
    return std::nullopt;
  logical_b.insert(logical_b.begin(), logical_a.size() - logical_b.size(), 1);
  const Dims a = in_storage_order(logical_a, layout);
  const Dims b = in_storage_order(logical_b, layout);
  size_t axis = a.size();
  while (axis > 0 && b[axis - 1] == a[axis - 1]) --axis;
  const Broadcast broadcast{axis > 0 && b[0] == a[0], a.size() - axis};
  for (size_t i = broadcast.has_first ? 1 : 0; i < axis; ++i) {
    if (is_long(b[i])) return std::nullopt;
  }
  return broadcast;
}

Task bind_binary(const kernels::CodeCombination& combination, Broadcast broadcast, const BindArguments& arguments) {
  const Shape a = in_storage_order(arguments.inputs[0].shape, arguments.inputs[0].layout);
  const size_t inner = a.size() - broadcast.inner;
  const size_t outer = broadcast.has_first ? 1 : 0;
  const BroadcastArithmetic kernel({combination, a.product(0, outer), a.product(outer, inner), a.product(inner),
                                    is_float(arguments.inputs[1].dtype)},
                                   arguments.threads);
  return {[kernel](const Launch& launch) {
            kernel.run(launch.input<uint8_t>(0), launch.inputs[1], launch.output<uint8_t>());
          },
          0, overwriting(arguments, {0})};
}

void offer_binary(const Node& node, const CodeBinary& op, Offers& offers) {
  const Fact& a = node.input(0)->fact;
  const Fact& b = node.input(1)->fact;
  const kernels::CodeCombination combination(op.arithmetic);
  for (const Layout& layout : code_layouts(a)) {
    const std::optional<Broadcast> broadcast =
        a.shape && b.shape ? broadcast_of(*a.shape, *b.shape, layout) : std::nullopt;
    if (!broadcast) continue;
    Signature signature = image_signature(node, "codes.arithmetic", layout);
    if (b.shape->size() == a.shape->size()) signature.inputs[1].layout = layout;
    add_offer(
        offers, node, std::move(signature),
        [](const BindArguments& typical) { return BroadcastArithmetic::estimate_ns(elements_of(typical)); },
        std::bind_front(bind_binary, combination, *broadcast));
  }
}

// Without an operator, the window is the whole image.
kernels::PoolProblem average_problem(const std::optional<Pool>& op, const BindArguments& arguments) {
  using enum kernels::PoolProblem::Kind;
  kernels::Image input = image_of(arguments.inputs[0]);
  const kernels::Image output = image_of(arguments.outputs[0]);
  if (!op) {
    input = kernels::Image::dense(input.batch, input.channels, 1, input.pixels(), input.channels);
    return {kAverage, input, output, {}, {input.width}};
  }
  const WindowGeometry window = op->geometry(arguments.inputs[0].shape);
  const auto along = [&](size_t axis) {
    return kernels::PoolAxis{window.kernel[axis], window.strides[axis], window.dilations[axis], window.pads_begin[axis],
                             window.pads_end[axis]};
  };
  return {op->count_include_pad ? kAverageWithPadding : kAverage, input, output,
          window.rank() == 2 ? along(0) : kernels::PoolAxis(), along(window.rank() - 1)};
}

void offer_average(const Node& node, const std::optional<Pool>& op, Offers& offers) {
  const Value& x = *node.input(0);
  const std::optional<Coding> input = fixed_coding(encoding_of(x));
  if (!input || x.fact.is_constant() || code_layouts(x.fact).size() == 1) return;
  if (op && (x.rank() > 4 || op->window.kernel_shape[0] >= kernels::CodeAverage::kMostSummed)) return;
  const Layout layout = Layout::channels_last();
  for (const Encoding& rounding : {Encoding(), node.output()->rounding}) {
    Signature signature = image_signature(node, "codes.average", layout);
    static_cast<Storage&>(signature.inputs[0]) = encoded_storage(encoding_of(x), layout);
    if (rounding) static_cast<Storage&>(signature.outputs[0]) = encoded_storage(rounding, layout);
    add_offer(
        offers, node, std::move(signature),
        [&](const BindArguments& typical) { return kernels::CodeAverage::estimate_ns(average_problem(op, typical)); },
        [=](const BindArguments& arguments) -> Task {
          const kernels::CodeAverage kernel(average_problem(op, arguments), *input, fixed_coding(rounding),
                                            arguments.threads);
          return {[kernel](const Launch& launch) { kernel.run(launch.input<uint8_t>(0), launch.outputs[0]); }};
        });
    if (!node.output()->rounding) break;
  }
}

}  // namespace

void offer_codes(const Node& node, Offers& offers) {
  if (const auto* op = node.op_if<Lookup>()) offer_lookup(node, *op, offers);
  if (const auto* op = node.op_if<CodeBinary>()) offer_binary(node, *op, offers);
  if (const auto* op = node.op_if<Pool>(); op != nullptr && op->kind == PoolKind::kAverage)
    offer_average(node, *op, offers);
  if (const auto* op = node.op_if<GlobalPool>(); op != nullptr && op->kind == PoolKind::kAverage)
    offer_average(node, std::nullopt, offers);
}

}  // namespace fractile::cpu
