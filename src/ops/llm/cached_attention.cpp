#include "ops/llm/cached_attention.hpp"

#include <algorithm>
#include <cstring>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

using enum CachedAttention::Input;

void require_room(const Dim& capacity, int64_t window) {
  if (capacity.is_constant() && capacity.value() < window) {
    throw invalid_model("a sliding cache of {} tokens cannot hold a window of {}", capacity, window);
  }
}

// For each sample, the first Starts[b] rows of Past, then New, then zeros: in all Length rows, or as many as Past has.
// Ends, if given, says where each sample's tokens end, which must be among the new rows.
struct AppendToCache : Named<"fractile.AppendToCache"> {
  enum Input : size_t { kNew, kStarts, kLength, kPast, kEnds };
  int64_t window = 0;  // That Past must have room for.

  void attributes(AttributeVisitor& visit) override { visit("window", window); }
  Traits traits() const override { return {.min_inputs = 3, .max_inputs = 5, .shape_inputs = 1U << kLength}; }

  void infer(Inference& facts) const override {
    require_dtype(facts, kPast, facts.dtype(kNew));
    require_element_count(facts, kLength, 1);
    Dims cache = facts.shape_of_rank(kNew, 4);
    for (size_t input : {kStarts, kEnds}) require_shape(facts, input, {cache[0]});
    cache[2] = facts.has(kPast) ? facts.shape_of_rank(kPast, 4)[2] : 0;
    require_shape(facts, kPast, cache);
    require_room(cache[2], window);
    cache[2] = max(cache[2], facts.dims(kLength)[0]);
    facts.set(0, facts.dtype(kNew), cache);
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& cache = tensors.output(0);
    const auto starts = tensors.read<int64_t>(kStarts);
    const auto ends = tensors.read<int64_t>(tensors.has(kEnds) ? kEnds : kStarts);
    const int64_t added = tensors.input(kNew).shape[2];
    const int64_t held = tensors.has(kPast) ? tensors.input(kPast).shape[2] : 0;
    const size_t row_bytes = cache.shape[3] * size_of(cache.dtype);
    for (int64_t head = 0; row_bytes > 0 && head < cache.shape.product(0, 2); ++head) {
      const int64_t start = starts[head / cache.shape[1]];
      if (start < 0 || start > held || start + added > cache.shape[2]) {
        throw invalid_argument("{} tokens cannot follow token {} in a cache that goes from {} to {} tokens", added,
                               start, held, cache.shape[2]);
      }
      if (const int64_t end = ends[head / cache.shape[1]]; end < start || end > start + added) {
        throw invalid_argument("{} tokens cannot follow token {} to make {}", added, start, end);
      }
      std::byte* rows = cache.bytes() + head * cache.shape[2] * row_bytes;
      if (start > 0) std::memcpy(rows, tensors.input(kPast).bytes() + head * held * row_bytes, start * row_bytes);
      rows = std::copy_n(tensors.input(kNew).bytes() + head * added * row_bytes, added * row_bytes,
                         rows + start * row_bytes);
      std::fill_n(rows, (cache.shape[2] - start - added) * row_bytes, std::byte{0});
    }
  }
};

// `count` entries along an axis of x, from offsets[b] on in each sample. Those past the end repeat the last.
Value* shifted(const Composer& make, Value* x, int64_t axis, Value* offsets, Value* count) {
  Value* steps = make("Range", {make.integer(0), make("Squeeze", {count}), make.integer(1)});
  Value* last = make("Sub", {make.extent(x, axis), make.integer(1)});
  Value* indices = make("Min", {make.plus(make.unsqueeze(offsets, {1}), steps), last});
  const std::vector<int64_t> others = axis == 2 ? std::vector<int64_t>{1, 3} : std::vector<int64_t>{1, 2};
  const auto shape_with = [&](Value* extent) {
    return make.concat({make.extent(offsets, 0), make.extents(x, 1, axis), extent, make.extents(x, axis + 1, 4)}, 0);
  };
  return make("GatherElements",
              {make("Expand", {x, shape_with(make.extent(x, axis))}),
               make("Expand", {make.unsqueeze(indices, others), shape_with(count)})},
              {{"axis", axis}});
}

// The position of row 0 of a sliding cache that has seen `lengths` tokens.
Value* first_position(const Composer& make, Value* lengths, Value* capacity, int64_t window) {
  Value* dropped = make("Sub", {capacity, make.integer(window - 1)});
  Value* excess = make("Max", {make("Sub", {lengths, capacity}), make.integer(0)});
  return make("Mul", {make("Div", {make.plus(excess, make("Sub", {dropped, make.integer(1)})), dropped}), dropped});
}

// A sink is one more key, which every query sees, with a value of zero.
void add_sinks(const Composer& make, DotProductAttention& core, Value* query, Values& cache, Value* sinks) {
  Value* keys = make.extent(cache[0], 2);
  const auto by_row = [&](Value* x, Value* columns) {
    return make("Expand", {x, make.concat({make.extents(query, 0, 3), columns}, 0)});
  };
  Value* bias = core.bias != nullptr ? core.bias : make.like(sinks, 0);
  core.bias = make.concat({by_row(bias, keys), by_row(make.unsqueeze(sinks, {1, 2}), make.ints({1}))}, 3);
  core.visible = pad_last_axis(make, core.visible, make.plus(keys, make.integer(1)), 1);
  for (Value*& side : cache) side = make("Pad", {side, make.ints({0, 0, 0, 0, 0, 0, 1, 0})});
}

void require_together(const Inference& facts, size_t first, size_t second, std::string_view names) {
  if (facts.has(first) != facts.has(second)) throw invalid_model("{} go together", names);
}

// Of the keys (0) or the values (1): [batch, kv_heads, the capacity of the past, size].
Dims past_shape(const Inference& facts, size_t side, const Dim& batch) {
  Dims shape = facts.shape_of_rank(facts.has(kKey) ? kKey + side : kPastKey + side, 4);
  shape[0] = unify(batch, shape[0], "the batches of Q, K and V");
  shape[2] = 0;
  if (!facts.has(kPastKey)) return shape;
  const Dims past = facts.shape_of_rank(kPastKey + side, 4);
  for (size_t axis : {0, 1, 3}) shape[axis] = unify(shape[axis], past[axis], "the extents of the new and past heads");
  shape[2] = past[2];
  return shape;
}

void check_rotary(const Inference& facts, const Dims& query) {
  if (!facts.has(kCos)) return;
  const Dims angles = facts.shape_of_rank(kCos, 2);
  require_shape(facts, kSin, angles);
  const Dim unturned = query[3] - angles[1] * 2;
  if (angles[1] == 0 || (unturned.is_constant() && unturned.value() < 0)) {
    throw invalid_model("{} pairs cannot be rotated in a head of size {}", angles[1], query[3]);
  }
  require_shape(facts, kPositions, {query[0], query[2]});
  const Dim keys = facts.has(kKey) ? facts.shape_of_rank(kKey, 4)[2] : 0;
  if (keys.is_constant() && keys != 0) unify(keys, query[2], "the tokens of Q and K");
}

}  // namespace

void CachedAttention::attributes(AttributeVisitor& visit) {
  visit("scale", scale);
  visit("softcap", softcap);
  visit("is_causal", is_causal);
  visit("window", window);
  visit("slides", slides);
  visit("interleaved", interleaved);
}

void CachedAttention::infer(Inference& facts) const {
  require_together(facts, kKey, kValue, "key and value");
  require_together(facts, kPastKey, kPastValue, "past_key and past_value");
  require_together(facts, kStarts, kLengths, "starts and lengths");
  require_together(facts, kCos, kSin, "cosines and sines");
  if (!facts.has(kPastKey) && (slides || !facts.has(kKey))) throw invalid_model("past_key is required");
  if (facts.output_count() != (facts.has(kKey) ? 3 : 1)) throw invalid_model("only new keys give a present");
  if (window < int{slides} || window > limits::kTensorBytes) throw invalid_model("the window cannot be {}", window);
  for (size_t input : {kQuery, kPastKey}) require_float(facts, input);
  for (size_t input : {kKey, kValue, kCos, kSin, kBias, kSinks}) require_dtype(facts, input, facts.dtype(kQuery));
  for (size_t input : {kStarts, kLengths, kPositions}) require_dtype(facts, input, DType::kInt64);
  const DType cache_dtype = facts.dtype(facts.has(kPastKey) ? kPastKey : kKey);
  require_dtype(facts, kPastValue, cache_dtype);
  for (size_t output : {kPresentKey, kPresentValue}) facts.set_dtype(output, cache_dtype);

  const Dims query = facts.shape_of_rank(kQuery, 4);
  Dims key = past_shape(facts, 0, query[0]);
  Dims value = past_shape(facts, 1, query[0]);
  unify(query[3], key[3], "the head sizes of Q and K");
  require_shared_heads(query[1], unify(key[1], value[1], "the heads of K and V"));
  for (size_t input : {kStarts, kLengths}) require_shape(facts, input, {query[0]});
  require_shape(facts, kSinks, {query[1]});
  require_element_count(facts, kTotal, 1);
  check_rotary(facts, query);
  if (facts.has(kBias)) {
    const Dims bias = facts.shape_of_rank(kBias, 4);
    require_broadcastable(bias, {query[0], query[1], query[2], bias[3]}, "the attention bias");
  }
  facts.set(kY, facts.dtype(kQuery), {query[0], query[2], query[1], value[3]});

  Dim capacity = unify(key[2], value[2], "the lengths of the past keys and values");
  if (slides) require_room(capacity, window);
  if (!facts.has(kKey)) return;
  const Dim added = unify(facts.shape_of_rank(kKey, 4)[2], facts.shape_of_rank(kValue, 4)[2], "the lengths of K and V");
  if (!slides && !facts.has(kLengths)) capacity = capacity + added;
  if (!slides && facts.has(kTotal)) capacity = max(capacity, facts.dims(kTotal)[0]);
  key[2] = value[2] = capacity;
  facts.set(kPresentKey, cache_dtype, key);
  facts.set(kPresentValue, cache_dtype, value);
}

Values CachedAttention::decompose(Builder& builder, const Values& inputs, size_t output_count) const {
  Values results = spell_out(builder, inputs, {});
  results.resize(output_count);
  return results;
}

Values CachedAttention::spell_out(Builder& builder, const Values& inputs, const Detours& detours) const {
  const Composer make(builder, inputs);
  Value* query = inputs[kQuery];
  Values fresh = {make.input(kKey), make.input(kValue)};
  Values cache = {make.input(kPastKey), make.input(kPastValue)};
  Value* capacity = cache[0] != nullptr ? make.extent(cache[0], 2) : make.ints({0});
  Value* added = fresh[0] != nullptr ? make.extent(fresh[0], 2) : make.ints({0});
  // Where only a run gives the lengths, this refuses values that are not as many as their keys.
  for (Values* pair : {&fresh, &cache}) {
    Value*& values = (*pair)[1];
    if (values == nullptr) continue;
    values = make.reshape_to(values, {make.extents(values, 0, 2), make.extent((*pair)[0], 2), make.extent(values, 3)});
  }
  Value* grown = make.plus(capacity, added);
  const bool is_full = make.input(kLengths) == nullptr;
  Value* starts = is_full ? make("Expand", {capacity, make.extent(query, 0)}) : inputs[kStarts];
  Value* lengths = is_full ? make.plus(starts, added) : inputs[kLengths];
  if (make.input(kCos) != nullptr) {
    Value* positions = make.input(kPositions);
    if (positions == nullptr) positions = make.plus(make.unsqueeze(starts, {1}), make.positions(query, 2));
    const auto rotated = [&](Value* heads) {
      Value* own = for_tokens_of(make, positions, heads);
      return rotate_heads(make, heads, 1, make("Gather", {inputs[kCos], own}), make("Gather", {inputs[kSin], own}),
                          interleaved);
    };
    query = rotated(query);
    if (fresh[0] != nullptr) fresh[0] = rotated(fresh[0]);
  }

  // A layer that borrows another's cache has queries, but no keys of its own.
  Value* kept = make("Where", {make("Equal", {added, make.integer(0)}), lengths, starts});
  Value* bias = make.input(kBias);
  Value* dropped = nullptr;
  if (slides) {
    // From here on, positions count from the past's first row.
    Value* base = first_position(make, kept, capacity, window);
    dropped = make("Sub", {first_position(make, lengths, capacity, window), base});
    for (Value** positions : {&starts, &lengths, &kept}) *positions = make("Sub", {*positions, base});
    if (bias != nullptr) bias = shifted(make, bias, 3, base, grown);
  }
  Value* total = slides || is_full ? grown : make.input(kTotal) != nullptr ? inputs[kTotal] : capacity;
  AppendToCache append;
  append.window = slides ? window : 0;
  Values results(3, nullptr);
  for (size_t side : {0, 1}) {
    if (fresh[side] != nullptr) {
      Value* stored = detours.store ? detours.store(fresh[side], side) : fresh[side];
      if (cache[side] != nullptr) stored = make.cast(stored, cache[side]->dtype());
      Value*& present = results[kPresentKey + side];
      present = cache[side] = builder.add(append, {stored, kept, total, cache[side], lengths});
      if (slides) {
        // Appending nothing clears the rows after the last.
        present = builder.add(AppendToCache(), {make.slice(stored, 2, 0, 0), make("Sub", {lengths, dropped}), capacity,
                                                shifted(make, present, 2, dropped, capacity)});
      }
    }
    cache[side] = make.cast(detours.load ? detours.load(cache[side], side) : cache[side], query->dtype());
  }

  DotProductAttention core{.scale = scale, .softcap = softcap};
  if (bias != nullptr) {
    Value* keys = make.extent(cache[0], 2);
    core.bias = pad_last_axis(make, make("Slice", {bias, make.ints({0}), keys, make.ints({3})}), keys, 0);
  }
  core.add_mask(make,
                visible_keys(make, query, cache[0], make.unsqueeze(starts, {1, 2, 3}), window - 1, is_causal ? 0 : -1));
  core.add_mask(make, leading_keys(make, cache[0], lengths));
  if (Value* sinks = make.input(kSinks)) add_sinks(make, core, query, cache, sinks);
  if (detours.scores == nullptr) {
    results[kY] = core.build(make, query, cache[0], cache[1]);
  } else {
    const DotProductAttention::Result steps = core.spell_out(make, query, cache[0], cache[1]);
    results[kY] = steps.output;
    *detours.scores = steps.scores;
  }
  return results;
}

Values CachedAttention::add_to(Builder& builder, Values inputs, const Detours& detours) const {
  inputs.resize(kInputCount);
  const Composer make(builder, inputs);
  for (size_t input : {kQuery, kKey, kValue}) {
    if (inputs[input] != nullptr) require_heads(inputs[input]);
  }
  const DType dtype = inputs[kQuery]->dtype();
  const DType working = DotProductAttention::working_dtype(inputs[kQuery]);
  for (size_t input : {kQuery, kKey, kValue, kCos, kSin, kBias, kSinks}) {
    inputs[input] = make.cast(inputs[input], working);
  }
  for (size_t input : {kStarts, kLengths, kPositions}) inputs[input] = make.cast(inputs[input], DType::kInt64);
  Values results =
      detours.store || detours.load || detours.scores != nullptr
          ? spell_out(builder, inputs, detours)
          : builder.add_multi(std::make_shared<CachedAttention>(*this), inputs, inputs[kKey] != nullptr ? 3 : 1);
  for (size_t i = 0; i < results.size(); ++i) {
    if (i == kY || (inputs[kPastKey] == nullptr && !detours.store)) results[i] = make.cast(results[i], dtype);
  }
  return results;
}

double CachedAttention::flops(const Evaluation& shapes) const {
  const Shape& query = shapes.input(kQuery).shape;
  const Shape& cache = (shapes.has(kKey) ? shapes.output(kPresentValue) : shapes.input(kPastValue)).shape;
  const auto keys = static_cast<double>(window > 0 ? std::min(window, cache[2]) : cache[2]);
  const double unseen = is_causal && window == 0 ? std::min(keys, static_cast<double>(query[2] - 1)) / 2 : 0;
  return 2.0 * static_cast<double>(query.product(0, 3)) * (keys - unseen) * static_cast<double>(query[3] + cache[3]);
}

void register_cached_attention_ops(OpRegistry& registry) { registry.add<CachedAttention, AppendToCache>(); }

}  // namespace fractile
