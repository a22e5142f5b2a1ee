#pragma once

#include "base/platform/threads.hpp"
#include "base/shape.hpp"

namespace fractile::kernels {

// One matrix per batch and head, in elements. A stride of 0 broadcasts.
struct HeadStrides {
  int64_t batch = 0;
  int64_t head = 0;
  int64_t row = 0;
  int64_t column = 1;
};

// output = softmax((fill != 0 ? fill : scale * query key^T) + mask) value, for each batch and head.
struct AttentionProblem {
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t kv_heads = 1;  // Divides `heads`. Consecutive query heads share a key and value head.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t head_size = 0;
  int64_t value_size = 0;
  float scale = 1;

  HeadStrides query;   // [queries, head_size]
  HeadStrides key;     // [keys, head_size]. A transposed key has a row stride of 1; any other, a column stride of 1.
  HeadStrides value;   // [keys, value_size], with a column stride of 1.
  HeadStrides output;  // [queries, value_size], with a column stride of 1.
  bool has_mask = false;
  HeadStrides mask;  // [queries, keys]
  bool has_fill = false;
  HeadStrides fill;  // [queries, keys]

  // As the attributes of FusedAttention.
  bool zero_masked_rows = false;
  bool zero_nan_weights = false;
};

struct AttentionOperands {
  const float* query = nullptr;
  const float* key = nullptr;
  const float* value = nullptr;
  const float* mask = nullptr;
  float* output = nullptr;
  const float* fill = nullptr;
};

// Those of one head. `index` counts through the heads of each batch.
AttentionOperands head_of(const AttentionProblem& problem, const AttentionOperands& operands, int64_t index);

// Writes the output of a query whose weights sum to `total`, which is zero or NaN.
void write_weightless_row(const AttentionProblem& problem, const AttentionOperands& head, int64_t query, float total);

// Zero times NaN is NaN, so a weight of zero does not hide a value. If a value that must be ignored could show, this
// points the head at a copy of its values in which that one is zero.
void hide_unseen_values(AttentionProblem& problem, AttentionOperands& head, float* copy);
int64_t value_copy_floats(const AttentionProblem& problem);

// Never stores the score matrix, nor more than a tile of the keys and values.
class Attention {
 public:
  // One way to compute attention.
  struct Method {
    // Computes queries [first, first + count) of the head that `head` points at.
    void (*routine)(const AttentionProblem&, const AttentionOperands& head, int64_t first, int64_t count,
                    float* scratch);
    int64_t grain;        // It computes this many queries at once, whether or not they exist.
    int64_t max_queries;  // In one call.
    int64_t scratch_floats;
    bool waits_for_memory = false;  // Then a head is split only for threads that would have none.
  };

  Attention(const AttentionProblem& problem, Threads threads);
  static double estimate_ns(const AttentionProblem& problem);  // On one thread.

  size_t workspace_bytes() const { return threads_.count() * method_.scratch_floats * sizeof(float); }
  // The workspace is aligned to kAlignment.
  void run(const AttentionOperands& operands, void* workspace) const;

 private:
  AttentionProblem problem_;
  Threads threads_;
  Method method_;
  int64_t tiles_;  // Per head.
};

}  // namespace fractile::kernels
