#pragma once

#include <cmath>
#include <functional>

#include "ops/composer.hpp"

// The steps that the attention operators of every domain are made of. Heads are [batch, heads, sequence, head size]
// unless a comment says otherwise.
namespace fractile {

// Accepts an attribute only at the value that switches its feature off.
template <class T>
void accept_only(AttributeVisitor& visit, std::string_view name, T off) {
  T value = off;
  visit(name, value);
  if (value != off) throw unsupported("attribute \"{}\" is {}, and only {} is supported", name, value, off);
}

void require_heads(const Value* x);
void require_shared_heads(const Dim& heads, const Dim& kv_heads);
// As many entries of axis 1 as `heads` has tokens.
Value* for_tokens_of(const Composer& make, Value* x, Value* heads);

// [batch, sequence, heads * size] to [batch, sequence, heads, size], and back.
Value* unpack_heads(const Composer& make, Value* x, int64_t heads);
Value* pack_heads(const Composer& make, Value* x);
// Exchanges the heads and the sequence.
Value* swap_heads(const Composer& make, Value* x);
// Lengthens the last axis to `extent`, an int64 tensor of one element.
Value* pad_last_axis(const Composer& make, Value* x, Value* extent, double fill);

// Which keys each query may see, as bool [..., queries, keys]; null if all. Query i stands at key `offset` + i, and
// sees `before` keys before that and `after` after it: all of them if that is negative. `offset` is null for 0, or
// broadcasts to [batch, 1, queries, 1].
Value* visible_keys(const Composer& make, Value* query, Value* key, Value* offset, int64_t before, int64_t after);
// The first lengths[b] keys of each sample, as bool [batch, 1, 1, keys].
Value* leading_keys(const Composer& make, Value* key, Value* lengths);

// Whether a query has no key, as bool [batch, heads, queries, 1]. The scores include the bias, which may be null.
Value* find_masked_rows(const Composer& make, Value* scores, Value* bias);
// Zeroes the values that `fill`, if there is one, hides from every query with -Inf.
Value* without_unseen_values(const Composer& make, Value* value, Value* fill);

// softmax(softcap(scale * Q K^T) + bias) V over the visible keys. Consecutive heads of Q share one of K and V. A query
// with no key gives zeros.
struct DotProductAttention {
  std::optional<float> scale;  // The default is 1 / sqrt(head size).
  float softcap = 0;
  DType softmax_dtype = DType::kUndefined;
  // These broadcast to [batch, heads, queries, keys].
  Value* bias = nullptr;
  Value* visible = nullptr;
  // What happens to the softmax's input and output, if anything. Both are in softmax_dtype, which must be set.
  std::function<Value*(Value*)> edit_scores;
  std::function<Value*(Value*)> edit_weights;

  struct Result {
    Value* output;
    std::array<Value*, 4> scores;  // Scaled, capped, biased and normalised.
  };

  // 16-bit floats are widened, so that the scores cannot overflow.
  static DType working_dtype(const Value* query);
  // Each passes over a null.
  void add_bias(const Composer& make, const Value* query, Value* addend);
  void add_mask(const Composer& make, Value* shown);
  // Gives [batch, queries, heads, value size], from one FusedAttention where that can compute it.
  Value* build(const Composer& make, Value* query, Value* key, Value* value) const;
  // The same from plain operators, for a caller that wants the scores.
  Result spell_out(const Composer& make, Value* query, Value* key, Value* value) const;
};

// Turns pairs of the leading elements of each head by the angles whose cosines and sines are [batch, sequence, pairs].
// `heads_axis` is 1 or 2. A pair is two neighbours if `interleaved`, else one from each half.
Value* rotate_heads(const Composer& make, Value* x, int64_t heads_axis, Value* cosines, Value* sines, bool interleaved);

// The attributes that both RotaryEmbedding operators have. X is heads, or [batch, sequence, heads * size].
struct Rotary {
  bool interleaved = false;
  int64_t num_heads = 0;
  int64_t rotary_embedding_dim = 0;  // 0 for the whole head.

  void attributes(AttributeVisitor& visit);
  Value* apply(const Composer& make, Value* x, Value* cosines, Value* sines) const;
};

}  // namespace fractile
