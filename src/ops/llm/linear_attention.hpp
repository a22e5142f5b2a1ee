#pragma once

#include <algorithm>

#include "ir/op.hpp"

namespace fractile {

// Each head has a state S [key size, value size]. A token decays it, adds k u^T, and reads q^T S, where u is v or,
// under the delta rule, beta * (v - S^T k). Consecutive heads of one input may share a head of another.
struct LinearAttention : Named<"LinearAttention"> {
  enum Input : size_t { kQuery, kKey, kValue, kPastState, kDecay, kBeta };
  enum class Rule { kLinear, kGated, kDelta, kGatedDelta };
  Rule update_rule = Rule::kGatedDelta;
  int64_t q_num_heads = 0;
  int64_t kv_num_heads = 0;
  int64_t v_num_heads = 0;  // 0 for kv_num_heads.
  float scale = 0;          // 0 for 1 / sqrt(key size).

  int64_t state_heads() const { return v_num_heads != 0 ? v_num_heads : kv_num_heads; }
  int64_t output_heads() const { return std::max(v_num_heads, q_num_heads); }
  double scale_for(int64_t key_size) const;

  Traits traits() const override { return {.min_inputs = 3, .max_inputs = 6, .max_outputs = 3}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;

 private:
  void check_attributes(const Inference& facts) const;
};

}  // namespace fractile
