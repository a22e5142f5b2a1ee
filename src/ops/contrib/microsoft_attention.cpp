// The attention operators of the com.microsoft domain, as ONNX Runtime computes them on a CPU.
#include <algorithm>
#include <cstring>

#include "ops/llm/attention.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// Accepts an attribute only at the value that switches its feature off.
template <class T>
void only(AttributeVisitor& visit, std::string_view name, T off) {
  T value = off;
  visit(name, value);
  if (value != off) throw unsupported("attribute \"{}\" is {}, and only {} is supported", name, value, off);
}

// In this domain a scale of 0 stands for the default.
DotProductAttention with_scale(float scale) { return {.scale = scale != 0 ? std::optional(scale) : std::nullopt}; }

// Q, K and V from consecutive parts of the last axis.
Values split_last_axis(const Composer& make, Value* x, Value* widths) {
  return make.builder().add_multi("Split", {x, widths}, {{"axis", -1}}, 3);
}

// What Attention and MultiHeadAttention share.
struct MultiHead {
  int64_t num_heads = 0;
  bool unidirectional = false;
  float scale = 0;
  float mask_filter_value = -10000;

  void attributes(AttributeVisitor& visit) {
    visit.required("num_heads", num_heads);
    visit("unidirectional", unidirectional);
    visit("scale", scale);
    visit("mask_filter_value", mask_filter_value);
  }

  Value* split(const Composer& make, Value* x) const { return swap_heads(make, unpack_heads(make, x, num_heads)); }

  // A mask is [batch, keys] or [batch, queries, keys], or holds each sample's end and then perhaps each one's start.
  static Value* unpadded_keys(const Composer& make, Value* mask, Value* key) {
    if (mask->rank() == 2 || mask->rank() == 3) {
      Value* visible = make("Greater", {mask, make.like(mask, 0)});
      return mask->rank() == 2 ? make.unsqueeze(visible, {1, 2}) : make.unsqueeze(visible, {1});
    }
    const Dim& batch = key->shape()[0];
    if (mask->rank() != 1 || (differ(mask->shape()[0], batch) && differ(mask->shape()[0], batch * 2))) {
      throw unsupported("a mask of shape {} is not supported", mask->shape());
    }
    if (mask->shape()[0] == batch) return leading_keys(make, key, mask);
    Value* samples = make.extent(key, 0);
    Value* bounds = make.reshape_to(pad_last_axis(make, mask, make.times(samples, 2), 0), {make.ints({2}), samples});
    const auto before = [&](int64_t row) {
      return leading_keys(make, key, make("Gather", {bounds, make.integer(row)}));
    };
    return make("And", {before(0), make("Not", {before(1)})});
  }

  // Padding adds mask_filter_value to a score. Where that leaves a key no weight, the key is hidden outright.
  void add_padding(const Composer& make, DotProductAttention& core, Value* query, Value* unpadded) const {
    constexpr float kSilencingFilter = -10000;
    if (mask_filter_value == -HUGE_VALF) return core.add_mask(make, unpadded);
    const auto constant = [&](double value) {
      return make.builder().scalar(value, DotProductAttention::working_dtype(query));
    };
    core.add_bias(make, query, make("Where", {unpadded, constant(0), constant(mask_filter_value)}));
    if (!(mask_filter_value <= kSilencingFilter)) return;
    // A query that sees only padding keeps it all.
    Value* seen = core.visible != nullptr ? make("And", {core.visible, unpadded}) : unpadded;
    Value* count = make("ReduceSum", {make("Where", {seen, constant(1), constant(0)}), make.ints({-1})});
    core.add_mask(make, make("Or", {unpadded, make("Equal", {count, constant(0)})}));
  }

  Value* attend(const Composer& make, Value* query, Value* key, Value* value, Value* mask, Value* bias) const {
    DotProductAttention core = with_scale(scale);
    if (unidirectional) {
      Value* offset = make("Sub", {make.extent(key, 2), make.extent(query, 2)});
      core.add_mask(make, visible_keys(make, query, key, offset, -1, 0));
    }
    if (mask != nullptr) add_padding(make, core, query, unpadded_keys(make, mask, key));
    core.add_bias(make, query, bias);
    return pack_heads(make, core.build(make, query, key, value));
  }
};

// Self-attention with its input projection.
struct Attention : Composite<"com.microsoft.Attention", 2, 7, 2> {
  enum Input : size_t { kX, kWeights, kBias, kMask, kPast, kAttentionBias, kPastLength };
  MultiHead heads;
  std::vector<int64_t> qkv_hidden_sizes;

  void attributes(AttributeVisitor& visit) override {
    heads.attributes(visit);
    visit("qkv_hidden_sizes", qkv_hidden_sizes);
    only<int64_t>(visit, "do_rotary", 0);
    only<int64_t>(visit, "past_present_share_buffer", 0);
    visit.ignore("rotary_embedding_dim");
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    make.refuse(kPastLength, "past_sequence_length");
    Value* weights = make.input(kWeights, 2);
    std::vector<int64_t> widths = qkv_hidden_sizes;
    if (widths.empty()) widths.assign(3, weights->shape()[1].value() / 3);
    if (widths.size() != 3) throw invalid_model("attribute \"qkv_hidden_sizes\" must have 3 values");
    Value* projected = make.plus(make("MatMul", {make.input(kX, 3), weights}), make.input(kBias, 1));
    Values qkv = split_last_axis(make, projected, make.ints(widths));
    for (Value*& part : qkv) part = heads.split(make, part);
    if (Value* past = make.input(kPast, 5)) {
      for (int64_t i : {1, 2}) qkv[i] = make.concat({make("Gather", {past, make.integer(i - 1)}), qkv[i]}, 2);
    }
    Value* y = heads.attend(make, qkv[0], qkv[1], qkv[2], make.input(kMask), make.input(kAttentionBias, 4));
    if (output_count == 1) return {y};
    return {y, make.concat({make.unsqueeze(qkv[1], {0}), make.unsqueeze(qkv[2], {0})}, 0)};
  }
};

// Attention whose input and weights are 8-bit codes.
struct QAttention : Composite<"com.microsoft.QAttention", 5, 9, 2> {
  enum Input : size_t { kX, kWeights, kBias, kXScale, kWeightScale, kMask, kXZeroPoint, kWeightZeroPoint, kPast };
  Attention attention;

  void attributes(AttributeVisitor& visit) override { attention.attributes(visit); }
  void infer(Inference& facts) const override {
    for (size_t output : {0, 1}) facts.set_dtype(output, facts.dtype(kXScale));
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    Value* x = make("DequantizeLinear", {inputs[kX], inputs[kXScale], make.input(kXZeroPoint)});
    Value* weights = make("DequantizeLinear", {inputs[kWeights], inputs[kWeightScale], make.input(kWeightZeroPoint)});
    return attention.decompose(builder, {x, weights, inputs[kBias], make.input(kMask), make.input(kPast)},
                               output_count);
  }
};

struct MultiHeadAttention : Composite<"com.microsoft.MultiHeadAttention", 1, 10, 4> {
  enum Input : size_t { kQuery, kKey, kValue, kBias, kMask, kAttentionBias, kPastKey, kPastValue, kPastLength, kBeams };
  MultiHead heads;

  void attributes(AttributeVisitor& visit) override { heads.attributes(visit); }

  // A key or a value that is heads already has had its bias.
  Values project(const Composer& make) const {
    Values qkv = {make.input(kQuery, 3), make.input(kKey), make.input(kValue)};
    Values biases(3, nullptr);
    if (Value* bias = make.input(kBias, 1)) {
      Value* width = make.extent(qkv[0], 2);
      Value* rest = make("Sub", {make.extent(bias, 0), make.times(width, 2)});
      biases = split_last_axis(make, bias, make.concat({width, width, rest}, 0));
    }
    for (size_t i = 0; i < qkv.size(); ++i) {
      if (qkv[i]->rank() != 4) qkv[i] = heads.split(make, make.plus(qkv[i], biases[i]));
    }
    return qkv;
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    make.refuse(kPastLength, "past_sequence_length");
    make.refuse(kBeams, "cache_indirection");
    if (output_count > 3) throw unsupported("the output qk is not supported");
    if (make.input(kKey) == nullptr || make.input(kValue) == nullptr) {
      throw unsupported("a packed query, key and value are not supported");
    }
    const Values qkv = project(make);
    if (heads.unidirectional && differ(qkv[0]->shape()[2], qkv[1]->shape()[2]) && qkv[0]->shape()[2] != 1) {
      throw unsupported("unidirectional attention to another sequence is not supported");
    }
    Value* key = make.concat({make.input(kPastKey, 4), qkv[1]}, 2);
    Value* value = make.concat({make.input(kPastValue, 4), qkv[2]}, 2);
    return {heads.attend(make, qkv[0], key, value, make.input(kMask), make.input(kAttentionBias, 4)), key, value};
  }
};

// For each sample, the first Starts[b] rows of Past, then New, then zeros: in all Length rows, or as many as Past has.
struct AppendToCache : Named<"fractile.AppendToCache"> {
  enum Input : size_t { kNew, kStarts, kLength, kPast };

  Traits traits() const override { return {.min_inputs = 3, .max_inputs = 4, .shape_inputs = 1U << kLength}; }

  void infer(Inference& facts) const override {
    require_dtype(facts, kPast, facts.dtype(kNew));
    require_element_count(facts, kLength, 1);
    Dims cache = facts.shape_of_rank(kNew, 4);
    require_shape(facts, kStarts, {cache[0]});
    cache[2] = facts.has(kPast) ? facts.shape_of_rank(kPast, 4)[2] : 0;
    require_shape(facts, kPast, cache);
    cache[2] = max(cache[2], facts.dims(kLength)[0]);
    facts.set(0, facts.dtype(kNew), cache);
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& cache = tensors.output(0);
    const auto starts = tensors.read<int64_t>(kStarts);
    const int64_t added = tensors.input(kNew).shape[2];
    const int64_t held = tensors.has(kPast) ? tensors.input(kPast).shape[2] : 0;
    const size_t row_bytes = cache.shape[3] * size_of(cache.dtype);
    for (int64_t head = 0; row_bytes > 0 && head < cache.shape.product(0, 2); ++head) {
      const int64_t start = starts[head / cache.shape[1]];
      if (start < 0 || start > held || start + added > cache.shape[2]) {
        throw invalid_argument("{} tokens cannot follow token {} in a cache that goes from {} to {} tokens", added,
                               start, held, cache.shape[2]);
      }
      std::byte* rows = cache.bytes() + head * cache.shape[2] * row_bytes;
      if (start > 0) std::memcpy(rows, tensors.input(kPast).bytes() + head * held * row_bytes, start * row_bytes);
      rows = std::copy_n(tensors.input(kNew).bytes() + head * added * row_bytes, added * row_bytes,
                         rows + start * row_bytes);
      std::fill_n(rows, (cache.shape[2] - start - added) * row_bytes, std::byte{0});
    }
  }
};

// Causal attention over a cache in which each sample has a length of its own.
struct GroupQueryAttention : Composite<"com.microsoft.GroupQueryAttention", 1, 17, 4> {
  enum Input : size_t { kQuery, kKey, kValue, kPastKey, kPastValue, kLastKeys, kLength, kCos, kSin, kPositions, kBias };
  int64_t num_heads = 0;
  int64_t kv_num_heads = 0;
  int64_t local_window_size = -1;  // The query's own key counts.
  bool do_rotary = false;
  bool rotary_interleaved = false;
  float scale = 0;
  float softcap = 0;

  void attributes(AttributeVisitor& visit) override {
    visit.required("num_heads", num_heads);
    visit.required("kv_num_heads", kv_num_heads);
    visit("local_window_size", local_window_size);
    visit("do_rotary", do_rotary);
    visit("rotary_interleaved", rotary_interleaved);
    visit("scale", scale);
    visit("softcap", softcap);
    int64_t smooth_softmax = 0;
    visit("smooth_softmax", smooth_softmax);
    if (smooth_softmax > 0) throw unsupported("attribute \"smooth_softmax\" is not supported");
    for (const char* name : {"qk_output", "sliding_window_cache"}) only<int64_t>(visit, name, 0);
    for (const char* name : {"k_quant_type", "v_quant_type"}) only<std::string>(visit, name, "NONE");
    only<int64_t>(visit, "causal", 1);
    // These go with inputs that are refused.
    for (const char* name : {"kv_cache_bit_width", "q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"})
      visit.ignore(name);
  }

  void check(const Composer& make, size_t output_count) const {
    size_t input = kBias;
    for (const char* name : {"head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"}) {
      make.refuse(++input, name);
    }
    if (output_count > 3) throw unsupported("the output output_qk is not supported");
    if (local_window_size == 0) throw unsupported("a local_window_size of 0 is not supported");
    if (make.input(kLastKeys) == nullptr || make.input(kLength) == nullptr) {
      throw invalid_model("seqlens_k and total_sequence_length are required");
    }
    if ((make.input(kKey) == nullptr) != (make.input(kValue) == nullptr))
      throw invalid_model("key and value go together");
    if (do_rotary && (make.input(kCos) == nullptr || make.input(kSin) == nullptr)) {
      throw invalid_model("do_rotary needs cos_cache and sin_cache");
    }
  }

  Values split(const Composer& make) const {
    const std::vector<int64_t> heads = {num_heads, kv_num_heads, kv_num_heads};
    if (make.input(kKey) == nullptr) {
      Value* packed = unpack_heads(make, make.input(kQuery), checked_add(num_heads, checked_mul(kv_num_heads, 2)));
      return make.builder().add_multi("Split", {swap_heads(make, packed), make.ints(heads)}, {{"axis", 1}}, 3);
    }
    Values qkv;
    for (size_t i : {kQuery, kKey, kValue})
      qkv.push_back(swap_heads(make, unpack_heads(make, make.input(i), heads[i])));
    return qkv;
  }

  // Of each new token, as [batch, tokens].
  static Value* token_positions(const Composer& make, Value* query, Value* starts) {
    Value* steps = make.positions(query, 2);
    Value* given = make.input(kPositions, 2);
    if (given == nullptr) return make.plus(make.unsqueeze(starts, {1}), steps);
    // A first prompt takes only the first element, and counts up from it in every sample.
    Value* is_first = make("Equal", {make.cast(make.input(kLength), DType::kInt64), make.extent(query, 2)});
    Value* counted = make.plus(make.slice(make.slice(given, 0, 0, 1), 1, 0, 1), steps);
    return make("Where", {is_first, counted, for_tokens_of(make, given, query)});
  }

  // As many entries of axis 1 as `heads` has tokens.
  static Value* for_tokens_of(const Composer& make, Value* x, Value* heads) {
    if (x->shape()[1] == heads->shape()[2]) return x;
    return make("Slice", {x, make.ints({0}), make.extent(heads, 2), make.ints({1})});
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    check(make, output_count);
    Values qkv = split(make);
    Value* lengths = make.plus(make.cast(make.reshape(inputs[kLastKeys], {-1}), DType::kInt64), make.integer(1));
    // A prompt that is padded on the right is shorter than the new tokens.
    const auto starts_of = [&](Value* heads) {
      return make("Max", {make("Sub", {lengths, make.extent(heads, 2)}), make.integer(0)});
    };
    Value* starts = starts_of(qkv[kQuery]);
    // A layer that borrows another's cache has queries, but no keys of its own.
    Value* kept = starts_of(qkv[kKey]);
    if (do_rotary) {
      Value* positions = token_positions(make, qkv[0], starts);
      Value* cosines = make("Gather", {make.input(kCos, 2), positions});
      Value* sines = make("Gather", {make.input(kSin, 2), positions});
      qkv[kQuery] = rotate_heads(make, qkv[kQuery], 1, cosines, sines, rotary_interleaved);
      qkv[kKey] = rotate_heads(make, qkv[kKey], 1, for_tokens_of(make, cosines, qkv[kKey]),
                               for_tokens_of(make, sines, qkv[kKey]), rotary_interleaved);
    }
    Value* query = qkv[0];
    Value* key = builder.add(AppendToCache(), {qkv[1], kept, inputs[kLength], make.input(kPastKey)});
    Value* value = builder.add(AppendToCache(), {qkv[2], kept, inputs[kLength], make.input(kPastValue)});

    DotProductAttention core = with_scale(scale);
    core.softcap = softcap;
    if (Value* bias = make.input(kBias, 4))
      core.add_bias(make, query, pad_last_axis(make, bias, make.extent(key, 2), 0));
    const int64_t before = local_window_size > 0 ? local_window_size - 1 : -1;
    core.add_mask(make, visible_keys(make, query, key, make.unsqueeze(starts, {1, 2, 3}), before, 0));
    core.add_mask(make, leading_keys(make, key, lengths));
    return {pack_heads(make, core.build(make, query, key, value)), key, value};
  }
};

struct RotaryEmbedding : Composite<"com.microsoft.RotaryEmbedding", 4, 4> {
  enum Input : size_t { kX, kPositions, kCos, kSin };
  Rotary rotary;

  void attributes(AttributeVisitor& visit) override {
    rotary.attributes(visit);
    only<float>(visit, "scale", 1);
    only<int64_t>(visit, "is_packed_batching", 0);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = inputs[kX];
    Value* positions = inputs[kPositions];
    // A single position is that of the first token.
    if (positions->rank() < 2)
      positions = make.unsqueeze(make.plus(make.positions(x, -2), make.reshape(positions, {1})), {0});
    Value* cosines = make("Gather", {make.input(kCos, 2), positions});
    return {rotary.apply(make, x, cosines, make("Gather", {make.input(kSin, 2), positions}))};
  }
};

}  // namespace

void register_microsoft_attention_ops(OpRegistry& registry) {
  registry.add<Attention, QAttention, MultiHeadAttention, GroupQueryAttention, AppendToCache, RotaryEmbedding>();
}

}  // namespace fractile
