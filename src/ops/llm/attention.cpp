#include "ops/llm/attention.hpp"

#include "ops/fused/fused.hpp"
#include "ops/llm/cached_attention.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

void require_operands(const Value* query, const Value* key, const Value* value) {
  for (const Value* operand : {query, key, value}) require_heads(operand);
  require_shared_heads(query->shape()[1], unify(key->shape()[1], value->shape()[1], "the heads of K and V"));
}

bool has_usual_softmax(const DotProductAttention& core, const Value* query) {
  return core.softmax_dtype == DType::kUndefined || core.softmax_dtype == query->dtype() ||
         core.softmax_dtype == DotProductAttention::working_dtype(query);
}

bool is_fusable(const DotProductAttention& core, const Value* query, const Value* key, const Value* value) {
  const auto is_known = [](const Dim& extent) { return extent.is_constant() && extent.value() > 0; };
  const bool is_plain =
      !(core.softcap > 0) && !core.edit_scores && !core.edit_weights && has_usual_softmax(core, query);
  return is_plain && DotProductAttention::working_dtype(query) == DType::kFloat32 && is_known(query->shape()[1]) &&
         is_known(key->shape()[1]) && is_known(value->shape()[1]) && is_known(query->shape()[3]);
}

double default_scale(const Dim& head_size) { return 1 / std::sqrt(static_cast<double>(head_size.value())); }

// Repeats each head of K or V for the heads of Q that share it.
Value* share_heads(const Composer& make, Value* x, Value* query) {
  if (x->shape()[1] == query->shape()[1]) return x;
  Value* repeats = make("Div", {make.extent(query, 1), make.extent(x, 1)});
  Value* shape = make.concat({make.extents(x, 0, 2), repeats, make.extents(x, 2, 4)}, 0);
  Value* repeated = make("Expand", {make.unsqueeze(x, {2}), shape});
  return make.reshape_to(repeated, {make.extent(x, 0), make.extent(query, 1), make.extents(x, 2, 4)});
}

Value* scale_scores(const Composer& make, Value* scores, Value* query, std::optional<float> scale) {
  if (scale) return make.times(scores, *scale);
  const Dim& size = query->shape()[3];
  if (size.is_constant()) return make.times(scores, default_scale(size));
  return make("Div", {scores, make("Sqrt", {make.cast(make.extent(query, 3), scores->dtype())})});
}

// What hides keys, as FusedAttention takes it. Either may be null.
struct Masks {
  Value* bias;
  Value* fill;
};

Masks masks_of(const Composer& make, const DotProductAttention& core, const Value* query) {
  if (core.visible == nullptr) return {core.bias, nullptr};
  const auto constant = [&](double value) {
    return make.builder().scalar(value, DotProductAttention::working_dtype(query));
  };
  // The bias of a hidden key may be NaN too.
  return {core.bias != nullptr ? make("Where", {core.visible, core.bias, constant(0)}) : nullptr,
          make("Where", {core.visible, constant(0), constant(-HUGE_VAL)})};
}

Value* is_minus_infinity(const Composer& make, Value* x) { return make("Equal", {x, make.like(x, -HUGE_VAL)}); }

struct Attention : Composite<"Attention", 3, 7, 4> {
  enum Input : size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kLengths };
  DotProductAttention core;
  bool is_causal = false;
  int64_t q_num_heads = 0;
  int64_t kv_num_heads = 0;
  int64_t left_window_size = -1;
  int64_t right_window_size = -1;
  int64_t qk_matmul_output_mode = 0;

  void attributes(AttributeVisitor& visit) override {
    visit("scale", core.scale);
    visit("softcap", core.softcap);
    visit("softmax_precision", core.softmax_dtype);
    visit("is_causal", is_causal);
    visit("q_num_heads", q_num_heads);
    visit("kv_num_heads", kv_num_heads);
    visit("left_window_size", left_window_size);
    visit("right_window_size", right_window_size);
    visit("qk_matmul_output_mode", qk_matmul_output_mode);
  }

  void check(const Composer& make) const {
    if (qk_matmul_output_mode < 0 || qk_matmul_output_mode > 3) {
      throw invalid_model("attribute \"qk_matmul_output_mode\" must be 0 to 3, but is {}", qk_matmul_output_mode);
    }
    if (std::min(left_window_size, right_window_size) < -1) throw invalid_model("a window size is less than -1");
    const bool has_past = make.input(kPastKey) != nullptr;
    if (has_past != (make.input(kPastValue) != nullptr)) throw invalid_model("past_key and past_value go together");
    if (has_past && make.input(kLengths) != nullptr) throw invalid_model("nonpad_kv_seqlen cannot go with past_key");
  }

  void infer(Inference& facts) const override { facts.set_dtype(2, facts.dtype(kValue)); }

  static Value* heads_of(const Composer& make, Value* x, int64_t heads) {
    // An input with 3 axes needs the number of its heads as an attribute.
    if ((x->fact.shape || heads != 0) && x->rank() == 3) x = swap_heads(make, unpack_heads(make, x, heads));
    require_heads(x);
    return x;
  }

  DotProductAttention with_masks(const Composer& make, Value* query, Value* key) const {
    DotProductAttention masked = core;
    if (Value* mask = make.input(kMask)) {
      const bool is_bias = mask->dtype() != DType::kBool;
      if (mask->rank() > 0 && mask->shape().back() != key->shape()[2]) {
        mask = pad_last_axis(make, mask, make.extent(key, 2), is_bias ? -HUGE_VAL : 0);
      }
      is_bias ? masked.add_bias(make, query, mask) : masked.add_mask(make, mask);
    }
    Value* offset = make.input(kPastKey) != nullptr ? make.extent(make.input(kPastKey), 2) : nullptr;
    if (Value* lengths = make.input(kLengths, 1)) {
      offset = make("Sub", {make.unsqueeze(lengths, {1, 2, 3}), make.extent(query, 2)});
      masked.add_mask(make, leading_keys(make, key, lengths));
    }
    const int64_t after = is_causal ? 0 : right_window_size;
    masked.add_mask(make, visible_keys(make, query, key, offset, left_window_size, after));
    return masked;
  }

  // Whether there is a cache, and CachedAttention can express the rest.
  bool is_cached(const Composer& make, const Values& qkv) const {
    const Value* mask = make.input(kMask);
    const auto has_one_dtype = [&](const Value* x) { return x == nullptr || x->dtype() == qkv[kQuery]->dtype(); };
    return (make.input(kPastKey) != nullptr || make.input(kLengths) != nullptr) &&
           (mask == nullptr || (mask->dtype() != DType::kBool && mask->rank() > 0)) &&
           (is_causal || right_window_size <= 0) && has_usual_softmax(core, qkv[kQuery]) &&
           std::ranges::all_of(Values{qkv[kKey], qkv[kValue], make.input(kPastKey), make.input(kPastValue)},
                               has_one_dtype);
  }

  Values attend_over_cache(const Composer& make, const Values& qkv) const {
    CachedAttention cached;
    cached.scale = core.scale;
    cached.softcap = core.softcap;
    cached.is_causal = is_causal || right_window_size == 0;
    cached.window = std::min(left_window_size, limits::kTensorBytes - 1) + 1;
    Value* keys = make.extent(qkv[kKey], 2);
    Value* lengths = make.cast(make.input(kLengths, 1), DType::kInt64);
    Values inputs = {qkv[kQuery], qkv[kKey], qkv[kValue], make.input(kPastKey), make.input(kPastValue)};
    if (lengths != nullptr) {
      Value* starts = make("Sub", {lengths, make.extent(qkv[kQuery], 2)});
      inputs = {qkv[kQuery], nullptr, nullptr, qkv[kKey], qkv[kValue], starts, lengths};
    } else {
      keys = make.plus(keys, make.extent(make.input(kPastKey), 2));
    }
    inputs.resize(CachedAttention::kInputCount);
    if (Value* mask = make.input(kMask)) {
      const Dim total = qkv[kKey]->shape()[2] + (lengths != nullptr ? 0 : make.input(kPastKey, 4)->shape()[2]);
      if (mask->shape().back() != total) mask = pad_last_axis(make, mask, keys, -HUGE_VAL);
      inputs[CachedAttention::kBias] = make("Expand", {mask, make.ints({1, 1, 1, 1})});
    }
    const Values results = cached.add_to(make.builder(), inputs);
    return lengths != nullptr ? Values{results[0], qkv[kKey], qkv[kValue]} : results;
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    check(make);
    Value* query = heads_of(make, inputs[kQuery], q_num_heads);
    const Values qkv = {query, heads_of(make, inputs[kKey], kv_num_heads),
                        heads_of(make, inputs[kValue], kv_num_heads)};
    const auto like_query = [&](Value* y) {
      return query == inputs[kQuery] ? swap_heads(make, y) : pack_heads(make, y);
    };
    if (output_count <= 3 && is_cached(make, qkv)) {
      const Values results = attend_over_cache(make, qkv);
      return {like_query(results[0]), results[1], results[2]};
    }
    Value* key = make.concat({make.input(kPastKey), qkv[kKey]}, 2);
    Value* value = make.concat({make.input(kPastValue), qkv[kValue]}, 2);
    const DotProductAttention masked = with_masks(make, query, key);
    const auto [output, scores] = output_count > 3 ? masked.spell_out(make, query, key, value)
                                                   : DotProductAttention::Result{masked.build(make, query, key, value)};
    return {like_query(output), key, value, make.cast(scores[qk_matmul_output_mode], query->dtype())};
  }
};

struct RotaryEmbedding : Composite<"RotaryEmbedding", 3, 4> {
  Rotary rotary;

  void attributes(AttributeVisitor& visit) override { rotary.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* positions = make.input(3, 2);
    const auto angles = [&](size_t cache) {
      return positions != nullptr ? make("Gather", {make.input(cache, 2), positions}) : make.input(cache, 3);
    };
    return {rotary.apply(make, inputs[0], angles(1), angles(2))};
  }
};

}  // namespace

void require_heads(const Value* x) {
  if (x->rank() != 4 || !is_float(x->dtype())) throw invalid_model("expected floats with 4 axes, but got {}", x->fact);
}

void require_shared_heads(const Dim& heads, const Dim& kv_heads) {
  if (kv_heads != heads && (kv_heads == 0 || differ(floor_div(heads, kv_heads) * kv_heads, heads))) {
    throw invalid_model("{} query heads cannot share {} key and value heads", heads, kv_heads);
  }
}

Value* for_tokens_of(const Composer& make, Value* x, Value* heads) {
  if (x->shape()[1] == heads->shape()[2]) return x;
  return make("Slice", {x, make.ints({0}), make.extent(heads, 2), make.ints({1})});
}

Value* unpack_heads(const Composer& make, Value* x, int64_t heads) {
  if (heads < 1) throw invalid_model("the number of heads must be positive, but is {}", heads);
  if (x->fact.shape && x->rank() != 3) throw invalid_model("expected 3 axes, but got {}", x->fact);
  const Dim width = x->fact.shape ? x->shape()[2] : Dim::unknown();
  if (width.is_constant() && width.value() % heads != 0) {
    throw invalid_model("a width of {} does not divide into {} heads", width, heads);
  }
  // Reshape's -1 would fail on an empty batch.
  Value* count = make.ints({heads});
  Value* size = make("Div", {make("Gather", {make("Shape", {x}), make.ints({2})}), count});
  return make("Reshape", {x, make.concat({make.ints({0, 0}), count, size}, 0)});
}

Value* pack_heads(const Composer& make, Value* x) {
  return make.reshape_to(x, {make.extents(x, 0, 2), make("Mul", {make.extent(x, 2), make.extent(x, 3)})});
}

Value* swap_heads(const Composer& make, Value* x) { return make.transpose(x, {0, 2, 1, 3}); }

Value* pad_last_axis(const Composer& make, Value* x, Value* extent, double fill) {
  Value* shape = make.concat({make.extents(x, 0, -1), make("Sub", {extent, make.extent(x, -1)})}, 0);
  return make.concat({x, make("Expand", {make.like(x, fill), shape})}, -1);
}

Value* visible_keys(const Composer& make, Value* query, Value* key, Value* offset, int64_t before, int64_t after) {
  if (before < 0 && after < 0) return nullptr;
  Value* own = make.plus(make.unsqueeze(make.positions(query, 2), {1}), offset);
  Value* keys = make.positions(key, 2);
  // No tensor is longer than this, and a larger window could overflow.
  const auto moved = [&](Value* positions, int64_t distance) {
    return distance == 0 ? positions : make.plus(positions, make.integer(std::min(distance, limits::kTensorBytes)));
  };
  Value* not_late = after < 0 ? nullptr : make("LessOrEqual", {keys, moved(own, after)});
  if (before < 0) return not_late;
  Value* not_early = make("LessOrEqual", {own, moved(keys, before)});
  return after < 0 ? not_early : make("And", {not_late, not_early});
}

Value* leading_keys(const Composer& make, Value* key, Value* lengths) {
  return make("Less", {make.positions(key, 2), make.unsqueeze(make.cast(lengths, DType::kInt64), {1, 2, 3})});
}

Value* find_masked_rows(const Composer& make, Value* scores, Value* bias) {
  if (bias != nullptr) {
    scores =
        make.shaped_as(make("Where", {is_minus_infinity(make, bias), make.like(scores, -HUGE_VAL), scores}), scores);
  }
  return is_minus_infinity(make, make("ReduceMax", {scores, make.ints({-1})}));
}

Value* without_unseen_values(const Composer& make, Value* value, Value* fill) {
  if (fill == nullptr) return value;
  Value* by_key = make.swap_last_axes(make("Expand", {fill, make.ints({1, 1, 1, 1})}));
  Value* unseen = is_minus_infinity(make, make("ReduceMax", {by_key, make.ints({-1})}));
  return make.shaped_as(make("Where", {unseen, make.like(value, 0), value}), value);
}

DType DotProductAttention::working_dtype(const Value* query) {
  return query->dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

void DotProductAttention::add_bias(const Composer& make, const Value* query, Value* addend) {
  bias = make.plus(bias, make.cast(addend, working_dtype(query)));
}

void DotProductAttention::add_mask(const Composer& make, Value* shown) {
  if (shown != nullptr) visible = visible != nullptr ? make("And", {visible, shown}) : shown;
}

Value* DotProductAttention::build(const Composer& make, Value* query, Value* key, Value* value) const {
  require_operands(query, key, value);
  if (!is_fusable(*this, query, key, value)) return spell_out(make, query, key, value).output;
  FusedAttention fused;
  fused.scale = scale ? *scale : static_cast<float>(default_scale(query->shape()[3]));
  fused.zero_masked_rows = true;
  const Masks masks = masks_of(make, *this, query);
  const auto wide = [&](Value* x) { return make.cast(x, DType::kFloat32); };
  return make.cast(make.builder().add(fused, {wide(query), wide(key), wide(value), masks.bias, masks.fill}),
                   query->dtype());
}

DotProductAttention::Result DotProductAttention::spell_out(const Composer& make, Value* query, Value* key,
                                                           Value* value) const {
  require_operands(query, key, value);
  const DType dtype = working_dtype(query);
  Value* keys = make.swap_last_axes(share_heads(make, make.cast(key, dtype), query));
  Value* scaled = scale_scores(make, make("MatMul", {make.cast(query, dtype), keys}), query, scale);
  Value* capped = softcap > 0 ? make.times(make("Tanh", {make.times(scaled, 1.0 / softcap)}), softcap) : scaled;
  for (const Value* mask : {bias, visible}) {
    if (mask != nullptr) require_broadcastable(mask->shape(), capped->shape(), "the mask");
  }
  Value* fill = masks_of(make, *this, query).fill;
  Value* biased = make.plus(capped, bias);
  biased = make.shaped_as(fill != nullptr ? make("Where", {visible, biased, fill}) : biased, capped);
  Value* scores =
      has_usual_softmax(*this, query) && !edit_scores && !edit_weights ? biased : make.cast(biased, softmax_dtype);
  if (edit_scores) scores = edit_scores(scores);
  Value* weights = make("Softmax", {scores});
  weights = make.cast(edit_weights ? edit_weights(weights) : weights, dtype);
  Value* values = without_unseen_values(make, share_heads(make, make.cast(value, dtype), query), fill);
  Value* output = make("MatMul", {weights, values});
  if (bias != nullptr || visible != nullptr || edit_scores) {
    Value* masked_rows = find_masked_rows(make, scores, bias);
    for (Value** rows : {&weights, &output}) *rows = make("Where", {masked_rows, make.like(*rows, 0), *rows});
  }
  return {make.cast(swap_heads(make, output), query->dtype()), {scaled, capped, biased, weights}};
}

Value* rotate_heads(const Composer& make, Value* x, int64_t heads_axis, Value* cosines, Value* sines,
                    bool interleaved) {
  require_heads(x);
  const Dim& pairs = cosines->shape().back();
  const Dim& size = x->shape()[3];
  const Dim unturned = size - pairs * 2;
  if (pairs == 0 || (unturned.is_constant() && unturned.value() < 0)) {
    throw invalid_model("{} pairs cannot be rotated in a head of size {}", pairs, size);
  }
  const auto part = [&](Value* start, Value* end, int64_t step) {
    return make("Slice", {x, start, end, make.ints({3}), make.ints({step})});
  };
  Value* half = make.extent(cosines, -1);
  Value* width = make.times(half, 2);
  Value* first = interleaved ? part(make.ints({0}), width, 2) : part(make.ints({0}), half, 1);
  Value* second = interleaved ? part(make.ints({1}), width, 2) : part(half, width, 1);
  cosines = make.unsqueeze(cosines, {heads_axis});
  sines = make.unsqueeze(sines, {heads_axis});
  for (const Value* angles : {cosines, sines}) require_broadcastable(angles->shape(), first->shape(), "the cache");
  Values parts = {make("Sub", {make("Mul", {first, cosines}), make("Mul", {second, sines})}),
                  make("Add", {make("Mul", {first, sines}), make("Mul", {second, cosines})})};
  if (interleaved) {
    Value* joined = make.concat({make.unsqueeze(parts[0], {4}), make.unsqueeze(parts[1], {4})}, 4);
    parts = {make.reshape_to(joined, {make.extents(x, 0, 3), width})};
  }
  if (unturned != 0) parts.push_back(part(width, make.extent(x, 3), 1));
  return make.shaped_as(make.concat(parts, 3), x);
}

void Rotary::attributes(AttributeVisitor& visit) {
  visit("interleaved", interleaved);
  visit("num_heads", num_heads);
  visit("rotary_embedding_dim", rotary_embedding_dim);
}

Value* Rotary::apply(const Composer& make, Value* x, Value* cosines, Value* sines) const {
  const bool is_packed = x->rank() == 3;
  Value* heads = x;
  if (is_packed && num_heads == 0 && rotary_embedding_dim == 0) {
    // Then a head is as wide as the cache turns.
    Value* size = make.times(make.extent(cosines, -1), 2);
    heads = make.reshape_to(x, {make.extents(x, 0, 2), make("Div", {make.extent(x, 2), size}), size});
  } else if (is_packed) {
    heads = unpack_heads(make, x, num_heads);
  }
  require_heads(heads);
  unify(rotary_embedding_dim != 0 ? rotary_embedding_dim : heads->shape()[3], cosines->shape().back() * 2,
        "the rotated width and twice the cache's");
  Value* rotated = rotate_heads(make, heads, is_packed ? 2 : 1, cosines, sines, interleaved);
  return is_packed ? pack_heads(make, rotated) : rotated;
}

void register_attention_ops(OpRegistry& registry) { registry.add<Attention, RotaryEmbedding>(); }

}  // namespace fractile
