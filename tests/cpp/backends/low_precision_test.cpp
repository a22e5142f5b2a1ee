#include <algorithm>
#include <cmath>

#include "backends/cpu/cpu.hpp"
#include "backends/harness.hpp"
#include "base/text.hpp"

namespace fractile {
namespace {

void check_narrow(std::string_view family, std::string_view node) {
  check_simd(node, {.offers = {text("{}.bf16", family)}, .precision = Precision::kBFloat16});
  check_simd(node, {.offers = {text("{}.int8", family)}, .precision = Precision::kInt8});
  check_simd(node, {.offers = {text("{}.int16", family)}, .precision = Precision::kInt16});
  check_simd(node, {.offers = {text("{}.int7", family)}, .precision = Precision::kInt7});
  check_simd(node, {.offers = {text("{}.int4", family)}, .precision = Precision::kInt4});
}

bool offers_narrow(std::string_view node, Precision precision) {
  const Offers offers = offers_for(*simd_provider(), node, {.precision = precision});
  return std::ranges::any_of(offers.signatures, [](const Signature& s) { return s.precision != Precision::kFloat32; });
}

TEST(NarrowProvider, MatrixProducts) {
  check_narrow("gemm", "MatMul(f32[40], f32[40,5]{...})");
  check_narrow("gemm", "MatMul(f32[N,7,131], f32[131,97]{...})");
  check_narrow("gemm",
               "fractile.FusedMatMul(f32[11,64], f32[33,64]{...}, f32[33]{...}) {transposed_b = 1, alpha = 0.5}");
  check_narrow("gemm",
               "fractile.FusedMatMul(f32[2,151,144], f32[144,80]{...}, f32[80]{...}, f32[2,151,80]) "
               "{activation = \"gelu\"}");
}

TEST(NarrowProvider, Convolutions) {
  check_narrow("conv", "Conv(f32[2,17,5,7], f32[35,17,1,1]{...}, f32[35]{...})");
  check_narrow("conv", "Conv(f32[2,32,7,6], f32[9,32,1,1]{...}) {strides = [2,3], pads = [1,4,2,0]}");
  check_narrow("conv",
               "Conv(f32[N,19,9,8], f32[20,19,3,2]{...}) {strides = [2,1], dilations = [1,3], pads = [0,1,2,5]}");
  check_narrow("conv", "Conv(f32[1,140,90], f32[16,140,3]{...}) {auto_pad = \"SAME_UPPER\"}");
  check_narrow("conv",
               "fractile.FusedConv(f32[1,32,20,20], f32[40,32,3,3]{...}, f32[40]{...}, f32[1,40,20,20]) "
               "{pads = [1,1,1,1], activation = \"sigmoid\"}");
  check_simd("Conv(f32[1,3,17,37], f32[16,3,7,7]{...}) {strides = [2,2], pads = [3,3,3,3]}",
             {.offers = {"conv.bf16"}, .precision = Precision::kBFloat16});
  check_simd("Conv(f32[1,3,8,8], f32[16,3,3,3]{...})", {.offers = {"conv.bf16"}, .precision = Precision::kInt8});
}

TEST(NarrowProvider, Attention) {
  KernelCase options{.offers = {"attention.bf16"}, .precision = Precision::kBFloat16};
  check_simd("fractile.FusedAttention(f32[1,2,3,8], f32[1,2,30,8], f32[1,2,30,8])", options);
  check_simd("fractile.FusedAttention(f32[2,4,29,17], f32[2,2,67,17], f32[2,2,67,70]) {scale = 0.25}", options);
  check_simd("fractile.FusedAttention(f32[1,2,101,32], f32[1,2,131,32], f32[1,2,131,32], f32[1,1,1,131])", options);
  options.values[3] = {0, -INFINITY, 1};
  check_simd("fractile.FusedAttention(f32[1,1,25,8], f32[1,1,32,8], f32[1,1,32,8], f32[25,32])", options);
  for (const int zero : {0, 1}) {
    check_simd(text("fractile.FusedAttention(f32[1,1,25,8], f32[1,1,33,8], f32[1,1,33,8], f32[25,1]) "
                    "{{zero_masked_rows = {}}}",
                    zero),
               options);
  }
}

TEST(NarrowProvider, NarrowsOnlyWhatIsAllowed) {
  EXPECT_TRUE(offers_narrow("MatMul(f32[4,32], f32[32,8]{...})", Precision::kInt8));
  EXPECT_FALSE(offers_narrow("MatMul(f32[4,32], f32[32,8]{...})", Precision::kFloat32));
  EXPECT_FALSE(offers_narrow("MatMul(f32[4,32], f32[32,8])", Precision::kInt8));
  EXPECT_FALSE(offers_narrow("Conv(f32[1,32,8,8], f32[32,1,3,3]{...}) {group = 32}", Precision::kBFloat16));
}

}  // namespace
}  // namespace fractile
