#include <cmath>

#include "ops/nn/normalization.hpp"
#include "ops/tensor/view.hpp"
#include "passes/affine.hpp"
#include "passes/edit.hpp"
#include "passes/layer.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"
#include "passes/views.hpp"

namespace fractile {
namespace {

// A node's attempt to join the layer that gives one of its inputs, directly or through a Transpose.
class Epilogue {
 public:
  Epilogue(Graph& graph, Node& node, size_t operand, Layer layer, Shape permutation)
      : node_(node),
        operand_(operand),
        layer_(std::move(layer)),
        permutation_(permutation),
        replacement_(graph, node, *layer_.node) {}

  // Gives the reason if it cannot.
  std::optional<std::string_view> fuse() {
    const std::optional<Affine> affine = as_affine(node_, operand_, inverse(permutation_)[layer_.channel_axis()]);
    const std::optional<kernels::Activation> activation = operand_ == 0 ? as_activation(node_) : std::nullopt;
    if (!affine && !activation && !is_binary(node_, Binary::Kind::kAdd)) return kUnrelated;
    if (layer_.node->output()->only_reader() == nullptr) return kHasOtherReader;
    if (layer_.is_activated()) return "it already ends in an activation";
    if (activation) {
      layer_.activation() = *activation;
    } else if (const std::optional<std::string_view> reason = affine ? take_affine(*affine) : take_residual()) {
      return reason;
    }
    replacement_.commit(permuted(replacement_, layer_.add_to(replacement_), permutation_));
    return std::nullopt;
  }

  // For a product's result that reaches the node through `reshape`, which keeps its last axis.
  void fuse_affine_across(const Node& reshape) {
    const std::optional<Affine> affine = as_affine(node_, operand_, reshape.output()->rank() - 1);
    if (!affine || layer_.is_activated() || take_affine(*affine)) return;
    Values inputs = reshape.inputs();
    inputs[0] = layer_.add_to(replacement_);
    replacement_.commit(replacement_.add_multi(reshape.shared_op(), inputs, 1));
  }

  static constexpr std::string_view kUnrelated{};

 private:
  std::optional<std::string_view> take_affine(const Affine& affine) {
    if (!affine.scale.empty()) {
      if (layer_.residual != nullptr) return "the scale would also apply to its residual";
      constexpr std::string_view kOutOfRange = "the scale would take its weights or its bias out of range";
      if (!can_scale(layer_.bias, affine.scale)) return kOutOfRange;
      FusedMatMul* matmul = layer_.matmul();
      if (matmul != nullptr && affine.has_uniform_scale() && std::isnormal(matmul->alpha * affine.scale[0])) {
        matmul->alpha *= affine.scale[0];
      } else if (layer_.can_change_weights()) {
        if (!can_scale(layer_.weights, affine.scale)) return kOutOfRange;
        layer_.scale_output_channels(replacement_, affine.scale);
      } else {
        return layer_.weights->fact.is_constant() ? "its weights are codes" : "its weights are not constant";
      }
    }
    layer_.bias = affine.apply_to(replacement_, layer_.bias);
    return std::nullopt;
  }

  std::optional<std::string_view> take_residual() {
    Value* addend = node_.input(1 - operand_);
    if (layer_.residual != nullptr) return "it already has a residual";
    if (addend->shape() != node_.input(operand_)->shape()) {
      return "the addend is neither a constant for each channel nor known to have the shape of its result";
    }
    const bool is_transposed = node_.input(operand_) != layer_.node->output();
    if (is_transposed && layer_.matmul() == nullptr) return "the addend would have to be transposed";
    layer_.residual = is_transposed ? permuted(replacement_, addend, inverse(permutation_)) : addend;
    return std::nullopt;
  }

  Node& node_;
  size_t operand_;
  Layer layer_;
  Shape permutation_;  // From the layer's result to the node's input.
  Replacement replacement_;
};

// keep_leading_axes() removes such a Reshape only if it can prove extents equal. A weight must not depend on that, or a
// session's general program could not share it.
bool fuse_across_reshape(Graph& graph, Node& node) {
  if (node.op_if<Binary>() == nullptr) return false;
  const size_t operand = node.input(0)->fact.is_constant() ? 1 : 0;
  const Node* reshape = producer<Reshaping>(node.input(operand));
  if (reshape == nullptr || !node.input(1 - operand)->fact.is_constant() || !reshape->output()->only_reader())
    return false;
  const Value* product = reshape->input(0);
  std::optional<Layer> layer = product->only_reader() != nullptr ? as_layer(product) : std::nullopt;
  const Dims& shape = reshape->output()->shape();
  if (!layer || layer->matmul() == nullptr || shape.empty() || shape.back() != product->shape().back()) return false;
  Epilogue(graph, node, operand, *std::move(layer), {}).fuse_affine_across(*reshape);
  return true;
}

void fuse_epilogue(Graph& graph, Node& node) {
  if (fuse_across_reshape(graph, node)) return;
  // The later of two layers takes the sum, while its result is in the cache.
  const bool has_two = node.op_if<Binary>() != nullptr;
  const size_t first = has_two && node.input(1)->id() > node.input(0)->id() ? 1 : 0;
  std::vector<std::pair<Node*, std::string_view>> refusals;
  for (size_t attempt = 0; attempt < (has_two ? 2U : 1U); ++attempt) {
    const size_t operand = first ^ attempt;
    const auto [source, permutation] = as_permuted(node.input(operand));
    std::optional<Layer> layer = as_layer(source);
    if (!layer) continue;
    Node* heavy = layer->node;
    const std::optional<std::string_view> reason =
        Epilogue(graph, node, operand, *std::move(layer), permutation).fuse();
    if (!reason) return;
    if (*reason != Epilogue::kUnrelated) refusals.emplace_back(heavy, *reason);
  }
  for (const auto& [heavy, reason] : refusals) decline(node, text("not fused into {}: {}", describe(*heavy), reason));
}

// The kernel packs either order of a weight, so the transposed copy need never be made.
void read_weights_transposed(Graph& graph, Node& node) {
  const Value* b = node.input(1);
  const Node* transpose = b != nullptr && b->fact.is_deferred ? b->producer_if<Transpose>() : nullptr;
  if (transpose == nullptr || permutation_of(*transpose) != Shape{1, 0}) return;
  std::optional<Layer> layer = as_layer(node.output());
  if (!layer || layer->matmul() == nullptr) return;
  layer->matmul()->transposed_b = !layer->matmul()->transposed_b;
  layer->weights = transpose->input(0);
  Replacement replacement(graph, node);
  replacement.commit(layer->add_to(replacement));
}

// Gemm takes only matrices, so exporters flatten its rows and restore them. Without that, what follows can be fused.
void keep_leading_axes(Graph& graph, Node& reshape) {
  const Value* product = reshape.input(0);
  std::optional<Layer> layer = product->only_reader() != nullptr ? as_layer(product) : std::nullopt;
  if (!layer || layer->matmul() == nullptr || layer->residual != nullptr || layer->weights->rank() != 2) return;
  Dims shape = reshape.output()->shape();
  if (producer<Reshaping>(layer->x) == nullptr || shape.size() < 2 || shape.back() != product->shape().back()) return;
  shape.back() = layer->x->shape().back();
  Replacement replacement(graph, reshape, *layer->node);
  layer->x = reshaped_to(replacement, layer->x, shape);
  if (layer->x != nullptr) replacement.commit(layer->add_to(replacement));
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    if (node.output()->dtype() != DType::kFloat32) return;
    if (node.op_if<Binary>() != nullptr || node.op_if<BatchNormalization>() != nullptr || as_activation(node)) {
      fuse_epilogue(graph, node);
    } else if (node.op_if<Reshaping>() != nullptr) {
      keep_leading_axes(graph, node);
    } else {
      read_weights_transposed(graph, node);
    }
  });
}

}  // namespace fractile
