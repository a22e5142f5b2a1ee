// com.microsoft.GroupQueryAttention, as ONNX Runtime computes it on a CPU.
#include <algorithm>

#include "ops/llm/cached_attention.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// A cache of int8 codes, or of bytes that hold two 4-bit codes plus 8, the first in the low bits.
struct QuantisedCache {
  const Composer& make;
  Value* scale;  // Broadcasts to the heads.
  bool is_packed;

  Value* store(Value* x) const {
    const double limit = is_packed ? 8 : 128;
    Value* rounded = make("Round", {make("Mul", {x, make("Reciprocal", {scale})})});
    Value* codes = make("Clip", {rounded, make.like(x, -limit), make.like(x, limit - 1)});
    if (!is_packed) return codes;
    codes = make.plus(codes, make.like(x, limit));
    const auto every_other = [&](int64_t first) { return make.slice(codes, 3, first, limits::kTensorBytes, 2); };
    return make.plus(every_other(0), make.times(every_other(1), 16));
  }

  Value* load(Value* cache) const {
    Value* codes = make.cast(cache, scale->dtype());
    if (is_packed) {
      Value* bytes = make.unsqueeze(codes, {4});
      Value* high = make("Floor", {make.times(bytes, 1.0 / 16)});
      Value* pairs = make.concat({make("Sub", {bytes, make.times(high, 16)}), high}, 4);
      codes = make.reshape_to(pairs, {make.extents(cache, 0, 3), make.times(make.extent(cache, 3), 2)});
      codes = make.plus(codes, make.like(codes, -8));
    }
    return make("Mul", {codes, scale});
  }
};

// Attention over a cache in which each sample has a length of its own.
struct GroupQueryAttention : Composite<"com.microsoft.GroupQueryAttention", 1, 17, 4> {
  enum Input : size_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastKeys,
    kLength,
    kCos,
    kSin,
    kPositions,
    kBias,
    kSinks,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm,
    kQueryLengths
  };
  enum class Quantisation { kNone, kPerTensor, kPerChannel };
  int64_t num_heads = 0;
  int64_t kv_num_heads = 0;
  int64_t local_window_size = -1;  // The query's own key counts.
  bool sliding_window_cache = false;
  bool causal = true;
  bool do_rotary = false;
  bool rotary_interleaved = false;
  float scale = 0;  // 0 for the default.
  float softcap = 0;
  int64_t smooth_softmax = 0;
  int64_t qk_output = 0;  // 1 for the scores, and 2 for their softmax.
  Quantisation k_quant_type = Quantisation::kNone;
  Quantisation v_quant_type = Quantisation::kNone;
  int64_t kv_cache_bit_width = 0;

  void attributes(AttributeVisitor& visit) override {
    visit.required("num_heads", num_heads);
    visit.required("kv_num_heads", kv_num_heads);
    visit("local_window_size", local_window_size);
    visit("sliding_window_cache", sliding_window_cache);
    visit("causal", causal);
    visit("do_rotary", do_rotary);
    visit("rotary_interleaved", rotary_interleaved);
    visit("scale", scale);
    visit("softcap", softcap);
    visit("smooth_softmax", smooth_softmax);
    visit("qk_output", qk_output);
    visit("k_quant_type", k_quant_type, {"NONE", "PER_TENSOR", "PER_CHANNEL"});
    visit("v_quant_type", v_quant_type, {"NONE", "PER_TENSOR", "PER_CHANNEL"});
    visit("kv_cache_bit_width", kv_cache_bit_width);
    // These go with inputs that are refused.
    for (const char* name : {"q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"}) visit.ignore(name);
  }

  bool is_quantised() const { return k_quant_type != Quantisation::kNone; }
  DType code_dtype() const { return kv_cache_bit_width == 4 ? DType::kUInt8 : DType::kInt8; }

  void infer(Inference& facts) const override {
    if (!is_quantised() && !facts.has(kPastKey)) return;
    for (size_t output : {1, 2}) facts.set_dtype(output, is_quantised() ? code_dtype() : facts.dtype(kPastKey));
  }

  void check(const Composer& make, size_t output_count) const {
    const auto has = [&](size_t input) { return make.input(input) != nullptr; };
    make.refuse(kQueryNorm, "q_norm_weight");
    make.refuse(kKeyNorm, "k_norm_weight");
    if (local_window_size == 0) throw unsupported("a local_window_size of 0 is not supported");
    if (local_window_size < 0 && sliding_window_cache) throw invalid_model("sliding_window_cache needs a window");
    if (local_window_size > 0 && !causal) throw invalid_model("local_window_size needs causal attention");
    if (output_count > 3 && qk_output != 1 && qk_output != 2)
      throw invalid_model("output_qk needs a qk_output of 1 or 2");
    if (output_count > 3 && sliding_window_cache) throw unsupported("output_qk is not supported with a sliding cache");
    if (!has(kLastKeys) || !has(kLength)) throw invalid_model("seqlens_k and total_sequence_length are required");
    if (has(kKey) != has(kValue)) throw invalid_model("key and value go together");
    if (has(kPastKey) != has(kPastValue)) throw invalid_model("past_key and past_value go together");
    if (sliding_window_cache && !has(kPastKey)) throw invalid_model("sliding_window_cache needs past_key");
    if (do_rotary && (!has(kCos) || !has(kSin))) throw invalid_model("do_rotary needs cos_cache and sin_cache");
    if (is_quantised() != (v_quant_type != Quantisation::kNone)) {
      throw unsupported("keys and values must both be quantised, or neither");
    }
    if (!is_quantised()) return;
    if (!has(kKeyScale) || !has(kValueScale)) throw invalid_model("a quantised cache needs k_scale and v_scale");
    if (kv_cache_bit_width != 4 && kv_cache_bit_width != 8) throw invalid_model("kv_cache_bit_width must be 4 or 8");
    for (size_t input : {kPastKey, kPastValue}) {
      if (has(input) && make.input(input)->dtype() != code_dtype()) {
        throw unsupported("a cache of {} bits must be {}, but is {}", kv_cache_bit_width, code_dtype(),
                          make.input(input)->dtype());
      }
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

  // Of each new token, as [batch, tokens]; null if they count up from `starts`.
  static Value* token_positions(const Composer& make, Value* query, Value* starts, Value* counts) {
    Value* given = make.input(kPositions, 2);
    if (given == nullptr && counts == nullptr) return nullptr;
    Value* steps = make.positions(query, 2);
    Value* positions =
        given != nullptr ? for_tokens_of(make, given, query) : make.plus(make.unsqueeze(starts, {1}), steps);
    if (counts != nullptr) {
      // Padding may lie past the end of the tables.
      positions = make("Where", {make("Less", {steps, make.unsqueeze(counts, {1})}), positions, make.integer(0)});
    } else {
      // A first prompt takes only the first element, and counts up from it in every sample.
      Value* is_first = make("Equal", {make.cast(make.input(kLength), DType::kInt64), make.extent(query, 2)});
      Value* counted = make.plus(make.slice(make.slice(given, 0, 0, 1), 1, 0, 1), steps);
      positions = make("Where", {is_first, counted, positions});
    }
    return make("Expand", {positions, make.concat({make.extent(query, 0), make.extent(query, 2)}, 0)});
  }

  // Those of CachedAttention.
  Values core_inputs(const Composer& make) const {
    Values inputs = split(make);
    Value* query = inputs[kQuery];
    const auto per_sample = [&](size_t input) {
      return make.cast(make.reshape(make.input(input), {-1}), DType::kInt64);
    };
    Value* lengths = make.plus(per_sample(kLastKeys), make.integer(1));
    Value* counts = make.input(kQueryLengths) != nullptr ? per_sample(kQueryLengths) : nullptr;
    // A prompt that is padded on the right is shorter than the new tokens.
    Value* starts = counts != nullptr ? make("Sub", {lengths, counts})
                                      : make("Max", {make("Sub", {lengths, make.extent(query, 2)}), make.integer(0)});
    inputs.insert(inputs.end(), {make.input(kPastKey), make.input(kPastValue), starts, lengths});
    inputs.resize(CachedAttention::kInputCount);
    Value* total = make.input(kLength);
    // Its one element decides a shape, so the model must not leave their number open.
    if (!total->fact.shape || !product(total->shape()).is_constant()) total = make.reshape(total, {});
    if (!sliding_window_cache) inputs[CachedAttention::kTotal] = total;
    if (do_rotary) {
      inputs[CachedAttention::kCos] = make.input(kCos, 2);
      inputs[CachedAttention::kSin] = make.input(kSin, 2);
      inputs[CachedAttention::kPositions] = token_positions(make, query, starts, counts);
    }
    inputs[CachedAttention::kBias] = make.input(kBias, 4);
    Value*& sinks = inputs[CachedAttention::kSinks] = make.input(kSinks, 1);
    if (sinks == nullptr && smooth_softmax > 0) sinks = make("Expand", {make.like(query, 0), make.ints({num_heads})});
    return inputs;
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    check(make, output_count);
    CachedAttention core;
    if (scale != 0) core.scale = scale;
    core.softcap = softcap;
    core.is_causal = causal;
    core.window = std::clamp<int64_t>(local_window_size, 0, limits::kTensorBytes);
    core.slides = sliding_window_cache;
    core.interleaved = rotary_interleaved;
    Values operands = core_inputs(make);
    // A layer that borrows another's cache need not copy it.
    if (output_count == 1 && operands[kPastKey] != nullptr && operands[kKey]->shape()[2] == 0) {
      operands[kKey] = operands[kValue] = nullptr;
    }

    CachedAttention::Detours detours;
    if (is_quantised()) {
      const auto cache = [&, working = DotProductAttention::working_dtype(operands[kQuery])](size_t side) {
        const bool is_per_channel = (side == 0 ? k_quant_type : v_quant_type) == Quantisation::kPerChannel;
        const std::vector<int64_t> shape =
            is_per_channel ? std::vector<int64_t>{kv_num_heads, 1, -1} : std::vector<int64_t>{1};
        Value* scales = make.reshape(make.cast(inputs[kKeyScale + side], working), shape);
        return QuantisedCache{make, scales, kv_cache_bit_width == 4};
      };
      detours.store = [=, this, &make](Value* x, size_t side) { return make.cast(cache(side).store(x), code_dtype()); };
      detours.load = [=](Value* codes, size_t side) { return cache(side).load(codes); };
    }
    std::array<Value*, 4> scores{};
    if (output_count > 3) detours.scores = &scores;
    Values results = core.add_to(builder, operands, detours);
    results[0] = pack_heads(make, results[0]);
    if (output_count > 3) {
      Value* total = make.cast(make.reshape(inputs[kLength], {1}), DType::kInt64);
      Value* shown = make("Slice", {scores[1 + qk_output], make.ints({0}), total, make.ints({3})});
      // A hidden key shows a score of zero.
      shown = make("Where", {make("Equal", {shown, make.like(shown, -HUGE_VAL)}), make.like(shown, 0), shown});
      results.push_back(make.cast(shown, results[0]->dtype()));
    }
    return results;
  }
};

}  // namespace

void register_group_query_attention_ops(OpRegistry& registry) { registry.add<GroupQueryAttention>(); }

}  // namespace fractile
