// The fused primitives of transformers, which MindSpore runs only on an Ascend.
#include <algorithm>

#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

// The two primitives take the same options at different positions.
struct Options {
  Argument mask;  // True hides a key.
  Argument heads;
  Argument scale;
  Argument keys_before;
  Argument keys_after;
  Argument layout;
  Argument sparse_mode;
};

// Which keys a query sees, or null for all. The modes from "top left" on take a mask of a fixed size that only stands
// for their band.
Value* visible_keys(const Call& call, const Options& options, Value* queries, Value* keys) {
  const std::string_view mode = options.sparse_mode.word({"mask in band", "mask", "top left", "bottom right", "band"});
  Value* visible = nullptr;
  if (mode.starts_with("mask")) {
    if (!options.mask) return nullptr;
    visible = call("Not", {options.mask.tensor(DType::kBool)});
    if (visible->rank() == 3) visible = call.unsqueeze(visible, {1});
    if (mode == "mask" || std::min(options.keys_before.integer(), options.keys_after.integer()) >= INT32_MAX)
      return visible;
  }
  Value* own = call.unsqueeze(queries, {1});
  if (mode == "bottom right" || mode == "band")
    own = call("Add", {own, call("Sub", {call.shape(keys), call.shape(queries)})});
  if (!mode.ends_with("band")) return call("LessOrEqual", {keys, own});
  Value* band = call("And", {call("LessOrEqual", {call("Sub", {keys, own}), options.keys_after.vector()}),
                             call("LessOrEqual", {call("Sub", {own, keys}), options.keys_before.vector()})});
  return visible != nullptr ? call("And", {visible, band}) : band;
}

// The inputs after the values and before the options are for biases, ragged batches and quantisation, but for the mask.
Value* attend(const Call& call, const Options& options, size_t mask, size_t first_option) {
  for (size_t input = 3; input < first_option; ++input) {
    if (input != mask && call[input]) throw unsupported("of the optional inputs, only attn_mask is supported");
  }
  const std::string_view layout = options.layout.word({"BSH", "BNSD", "SBH", "BSND"});
  const auto arranged = [&](Value* x) {
    return layout == "SBH" ? call.transpose(x, {1, 0, 2}) : layout == "BSND" ? call.transpose(x, {0, 2, 1, 3}) : x;
  };
  Value* query = arranged(call[0].tensor());
  Value* key = arranged(call[1].tensor());
  if (query->rank() != layout.size() || key->rank() != layout.size())
    throw invalid_model("the query and the key must have the axes {}", layout);
  Attributes attributes{{"scale", options.scale.real()}};
  if (layout.ends_with('H')) {
    const int64_t heads = options.heads.integer();
    const int64_t width = std::max<int64_t>(query->shape()[2].value(), 1);
    attributes.push_back({"q_num_heads", heads});
    attributes.push_back({"kv_num_heads", checked_mul(heads, key->shape()[2].value()) / width});
  }
  const int64_t token_axis = std::ssize(layout) - 2;
  Value* visible = visible_keys(call, options, call.positions(query, token_axis), call.positions(key, token_axis));
  return arranged(call("Attention", {query, key, arranged(call[2].tensor()), visible}, attributes));
}

Operand flash_attention(const Call& call) {
  if (call[11].real(1) != 1) throw training_graph("this FlashAttentionScore drops elements");
  const Options options{call[6], call[10], call[12], call[13], call[14], call[16], call[17]};
  return Operands{for_training(), for_training(), for_training(), attend(call, options, 6, 10)};
}

Operand prompt_attention(const Call& call) {
  return attend(call, {call[3], call[12], call[13], call[14], call[15], call[16], call[18]}, 3, 12);
}

// An element turns with the one that is half of the last axis away, or else with its neighbour.
Operand rotate(const Call& call) {
  Value* x = call[0].tensor();
  const bool by_halves = call[3].word({"halves", "neighbours"}) == "halves";
  const int64_t axis = by_halves ? -2 : -1;
  const int64_t half = x->rank() == 4 ? x->shape()[3].value() / 2 : throw call[0].misfit("of rank 4");
  Value* pairs = call.reshape(x, {0, 0, 0, by_halves ? 2 : half, by_halves ? half : 2});
  Value* turned = call.concat({call("Neg", {call.slice(pairs, axis, 1, 2)}), call.slice(pairs, axis, 0, 1)}, axis);
  return call("Add", {call("Mul", {x, call[1].tensor(x->dtype())}),
                      call("Mul", {call.shaped_as(turned, x), call[2].tensor(x->dtype())})});
}

}  // namespace

Primitives attention_primitives() {
  return {
      {"FlashAttentionScore", {flash_attention}},
      {"PromptFlashAttention", {prompt_attention}},
      {"RotaryPositionEmbedding", {rotate}},
  };
}

}  // namespace fractile::mindir
