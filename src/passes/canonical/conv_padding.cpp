#include <algorithm>

#include "ops/nn/conv.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/pad.hpp"
#include "passes/edit.hpp"
#include "passes/layer.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

// The amounts for every axis, leading then trailing, of a Pad that only adds zeros.
std::optional<std::vector<int64_t>> added_zeros(const Node& pad) {
  const Value* amounts = pad.input(1);
  const Value* fill = pad.input(2);
  const Value* axes = pad.input(3);
  if (pad.op_if<Pad>()->mode != Pad::Mode::kConstant || !amounts->fact.constant ||
      (fill != nullptr && scalar_of(fill) != 0) || (axes != nullptr && !axes->fact.constant)) {
    return std::nullopt;
  }
  const std::vector<int64_t> listed = to_vector<int64_t>(amounts->fact.constant);
  if (std::any_of(listed.begin(), listed.end(), [](int64_t amount) { return amount < 0; })) return std::nullopt;
  if (axes == nullptr) return listed;
  const size_t rank = pad.output()->rank();
  const std::vector<int64_t> listed_axes = to_vector<int64_t>(axes->fact.constant);
  std::vector<int64_t> all(2 * rank);
  for (size_t i = 0; i < listed_axes.size(); ++i) {
    const size_t axis = resolve_axis(listed_axes[i], rank);
    all[axis] = listed[i];
    all[rank + axis] = listed[listed_axes.size() + i];
  }
  return all;
}

void absorb_padding(Graph& graph, Node& node) {
  const auto* conv = node.op_if<Conv>();
  Node* pad = conv != nullptr ? producer<Pad>(node.input(0)) : nullptr;
  if (pad == nullptr || !has_checked_shapes(node)) return;
  const size_t rank = pad->output()->rank();
  const std::optional<std::vector<int64_t>> zeros = added_zeros(*pad);
  if (!zeros || (*zeros)[0] != 0 || (*zeros)[1] != 0 || (*zeros)[rank] != 0 || (*zeros)[rank + 1] != 0) {
    return decline(*pad, "not fused into the convolution: it does more than add zeros around the image");
  }
  if (conv->window.is_same()) return decline(*pad, "not fused into the convolution, which pads automatically");
  const size_t spatial = rank - 2;
  Conv padded = *conv;
  padded.window.auto_pad = Window::AutoPad::kNotSet;
  padded.window.pads.resize(2 * spatial);
  for (size_t axis = 0; axis < spatial; ++axis) {
    padded.window.pads[axis] = conv->window.pad_begin(axis) + (*zeros)[2 + axis];
    padded.window.pads[spatial + axis] = conv->window.pad_end(axis) + (*zeros)[rank + 2 + axis];
  }
  Replacement replacement(graph, node);
  replacement.commit(replacement.add(std::move(padded), {pad->input(0), node.input(1), node.input(2)}));
}

}  // namespace

void fuse_conv_padding(Graph& graph) {
  for_each_node(graph, [&](Node& node) { absorb_padding(graph, node); });
}

}  // namespace fractile
