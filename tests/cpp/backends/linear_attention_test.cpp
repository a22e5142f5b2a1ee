#include "backends/harness.hpp"

namespace fractile {
namespace {

TEST(LinearAttentionProvider, MatchesTheReference) {
  // Short keys and decays below zero keep the recurrence stable.
  KernelCase options{.offers = {"linear_attention"},
                     .outputs = 2,
                     .ranges = {{1, {-0.2, 0.2}}, {4, {-1, 0}}, {5, {0, 1}}},
                     .reduction_length = 64};
  check_simd(
      "LinearAttention(f32[N,4,34], f32[N,4,34], f32[N,4,140], f32[N,2,17,70], f32[N,4,34], f32[N,4,1]) "
      "{q_num_heads = 2, kv_num_heads = 2}",
      options);
  check_simd(
      "LinearAttention(f32[1,3,32], f32[1,3,16], f32[1,3,6], _, f32[1,3,2]) "
      "{q_num_heads = 4, kv_num_heads = 2, update_rule = \"gated\"}",
      options);
  check_simd(
      "LinearAttention(f32[1,40,64], f32[1,40,64], f32[1,40,256], f32[1,4,32,64], _, f32[1,40,4]) "
      "{q_num_heads = 2, kv_num_heads = 2, v_num_heads = 4, update_rule = \"delta\"}",
      options);
  options.outputs = 1;
  check_simd(
      "LinearAttention(f32[2,1,1], f32[2,1,1], f32[2,1,33]) {q_num_heads = 1, kv_num_heads = 1, update_rule = "
      "\"linear\"}",
      options);
}

}  // namespace
}  // namespace fractile
