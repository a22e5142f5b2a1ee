#include "backends/harness.hpp"

namespace fractile {
namespace {

TEST(ExpertsProvider, FloatWeights) {
  const KernelCase options{.offers = {"experts"}};
  check_simd("fractile.Experts(f32[1,9], f32[1,4], f32[28,9]{...}, f32[36,7]{...})", options);
  check_simd(
      "fractile.Experts(f32[N,5,16], f32[15,3], f32[60,16]{...}, f32[48,10]{...}, f32[3,20]{...}, f32[3,16]{...}) "
      "{k = 2, function = \"silu\", gate = \"interleaved\", alpha = 1.7, beta = 1.0, limit = 0.5}",
      options);
  check_simd(
      "fractile.Experts(f32[211,64], f32[211,3], f32[384,64]{...}, f32[192,64]{...}, f32[3,128]{...}, f32[3,64]{...}, "
      "f32[211,3]) {k = 2, function = \"gelu_tanh\", gate = \"halves\"}",
      options);
}

TEST(ExpertsProvider, Codes) {
  check_simd(R"(
    graph(%x: f32[21,64], %scores: f32[21,3]) {
      %up = fractile.DequantizeExperts(u8[3,96,32]{...}, f32[3,96,2]{...}, u8[3,96,1]{...})
      %down = fractile.DequantizeExperts(u8[3,64,48]{...}, f32[3,64]{...}) {bits = 8}
      %y = fractile.Experts(%x, %scores, %up, %down) {k = 2, normalize = 1, function = "silu", gate = "interleaved"}
      return %y
    })",
             {.offers = {"experts.nbits"}});
}

}  // namespace
}  // namespace fractile
