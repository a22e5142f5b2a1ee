#include "frontends/onnx/nchwc/blocked_channels.hpp"

#include <algorithm>
#include <array>

#include "frontends/onnx/import.hpp"
#include "ops/composer.hpp"
#include "ops/registry.hpp"

namespace fractile::onnx {
namespace {

constexpr std::array<std::string_view, 8> kOperators = {"AveragePool",   "Conv",    "GlobalAveragePool",
                                                        "GlobalMaxPool", "MaxPool", "ReorderInput",
                                                        "ReorderOutput", "Upsample"};

// Empty for an operator of another domain.
std::string_view name_in_domain(std::string_view op) {
  const size_t dot = op.rfind('.');
  return dot != std::string_view::npos && op.substr(0, dot) == kBlockedDomain ? op.substr(dot + 1) : "";
}

bool ignores_order(const NodeProto& node) {
  if (node.domain == "com.microsoft") return node.op_type.ends_with("Gelu");
  if (!node.domain.empty()) return false;
  if (node.op_type == "Concat") {
    return std::ranges::any_of(node.attributes, [](const AttributeProto& attribute) {
      return attribute.name == "axis" && attribute.ints == std::vector<int64_t>{1};
    });
  }
  return node.op_type == "Sum" || builtin_ops().traits(node.op_type).form == Traits::Form::kElementwise;
}

bool is_single(const Value* x) { return x == nullptr || (x->fact.shape && product(x->shape()) == 1); }

void require_fit(bool fits, const ChannelBlock& block, std::string_view what) {
  if (fits) return;
  if (!block.is_last_try) throw ChannelBlock::Misfit();
  throw invalid_model("{}, and the model fits neither blocks of 8 channels nor blocks of 16", what);
}

// Even a Transpose that moves nothing gives an operand of open rank its four axes.
Value* permuted_image(const SourceNode& node, Value* x, std::vector<int64_t> order) {
  if (x->fact.shape && x->rank() != 4) throw invalid_model("input 0 must have 4 axes, but is {}", x->fact);
  if (x->fact.shape && std::ranges::is_sorted(order)) return x;
  return node.builder.add("Transpose", {x}, {{"perm", std::move(order)}});
}

Value* reorder_input(SourceNode& node, const ChannelBlock& block) {
  const Composer make(node.builder, node.inputs);
  using Order = std::vector<int64_t>;
  Value* x =
      permuted_image(node, node.input(0), node.take("channels_last", false) ? Order{0, 3, 1, 2} : Order{0, 1, 2, 3});
  const Dim& channels = x->shape()[1];
  if (channels.is_constant() && channels.value() % block.size == 0) return x;
  Value* missing = make("Mod", {make("Neg", {make.extent(x, 1)}), make.integer(block.size)});
  return make("Pad", {x, make.concat({make.ints({0, 0, 0, 0, 0}), missing, make.ints({0, 0})}, 0)});
}

Value* reorder_output(SourceNode& node, const ChannelBlock& block) {
  const Composer make(node.builder, node.inputs);
  Value* x = permuted_image(node, node.input(0), {0, 1, 2, 3});
  const auto channels = node.take<int64_t>("channels", 0);
  if (channels < 1 || channels > limits::kTensorBytes) throw invalid_model("attribute \"channels\" is {}", channels);
  const Dim& held = x->shape()[1];
  require_fit(!differ(held, round_up(channels, block.size)), block, text("it takes {} channels of {}", channels, held));
  if (held != channels) x = make.slice(x, 1, 0, channels);
  return node.take("channels_last", false) ? make.transpose(x, {0, 2, 3, 1}) : x;
}

// The innermost axis of a stored filter is a block of its outputs. A block of its inputs is next, if it has as many.
Value* plain_filter(const Composer& make, Value* filter, const Shape& w, int64_t block) {
  const int64_t inputs = w[1] < block ? 1 : block;
  Value* blocks = make.reshape(filter, {w[0] / block, w[1] / inputs, w.product(2), inputs, block});
  return make.reshape(make.transpose(blocks, {0, 4, 1, 3, 2}), {w.begin(), w.end()});
}

void unblock_conv(SourceNode& node, bool reads_blocks, const ChannelBlock& block) {
  const Composer make(node.builder, node.inputs);
  const Value* x = node.input(0);
  node.input(1);
  const Shape w = concrete(make.input(1, 4)->shape());
  const auto group = node.take<int64_t>("group", 1);
  if (group < 1 || w.product() == 0 || w[0] % group != 0)
    throw invalid_model("a filter of {} does not make {} groups", w, group);
  const bool is_depthwise = w[1] == 1 && w[0] == group;
  const bool fits_inputs = reads_blocks ? is_depthwise || w[1] % block.size == 0 : group == 1 && w[1] < block.size;
  const bool fits_x = !x->fact.shape || x->rank() != 4 || !differ(x->shape()[1], Dim(w[1]) * group);
  require_fit(fits_inputs && fits_x && (is_depthwise ? w[0] : w[0] / group) % block.size == 0, block,
              text("it convolves {} with a filter of {}", x->fact, w));
  node.op = "com.microsoft.FusedConv";
  node.attributes.emplace_back("group", group);
  node.inputs[1] = plain_filter(make, node.inputs[1], w, block.size);
}

void unblock_upsample(SourceNode& node) {
  const auto scales = node.take("scales", std::vector<int64_t>());
  if (scales.size() != 4 || scales[0] != 1 || scales[1] != 1 || scales[2] < 1 || scales[3] < 1)
    throw invalid_model("attribute \"scales\" must be two ones and two positive integers, but is [{}]", join(scales));
  const std::string coordinates = "coordinate_transformation_mode";
  node.attributes.emplace_back(coordinates, node.take<std::string>(coordinates, "asymmetric"));
  node.attributes.emplace_back("nearest_mode", "floor");
  node.op = "Resize";
  node.opset = kNewestOpset;
  node.inputs = {node.input(0), nullptr, node.builder.constant(make_tensor({4}, scales, DType::kFloat32))};
}

// To broadcast along H and W, ONNX Runtime shows the blocks as a fifth axis, and afterwards hides them again. Plain
// tensors broadcast as they are.
Value* skip_reshape(const SourceNode& node, const ChannelBlock& block) {
  const Tensor& target = node.input(1)->fact.constant;
  std::vector<int64_t> shape = target ? to_vector<int64_t>(target) : std::vector<int64_t>();
  if (shape.size() == 4) shape.push_back(1);
  if (shape.size() != 5 || shape[0] != 0 || shape[2] != 0 || shape[3] != 0)
    throw unsupported("this Reshape of a tensor in blocks of channels is not supported");
  Value* x = permuted_image(node, node.input(0), {0, 1, 2, 3});
  require_fit((target.size() == 4 || shape[4] == block.size) && !differ(x->shape()[1], Dim(shape[1]) * shape[4]), block,
              text("it reshapes {} to [{}]", x->fact, join(to_vector<int64_t>(target))));
  return x;
}

}  // namespace

bool is_blocked_operator(std::string_view op) { return std::ranges::count(kOperators, name_in_domain(op)) > 0; }

void BlockedTensors::require_plain(std::string_view name) const {
  if (contains(name)) throw unsupported("tensor \"{}\" is in blocks of channels, and needs a ReorderOutput", name);
}

bool BlockedTensors::follow(const NodeProto& node, const Values& inputs) {
  const bool is_own = node.domain == kBlockedDomain;
  if (!is_own && names_.empty()) return false;
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    for (std::string_view name : attribute.graph->captures) require_plain(name);
  }
  const auto is_blocked = [&](std::string_view name) { return contains(name); };
  if (!is_own && std::ranges::none_of(node.inputs, is_blocked)) return false;

  const bool is_reshape = node.domain.empty() && node.op_type == "Reshape";
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_conv = is_own && node.op_type == "Conv";
    // A convolution of few channels reads a plain image, and its fourth input is added to its result.
    if (is_conv && i == 0) continue;
    const bool needs_blocks = is_conv                ? i == 3
                              : is_own || is_reshape ? i == 0 && node.op_type != "ReorderInput"
                                                     : ignores_order(node);
    if (!needs_blocks) require_plain(node.inputs[i]);
    if (needs_blocks && !contains(node.inputs[i]) && !is_single(inputs[i]))
      throw unsupported("tensor \"{}\" is not in blocks of channels, and needs a ReorderInput", node.inputs[i]);
  }
  for (std::string_view name : node.outputs) {
    if (!name.empty() && node.op_type != "ReorderOutput") names_.insert(name);
  }
  return true;
}

void unblock(SourceNode& node, bool reads_blocks, const ChannelBlock& block) {
  const std::string name(name_in_domain(node.op));
  if (node.op == "Reshape") {
    node.outputs = {skip_reshape(node, block)};
  } else if (name.starts_with("Reorder")) {
    node.outputs = {name == "ReorderInput" ? reorder_input(node, block) : reorder_output(node, block)};
    if (!node.attributes.empty()) throw unsupported("attribute \"{}\" is not supported", node.attributes[0].name);
  } else if (name == "Conv") {
    unblock_conv(node, reads_blocks, block);
  } else if (name == "Upsample") {
    unblock_upsample(node);
  } else if (!name.empty()) {
    if (node.output_count > 1) throw invalid_model("it has {} outputs, but gives at most 1", node.output_count);
    node.op = name;
  }
}

}  // namespace fractile::onnx
