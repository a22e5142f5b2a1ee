// The view operators outside the plain layout, where strides cannot express them.
#include <algorithm>
#include <numeric>

#include "backends/cpu/movement/box_copies.hpp"
#include "backends/cpu/wiring.hpp"
#include "ops/tensor/view.hpp"

namespace fractile::cpu {
namespace {

void add_alias(Offers& offers, const Node& node, const Layout& from, const Layout& to) {
  Signature signature = plain_signature(node, "relabel");
  signature.kind = Signature::Kind::kAlias;
  signature.inputs[0].layout = from;
  signature.outputs[0].layout = to;
  signature.cost_ns = cost::kTieBreakNs;
  offers.add(std::move(signature));
}

// Every image layout keeps the spatial axes together, so they may be regrouped.
void offer_reshaping(const Node& node, Offers& offers) {
  const std::vector<Layout> layouts = image_layouts(node.input(0)->fact);
  if (layouts.size() == 1 || layouts != image_layouts(node.output()->fact)) return;
  const Dims& from = node.input(0)->shape();
  const Dims& to = node.output()->shape();
  if (from[0] != to[0] || from[1] != to[1]) return;
  for (const Layout& layout : std::span(layouts).subspan(1)) add_alias(offers, node, layout, layout);
}

// The names of a tensor's axes from the slowest in memory to the fastest, but for those of extent 1.
Shape stored_order(Shape names, const Dims& named_extents, const Layout& layout) {
  if (layout == Layout::channels_last()) std::rotate(names.begin() + 1, names.begin() + 2, names.end());
  Shape order;
  for (int64_t name : names) {
    if (named_extents[name] != 1) order.push_back(name);
  }
  return order;
}

void offer_transpose(const Node& node, const Transpose& transpose, Offers& offers) {
  if (!node.input(0)->fact.shape) return;
  const Dims& extents = node.input(0)->shape();
  const Shape permutation = transpose.permutation(extents.size());
  Shape identity = permutation;
  std::iota(identity.begin(), identity.end(), 0);
  for (const Layout& from : image_layouts(node.input(0)->fact)) {
    for (const Layout& to : image_layouts(node.output()->fact)) {
      const bool keeps_blocks = from.c0() == to.c0() && (to.c0() == 1 || permutation.slice(0, 2) == Shape{0, 1});
      if (keeps_blocks && !(from.is_plain() && to.is_plain()) &&
          stored_order(identity, extents, from) == stored_order(permutation, extents, to)) {
        add_alias(offers, node, from, to);
      }
    }
  }
}

// Slice and Split keep their axes, so the view of a dense tensor shows where each output starts and how it steps.
Task bind_parts(const Op& op, const BindArguments& arguments) {
  std::vector<TensorView> inputs = views_of(arguments.inputs);
  std::vector<TensorView> outputs = views_of(arguments.outputs);
  const Shape& whole = inputs[0].shape;
  const Shape strides = dense_strides(whole);
  BoxCopies copies(arguments);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].size() == 0) continue;
    const Strided view = op.view(strides, Evaluation(inputs, outputs), i).value();
    BoxCopies::Source source{BoxCopies::Source::Kind::kInput, 0};
    for (size_t axis = 0; axis < whole.size(); ++axis) {
      source.origin.push_back(view.offset / strides[axis] % whole[axis]);
      source.steps.push_back(view.strides[axis] / strides[axis]);
    }
    copies.copy(source, i, Shape::filled(whole.size(), 0), outputs[i].shape);
  }
  return std::move(copies).task();
}

double estimate_parts_ns(const BindArguments& arguments) {
  double total = 0;
  for (const Operand& part : arguments.outputs) {
    const bool cuts_blocks = part.shape[1] != arguments.inputs[0].shape[1] && part.shape[1] % part.layout.c0() != 0;
    total += copy_ns(stored_bytes(part)) * (cuts_blocks ? cost::kCutBlockPasses : 1);
  }
  return total;
}

void offer_parts(const Node& node, Offers& offers) {
  const std::vector<Layout> layouts = image_layouts(node.input(0)->fact);
  const auto is_alike = [&](const Value* output) { return image_layouts(output->fact) == layouts; };
  if (!std::ranges::all_of(node.outputs(), is_alike)) return;
  for (const Layout& layout : std::span(layouts).subspan(1)) {
    Signature signature = image_signature(node, "slice", layout);
    for (Port& port : signature.outputs) port.layout = layout;
    add_offer(offers, node, std::move(signature), &estimate_parts_ns,
              [op = node.shared_op()](const BindArguments& arguments) { return bind_parts(*op, arguments); });
  }
}

}  // namespace

void offer_views(const Node& node, Offers& offers) {
  if (node.op_if<Reshaping>() != nullptr) offer_reshaping(node, offers);
  if (const auto* transpose = node.op_if<Transpose>()) offer_transpose(node, *transpose, offers);
  if (node.op_if<Slice>() != nullptr || node.op_if<Split>() != nullptr) offer_parts(node, offers);
}

}  // namespace fractile::cpu
