#pragma once

#include "ops/llm/attention.hpp"

namespace fractile {

// Rotates new queries and keys, appends the keys and values to a cache, and attends over it.
//   Q [batch, heads, queries, size]    K and V [batch, kv_heads, new keys, size], absent if the cache is only read
//   PastKey and PastValue [batch, kv_heads, capacity, size], which may be narrower floats than the others
//   Starts [batch], the position of the first query and of the first new key
//   Lengths [batch], the keys that count afterwards. Without these two, the new keys follow a full past.
//   Total, the least capacity of the present. Without Lengths, the present grows by the new keys.
//   Cos and Sin [positions, pairs]    Positions [batch, queries], which otherwise count from Starts
//   Bias, which broadcasts to [batch, heads, queries, Lengths or more]    Sinks [heads], each a score with no value
// The results are Y [batch, queries, heads, value size] and, if there is a K, PresentKey and PresentValue. Their rows
// after the new ones are zeros, or keep what they held if the present takes the place of the past.
struct CachedAttention : Named<"fractile.CachedAttention"> {
  enum Input : size_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kStarts,
    kLengths,
    kTotal,
    kCos,
    kSin,
    kPositions,
    kBias,
    kSinks,
    kInputCount
  };
  enum Output : size_t { kY, kPresentKey, kPresentValue };

  std::optional<float> scale;  // The default is 1 / sqrt(size).
  float softcap = 0;
  bool is_causal = true;
  int64_t window = 0;  // The keys that a query sees, with its own; 0 for all.
  // The cache keeps its capacity. When it is full, it drops as many of its oldest rows as the window can spare.
  bool slides = false;
  bool interleaved = false;

  Traits traits() const override {
    return {.max_inputs = kInputCount,
            .max_outputs = 3,
            .shape_inputs = 1U << kTotal,
            .kind = Traits::Kind::kFused,
            .score_inputs = 1U << kBias};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
  double flops(const Evaluation& shapes) const override;

  // What a caller changes or sees of the steps, which only plain operators allow.
  struct Detours {
    // Each gives the keys (0) or the values (1): the new ones as they are stored, and the cache as it is read.
    std::function<Value*(Value*, size_t side)> store;
    std::function<Value*(Value*, size_t side)> load;
    std::array<Value*, 4>* scores = nullptr;  // As in DotProductAttention::Result.
  };
  // Adds this operator for inputs of any float and integer types, or its steps if there is a detour. Y has the type of
  // Q, and the present that of the past.
  Values add_to(Builder& builder, Values inputs, const Detours& detours) const;
  Values add_to(Builder& builder, Values inputs) const { return add_to(builder, std::move(inputs), Detours()); }

 private:
  Values spell_out(Builder& builder, const Values& inputs, const Detours& detours) const;
};

}  // namespace fractile
