// The attention operators of the com.microsoft domain, as ONNX Runtime computes them on a CPU.
#include <algorithm>
#include <cfloat>

#include "ops/llm/cached_attention.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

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
  // In the form of 3 * batch + 2 elements, only the ends count.
  static Value* unpadded_keys(const Composer& make, Value* mask, Value* key) {
    if (mask->rank() == 2 || mask->rank() == 3) {
      Value* visible = make("Greater", {mask, make.like(mask, 0)});
      return mask->rank() == 2 ? make.unsqueeze(visible, {1, 2}) : make.unsqueeze(visible, {1});
    }
    const Dim& batch = key->shape()[0];
    const auto may_have = [&](const Dim& length) { return !differ(mask->shape()[0], length); };
    if (mask->rank() != 1 || !(may_have(batch) || may_have(batch * 2) || may_have(batch * 3 + 2))) {
      throw unsupported("a mask of shape {} is not supported", mask->shape());
    }
    if (mask->shape()[0] == batch) return leading_keys(make, key, mask);
    Value* samples = make.extent(key, 0);
    Value* has_offsets = make("Equal", {make.extent(mask, 0), make.plus(make.times(samples, 3), make.integer(2))});
    mask = make("Slice", {mask, make.ints({0}), make("Where", {has_offsets, samples, make.extent(mask, 0)})});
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

  // `held` is the number of keys that come from the past, or null for none. If `scores` is given, it receives them.
  Value* attend(const Composer& make, const Values& qkv, Value* held, Value* mask, Value* bias,
                Value** scores = nullptr) const {
    Value* query = qkv[0];
    Value* key = qkv[1];
    DotProductAttention core{.scale = given_scale()};
    if (unidirectional) {
      // The last query sees every key, even if there are more new keys than queries.
      Value* last = make("Sub", {make.extent(query, 2), make.integer(1)});
      Value* is_last = make("Equal", {make.unsqueeze(make.positions(query, 2), {1}), last});
      Value* offsets = make("Where", {is_last, make.extent(key, 2), held != nullptr ? held : make.integer(0)});
      core.add_mask(make, visible_keys(make, query, key, offsets, -1, 0));
    }
    Value* not_late = core.visible;
    if (mask != nullptr) add_padding(make, core, query, unpadded_keys(make, mask, key));
    core.add_bias(make, query, bias);
    if (scores == nullptr) return pack_heads(make, core.build(make, query, key, qkv[2]));
    const DotProductAttention::Result steps = core.spell_out(make, query, key, qkv[2]);
    Value* biased = make.plus(steps.scores[0], core.bias);
    if (not_late != nullptr) biased = make("Where", {not_late, biased, make.like(biased, -FLT_MAX)});
    *scores = make.cast(biased, query->dtype());
    return pack_heads(make, steps.output);
  }

  // In this domain a scale of 0 stands for the default.
  std::optional<float> given_scale() const { return scale != 0 ? std::optional(scale) : std::nullopt; }
};

// Self-attention with its input projection.
struct Attention : Composite<"com.microsoft.Attention", 2, 7, 2> {
  enum Input : size_t { kX, kWeights, kBias, kMask, kPast, kAttentionBias, kPastLength };
  MultiHead heads;
  std::vector<int64_t> qkv_hidden_sizes;
  bool do_rotary = false;
  int64_t rotary_embedding_dim = 0;  // 0 for the whole head.

  void attributes(AttributeVisitor& visit) override {
    heads.attributes(visit);
    visit("qkv_hidden_sizes", qkv_hidden_sizes);
    visit("do_rotary", do_rotary);
    visit("rotary_embedding_dim", rotary_embedding_dim);
    accept_only<int64_t>(visit, "past_present_share_buffer", 0);
  }

  // As in GPT-NeoX, with the first token at position `held`.
  Value* rotate(const Composer& make, Value* x, Value* held) const {
    constexpr double kBase = 10000;
    const int64_t size = x->shape()[3].value();
    const int64_t width = rotary_embedding_dim != 0 ? rotary_embedding_dim : size;
    if (width < 2 || width > size || width % 2 != 0) {
      throw invalid_model("{} elements cannot be rotated in a head of size {}", width, size);
    }
    std::vector<double> rates(width / 2);
    for (size_t i = 0; i < rates.size(); ++i) rates[i] = std::pow(kBase, -static_cast<double>(i) / std::ssize(rates));
    Value* positions = make.cast(make.unsqueeze(make.plus(make.positions(x, 2), held), {0, 2}), DType::kFloat32);
    Value* angles = make("Mul", {positions, make.builder().constant(make_tensor({width / 2}, rates, DType::kFloat32))});
    const auto table = [&](std::string_view op) { return make.cast(make(op, {angles}), x->dtype()); };
    return rotate_heads(make, x, 1, table("Cos"), table("Sin"), false);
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
    Value* past = make.input(kPast, 5);
    Value* held = past != nullptr ? make.extent(past, 3) : nullptr;
    for (int i = 0; do_rotary && i < 2; ++i) qkv[i] = rotate(make, qkv[i], held);
    if (past != nullptr) {
      for (int64_t i : {1, 2}) qkv[i] = make.concat({make("Gather", {past, make.integer(i - 1)}), qkv[i]}, 2);
    }
    Value* y = heads.attend(make, qkv, held, make.input(kMask), make.input(kAttentionBias, 4));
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

  // All three may lie in the query, or the last two in the key, as [batch, sequence, heads, parts, size].
  static Values unpack(const Composer& make) {
    Values qkv = {make.input(kQuery), make.input(kKey), make.input(kValue)};
    if (qkv[kValue] != nullptr) {
      if (qkv[kKey] == nullptr) throw invalid_model("a value needs a key");
      return qkv;
    }
    const size_t first = qkv[kKey] != nullptr ? kKey : kQuery;
    Value* packed = make.input(first, 5);
    unify(packed->shape()[3].value(), static_cast<int64_t>(3 - first), "the parts of a packed input");
    for (size_t i = first; i < qkv.size(); ++i) {
      qkv[i] = pack_heads(make, make("Gather", {packed, make.integer(static_cast<int64_t>(i - first))}, {{"axis", 3}}));
    }
    return qkv;
  }

  // A key or a value that is heads already has had its bias.
  Values project(const Composer& make) const {
    Values qkv = unpack(make);
    Values biases(3, nullptr);
    if (Value* bias = make.input(kBias, 1)) {
      Value* width = make.extent(qkv[0], 2);
      Value* rest = make("Sub", {make.extent(bias, 0), make.times(width, 2)});
      biases = split_last_axis(make, bias, make.concat({width, width, rest}, 0));
    }
    for (size_t i = 0; i < qkv.size(); ++i) {
      if (i == kQuery || qkv[i]->rank() != 4) qkv[i] = heads.split(make, make.plus(qkv[i], biases[i]));
    }
    return qkv;
  }

  // In a step of one token, each beam takes each of the `held` tokens from the beam of its sample that the input names.
  static Value* follow_beams(const Composer& make, Value* cache, Value* query, Value* held) {
    Value* beams = make.input(kBeams, 3);
    if (beams == nullptr || beams->shape()[1] == 1) return cache;
    Value* own = make.unsqueeze(make.positions(cache, 0), {1});
    Value* first = make("Sub", {own, make("Mod", {own, make.extent(beams, 1)})});
    Value* named = make.reshape_to(make.cast(beams, DType::kInt64), {make.extent(cache, 0), make.extent(cache, 2)});
    Value* follows = make("And", {make("Less", {make.positions(cache, 2), held}),
                                  make("Equal", {make.extent(query, 2), make.integer(1)})});
    Value* sources = make.unsqueeze(make("Where", {follows, make.plus(first, named), own}), {1, 3});
    return make("GatherElements", {cache, make("Expand", {sources, make("Shape", {cache})})});
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    Values qkv = project(make);
    Value* query = qkv[kQuery];
    const Values past = {make.input(kPastKey, 4), make.input(kPastValue, 4)};
    if ((past[0] == nullptr) != (past[1] == nullptr)) throw invalid_model("past_key and past_value go together");
    Value* bias = make.input(kAttentionBias, 4);
    CachedAttention core;
    core.scale = heads.given_scale();
    core.is_causal = heads.unidirectional && query->shape()[2] != 1;
    const bool is_plain = make.input(kMask) == nullptr && output_count <= 3 &&
                          (!core.is_causal || query->shape()[2] == qkv[kKey]->shape()[2]);
    Values cached(CachedAttention::kInputCount, nullptr);
    cached[CachedAttention::kQuery] = query;
    cached[CachedAttention::kBias] = bias;

    Values results(4, nullptr);
    Value* held = past[0] != nullptr ? make.extent(past[0], 2) : nullptr;
    if (held != nullptr && make.input(kPastLength) != nullptr) {
      // The past is a buffer of which only the first tokens count.
      held = make.cast(make.reshape(inputs[kPastLength], {1}), DType::kInt64);
      Value* starts = make("Expand", {held, make.extent(query, 0)});
      Value* added = make.extent(qkv[kKey], 2);
      for (size_t side : {0, 1}) {
        results[1 + side] = make("TensorScatter", {past[side], qkv[kKey + side], starts});
        qkv[kKey + side] = cached[CachedAttention::kPastKey + side] =
            follow_beams(make, results[1 + side], query, held);
      }
      if (is_plain) {
        cached[CachedAttention::kStarts] = starts;
        cached[CachedAttention::kLengths] = make.plus(starts, added);
        return {pack_heads(make, core.add_to(builder, cached)[0]), results[1], results[2]};
      }
      for (size_t i : {kKey, kValue}) {
        qkv[i] = make("Slice", {qkv[i], make.ints({0}), make.plus(held, added), make.ints({2})});
      }
    } else if (held != nullptr && is_plain) {
      std::ranges::copy(qkv, cached.begin());
      std::ranges::copy(past, cached.begin() + CachedAttention::kPastKey);
      results = core.add_to(builder, cached);
      results[0] = pack_heads(make, results[0]);
      return results;
    } else {
      for (size_t side : {0, 1}) results[1 + side] = qkv[kKey + side] = make.concat({past[side], qkv[kKey + side]}, 2);
    }
    results[0] = heads.attend(make, qkv, held, make.input(kMask), bias, output_count > 3 ? &results[3] : nullptr);
    return results;
  }
};

// MultiHeadAttention for one new token, with its inputs in another order.
struct DecoderMaskedAttention : Composite<"com.microsoft.DecoderMaskedMultiHeadAttention", 1, 11, 4> {
  enum Input : size_t {
    kQuery,
    kKey,
    kValue,
    kMask,
    kAttentionBias,
    kPastKey,
    kPastValue,
    kPastLength,
    kBeams = 9,
    kBias
  };
  MultiHeadAttention attention;

  void attributes(AttributeVisitor& visit) override {
    attention.attributes(visit);
    // The inputs and outputs that are there say as much.
    for (const char* name : {"past_present_share_buffer", "output_qk"}) visit.ignore(name);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    if (make.input(kPastKey) != nullptr && make.input(kPastLength) == nullptr)
      throw invalid_model("past_key needs past_sequence_length");
    Values operands = {make.input(kQuery, 3), make.input(kKey), make.input(kValue)};
    if (operands[kKey] == nullptr) operands = builder.add_multi("Split", {inputs[kQuery]}, {{"axis", -1}}, 3);
    for (size_t input : {kBias, kMask, kAttentionBias, kPastKey, kPastValue, kPastLength, kBeams})
      operands.push_back(make.input(input));
    return attention.decompose(builder, operands, output_count);
  }
};

// T5's bias, as [1, heads, queries, keys]. Near distances have a bucket each, and far ones share them by their
// logarithm.
struct RelativePositionBias : Composite<"com.microsoft.RelativePositionBias", 3, 3> {
  int64_t max_distance = 0;
  bool is_bidirectional = false;

  void attributes(AttributeVisitor& visit) override {
    visit.required("max_distance", max_distance);
    visit("is_bidirectional", is_bidirectional);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const Shape table = concrete(make.input(0, 2)->shape());
    const int64_t buckets = is_bidirectional ? table[0] / 2 : table[0];
    const int64_t near = buckets / 2;
    if (near < 1 || max_distance <= near)
      throw invalid_model("{} buckets do not fit a max_distance of {}", table[0], max_distance);
    const auto count_to = [&](Value* length) {
      return make("Range", {make.integer(0), make.cast(make.reshape(length, {}), DType::kInt64), make.integer(1)});
    };
    Value* back = make("Sub", {make.unsqueeze(count_to(inputs[1]), {1}), count_to(inputs[2])});
    Value* distance = is_bidirectional ? make("Abs", {back}) : make("Max", {back, make.integer(0)});
    Value* far = make.cast(make("Max", {distance, make.integer(near)}), DType::kFloat64);
    // The slack keeps a distance that lies on the edge of a bucket from being rounded into the one before.
    constexpr double kSlack = 1e-9;
    const double rate =
        static_cast<double>(buckets - near) / std::log(static_cast<double>(max_distance) / static_cast<double>(near));
    far = make.times(make("Log", {make("Div", {far, make.like(far, static_cast<double>(near))})}), rate);
    far = make.cast(make.plus(far, make.like(far, static_cast<double>(near) + kSlack)), DType::kInt64);
    Value* bucket = make("Where", {make("Less", {distance, make.integer(near)}), distance,
                                   make("Min", {far, make.integer(buckets - 1)})});
    if (is_bidirectional)
      bucket = make.plus(
          bucket, make("Where", {make("Less", {back, make.integer(0)}), make.integer(buckets), make.integer(0)}));
    // The table claims to be [buckets, heads], but is stored with its heads first.
    return {make("Gather", {make.reshape(inputs[0], {1, table[1], table[0]}), bucket}, {{"axis", 2}})};
  }
};

// Each token has three positions, in time, height and width, and each pair of a head turns by one of them.
struct MRotaryEmbedding : Composite<"com.microsoft.MRotaryEmbedding", 4, 4> {
  enum Input : size_t { kX, kPositions, kCos, kSin };
  Rotary rotary;
  std::vector<int64_t> mrope_section;  // The pairs that follow each position.
  int64_t mrope_layout = 0;            // 0 for runs of pairs, and 1 for taking turns.
  float scale = 1;

  void attributes(AttributeVisitor& visit) override {
    rotary.attributes(visit);
    visit.required("mrope_section", mrope_section);
    visit("mrope_layout", mrope_layout);
    visit("scale", scale);
    visit.ignore("is_packed_batching");
  }

  // Which position each pair follows.
  std::vector<int64_t> owners(int64_t pairs) const {
    const std::vector<int64_t>& counts = mrope_section;
    if (counts.size() != 3 || std::ranges::min(counts) < 0 ||
        checked_add(checked_add(counts[0], counts[1]), counts[2]) != pairs)
      throw invalid_model("attribute \"mrope_section\" must be 3 counts that add up to {}", pairs);
    if (mrope_layout != 0 && mrope_layout != 1) throw invalid_model("attribute \"mrope_layout\" must be 0 or 1");
    std::vector<int64_t> result(pairs);
    for (int64_t i = 0; i < pairs; ++i) {
      if (mrope_layout == 1)
        result[i] = i / 3 < counts[i % 3] ? i % 3 : 0;
      else
        result[i] = i < counts[0] ? 0 : i < counts[0] + counts[1] ? 1 : 2;
    }
    return result;
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const int64_t pairs = make.input(kCos, 2)->shape()[1].value();
    unify(make.input(kPositions, 3)->shape()[0], 3, "the first axis of position_ids and its three kinds");
    Value* rows =
        make("Gather", {make.transpose(inputs[kPositions], {1, 2, 0}), make.ints(owners(pairs))}, {{"axis", 2}});
    const auto angles = [&](size_t table) {
      Value* picked = make("GatherElements", {make.input(table, 2), make.reshape(rows, {-1, pairs})});
      return make.times(make.shaped_as(picked, rows), scale);
    };
    return {rotary.apply(make, inputs[kX], angles(kCos), angles(kSin))};
  }
};

struct RotaryEmbedding : Composite<"com.microsoft.RotaryEmbedding", 4, 4> {
  enum Input : size_t { kX, kPositions, kCos, kSin };
  Rotary rotary;

  void attributes(AttributeVisitor& visit) override {
    rotary.attributes(visit);
    visit.ignore("scale");               // No kernel of ONNX Runtime applies it.
    visit.ignore("is_packed_batching");  // It only lets a row be longer than the tables.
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
  registry.add<Attention, QAttention, MultiHeadAttention, DecoderMaskedAttention, RelativePositionBias,
               MRotaryEmbedding, RotaryEmbedding>();
}

}  // namespace fractile
