#pragma once

#include "base/platform/threads.hpp"
#include "base/shape.hpp"

namespace fractile::kernels {

// The recurrence of the operator LinearAttention. Each count of heads divides `output_heads`.
struct LinearAttentionProblem {
  int64_t batch = 0;
  int64_t tokens = 0;
  int64_t query_heads = 0;
  int64_t key_heads = 0;
  int64_t state_heads = 0;  // Those of the values too.
  int64_t output_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  bool decays_each_row = false;  // Otherwise a head has one decay.
  bool shares_beta = false;      // Otherwise each head has its own.
  float scale = 1;
};

// The states are [batch, heads, key size, value size], and the others [batch, tokens, heads * size].
struct LinearAttentionOperands {
  const float* query;
  const float* key;
  const float* value;
  const float* past;  // This and the next two may be null.
  const float* decay;
  const float* beta;
  float* output;
  float* present;  // It may be null, or the past.
};

// The columns of a state do not depend on each other. So a task takes a strip of them through all the tokens, while it
// stays in the first-level cache.
class LinearAttention {
 public:
  LinearAttention(const LinearAttentionProblem& problem, Threads threads);

  static double estimate_ns(const LinearAttentionProblem& problem);
  size_t workspace_bytes() const;
  void run(const LinearAttentionOperands& operands, void* workspace) const;

 private:
  using Routine = void (*)(const LinearAttentionProblem&, const LinearAttentionOperands&, int64_t state, int64_t column,
                           float* scratch);

  LinearAttentionProblem problem_;
  Threads threads_;
  Routine routine_;
  int64_t strip_columns_;
  int64_t scratch_floats_;  // Of each thread.
};

}  // namespace fractile::kernels
