#include <algorithm>
#include <numeric>

#include "ops/math/reduce.hpp"
#include "passes/affine.hpp"
#include "passes/edit.hpp"
#include "passes/layer.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

constexpr size_t kMostSteps = 2;  // A scale and a shift.

struct Prologue {
  std::vector<Affine> steps;  // Last first.
  Value* x;
};

// Only after an activation: raw inputs may lie far from zero, and sums would then cancel.
std::optional<Prologue> affine_after_activation(Value* input) {
  Prologue prologue{{}, input};
  while (prologue.steps.size() < kMostSteps && prologue.x->only_reader() != nullptr) {
    const Node* node = producer<Binary>(prologue.x);
    if (node == nullptr) break;
    const size_t operand = node->input(0)->fact.is_constant() ? 1 : 0;
    std::optional<Affine> affine = as_affine(*node, operand, 1);
    if (!affine) break;
    prologue.steps.push_back(*std::move(affine));
    prologue.x = node->input(operand);
  }
  std::optional<Layer> source = prologue.steps.empty() ? std::nullopt : as_layer(prologue.x);
  return source && source->is_activated() ? std::optional(prologue) : std::nullopt;
}

bool is_padded(const Window& window) {
  return window.is_same() || std::any_of(window.pads.begin(), window.pads.end(), [](int64_t pad) { return pad != 0; });
}

// The convolution of an image that holds one value in each channel.
Value* response(Builder& builder, Value* weights, int64_t groups, const std::vector<float>& values) {
  std::vector<int64_t> axes(weights->rank() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  return builder.add(Reduce(kernels::Reduction::kSum, /*keepdims=*/false),
                     {scale_within_groups(builder, weights, groups, values), builder.ints(axes)});
}

void fuse_prologue(Graph& graph, Node& node) {
  // Narrow operands are best left as the model centres and scales them.
  std::optional<Layer> layer = node.precision == Precision::kFloat32 ? as_layer(node.output()) : std::nullopt;
  const auto* fused = layer ? std::get_if<FusedConv>(&layer->op) : nullptr;
  const auto* conv = fused != nullptr ? std::get_if<Conv>(&fused->convolution) : nullptr;
  if (conv == nullptr || !layer->can_change_weights()) return;
  const std::optional<Prologue> prologue = affine_after_activation(layer->x);
  if (!prologue) return;
  const auto shifts = [](const Affine& step) { return !step.shift.empty(); };
  if (is_padded(conv->window) && std::any_of(prologue->steps.begin(), prologue->steps.end(), shifts)) {
    return decline(*layer->x->producer(), "not fused into the next convolution, whose padding must not be shifted");
  }
  Replacement replacement(graph, node);
  for (const Affine& step : prologue->steps) {
    if (!can_scale(layer->weights, step.scale) || !can_scale(layer->weights, step.shift)) {
      return decline(*layer->x->producer(), "not fused into the next convolution, whose weights would go out of range");
    }
    if (shifts(step)) {
      Value* offsets = response(replacement, layer->weights, conv->group, step.shift);
      layer->bias =
          layer->bias != nullptr ? replacement.add(Binary(Binary::Kind::kAdd), {layer->bias, offsets}) : offsets;
    }
    if (!step.scale.empty()) layer->weights = scale_within_groups(replacement, layer->weights, conv->group, step.scale);
  }
  layer->x = prologue->x;
  replacement.commit(layer->add_to(replacement));
}

}  // namespace

void fuse_conv_prologues(Graph& graph) {
  for_each_node(graph, [&](Node& node) { fuse_prologue(graph, node); });
}

}  // namespace fractile
