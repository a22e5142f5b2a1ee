#pragma once

#include "kernels/attention/attention.hpp"
#include "kernels/gemm/low_precision/records.hpp"

namespace fractile::kernels {

// Attention whose queries, keys, values and softmax weights are rounded to bfloat16. Each thread packs one head's keys
// and values, and then takes a few queries at a time through all of them.
class BFloat16Attention {
 public:
  // Packing does not pay for a few queries.
  static bool applies(const AttentionProblem& problem);

  BFloat16Attention(const AttentionProblem& problem, Threads threads);

  double estimate_ns() const { return estimate_ns_; }  // On one thread.
  size_t workspace_bytes() const { return threads_.count() * scratch_bytes_; }
  void run(const AttentionOperands& operands, void* workspace) const;

  // Turns a tile's scores, [panel][row][column], into rows of weights, and gives the sum of each.
  struct Softmax {
    const AttentionProblem& problem;
    const PanelForm& keys;
    int64_t rows;
    const float* scores;
    const float* mask;  // Of the first row.
    const float* fill;  // The same.
    float* weights;
    int64_t weights_stride;
    float* totals;
  };
  struct Routines {
    void (*softmax)(const Softmax& tile);
    void (*store_row)(const float* sums, int64_t size, float factor, float* to);
  };

 private:
  struct Scratch;

  void attend(AttentionOperands head, Range queries, const Scratch& scratch) const;
  void attend_tile(const AttentionProblem& p, const AttentionOperands& head, int64_t first, int rows,
                   const Scratch& scratch) const;

  const RecordRoutines* narrow_ = &record_routines();
  const ProductKernels* products_ = &product_kernels();
  Routines routines_;
  AttentionProblem problem_;
  PanelForm keys_;
  PanelForm values_;
  int64_t blocks_;  // Of queries, in each head.
  size_t scratch_bytes_;
  double estimate_ns_;
  Threads threads_;
};

}  // namespace fractile::kernels
