#pragma once

#include "kernels/attention/attention.hpp"
#include "kernels/attention/cached_routines.hpp"

namespace fractile::kernels {

// Appends new keys and values to a cache, and attends over it, as the operator CachedAttention describes. Nothing here
// depends on how many tokens the cache holds or has room for.
struct CachedAttentionProblem {
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t kv_heads = 1;  // Divides `heads`.
  int64_t queries = 0;
  int64_t new_keys = 0;
  int64_t head_size = 0;
  int64_t value_size = 0;
  DType cache_dtype = DType::kFloat32;  // Or float16.

  HeadStrides query;  // Each of these has a column stride of 1.
  HeadStrides key;
  HeadStrides value;

  float scale = 1;
  float softcap = 0;
  bool is_causal = true;
  int64_t window = 0;   // The keys that a query sees, with its own; 0 for all.
  bool slides = false;  // The cache forgets what has left the window.

  int64_t rotary_pairs = 0;
  bool is_interleaved = false;
};

// Keys and values are dense: [batch, kv_heads, capacity, size].
struct CachedAttentionOperands {
  const float* query = nullptr;
  const float* key = nullptr;
  const float* value = nullptr;
  float* output = nullptr;  // [batch, queries, heads, value_size]

  const void* past_key = nullptr;
  const void* past_value = nullptr;
  int64_t past_capacity = 0;
  // Null if the past is only read. One that is at the address of its past must have the same capacity, unless there is
  // one head in all; it is then updated in place.
  void* present_key = nullptr;
  void* present_value = nullptr;
  int64_t present_capacity = 0;

  // For each sample. Both are null if the new keys follow a full past.
  const int64_t* starts = nullptr;
  const int64_t* lengths = nullptr;

  const float* cosines = nullptr;  // [angle_rows, rotary_pairs]
  const float* sines = nullptr;
  int64_t angle_rows = 0;
  const int64_t* positions = nullptr;  // [batch, queries], or null to count from `starts`.

  const float* bias = nullptr;
  HeadStrides bias_strides;  // With a column stride of 1.
  int64_t bias_columns = 0;
  const float* sinks = nullptr;  // [heads]
};

// A causal query's result has the same bits whatever else is in its run, so long as the run stays on the same side of
// kMostStepQueries. Products that round their inputs to 8 bits would turn a last bit into another token.
class CachedAttention {
 public:
  // Up to this many queries are each taken as a decoding step. More are a prompt.
  static constexpr int64_t kMostStepQueries = 8;

  CachedAttention(const CachedAttentionProblem& problem, Threads threads);
  // On one thread, over a cache that holds `keys` tokens.
  static double estimate_ns(const CachedAttentionProblem& problem, int64_t keys);

  size_t workspace_bytes() const { return workspace_bytes_; }
  // The workspace is aligned to kAlignment. Throws, before it writes anything, if a length or a position does not fit.
  void run(const CachedAttentionOperands& operands, void* workspace) const;

 private:
  class Run;

  CachedAttentionProblem problem_;
  Threads threads_;
  CacheRoutines routines_;
  ElementCast narrow_;
  ElementCast widen_;

  // The queries that share a key head are its rows, token by token. A unit of work is one tile of them, and lies in
  // one band. A band is the rows of a step's token, or all those of a prompt.
  bool is_step_;
  int64_t band_rows_;
  int64_t band_tiles_;
  int64_t tile_rows_;
  int64_t tiles_;
  int64_t units_;
  // Where a lone step's units are too few to go round the threads, each one's keys are split too.
  int64_t split_step_;
  int64_t most_splits_;

  int64_t partial_floats_;  // Of one split.
  int64_t worker_floats_;
  int64_t staged_rows_;  // For each head of a sliding cache.
  size_t partials_offset_;
  size_t counters_offset_;
  size_t staged_offset_;
  size_t workspace_bytes_;
};

}  // namespace fractile::kernels
