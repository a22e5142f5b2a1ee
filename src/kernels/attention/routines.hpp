#pragma once

#include "kernels/attention/attention.hpp"

namespace fractile::kernels {

// One way to compute attention, on the active instruction set.
struct AttentionMethod {
  Attention::Routine routine;
  int64_t grain;        // Queries that it computes at once, whether or not they exist.
  int64_t max_queries;  // In one call.
  int64_t scratch_floats;
};

// A few queries run at the speed at which the keys and values can be read, and many at that of a matrix product.
AttentionMethod attention_method(const AttentionProblem& problem, bool few_queries);

}  // namespace fractile::kernels
