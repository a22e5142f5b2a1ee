// Matrix products and convolutions. tests/cpp/kernels sweeps their tile edges; these cases cover their wiring.
#include "backends/cpu/cpu.hpp"
#include "backends/harness.hpp"

namespace fractile {
namespace {

void check_conv(std::string_view node, std::vector<std::string> offers = {"conv.direct"}) {
  check_simd(node, {.offers = std::move(offers), .amplification = {{"conv.winograd4", 4}, {"conv.winograd_line", 4}}});
}

TEST(SimdMatMul, VectorsAndBroadcastBatches) {
  const std::pair<const char*, const char*> operands[] = {
      {"7", "7"},         {"7", "7,19"},        {"5,7", "7"},         {"7", "2,7,3"},      {"2,5,7", "7"},
      {"3,1,7", "7,17"},  {"2,3,5,7", "7,33"},  {"2,1,5,7", "3,7,9"}, {"5,7", "2,3,7,18"}, {"2,3,5,7", "2,1,7,9"},
      {"2,1,4", "2,4,1"}, {"2,3,1", "1,1,1,5"}, {"N,S,20", "20,65"},  {"4,0", "0,5"},      {"0,4", "4,5"},
      {"2,4,0", "2,0,5"}, {"19,37", "37,18"},   {"2,50,96", "96,130"}};
  for (const auto& [a, b] : operands) {
    check_simd(text("MatMul(f32[{}], f32[{}])", a, b), {.offers = {"gemm"}});
    check_simd(text("MatMul(f32[{}], f32[{}]{{...}})", a, b), {.offers = {"gemm.packed"}});
  }
}

TEST(SimdMatMul, Epilogues) {
  for (const char* weights : {"", "{...}"}) {
    for (int n : {15, 16, 24, 65}) {
      check_simd(text("fractile.FusedMatMul(f32[2,7,9], f32[9,{0}]{1}, f32[{0}], f32[2,7,{0}]) {{activation = relu}}",
                      n, weights));
      check_simd(
          text("fractile.FusedMatMul(f32[5,33], f32[{0},33]{1}, _, f32[5,{0}]) "
               "{{transposed_b = 1, alpha = 0.5, activation = gelu}}",
               n, weights));
    }
    // Deeper than one block of k, so that sums pass through the output.
    check_simd(
        text("fractile.FusedMatMul(f32[13,1100], f32[1100,20]{}, f32[20], f32[13,20]) {{activation = relu}}", weights));
  }
}

TEST(SimdConv, Windows) {
  check_conv("Conv(f32[N,3,H,11], f32[20,3,3,3]{...}, f32[20]{...}) {strides = [2,2], auto_pad = SAME_LOWER}");
  check_conv("Conv(f32[2,17,5,6], f32[33,17,1,1]{...})");
  check_conv("Conv(f32[1,8,7,6], f32[16,8,1,1]) {strides = [2,2]}");
  check_conv("Conv(f32[1,6,9,8], f32[9,2,2,3], f32[9]) {group = 3, dilations = [3,1], pads = [0,2,1,0]}");
  check_conv("Conv(f32[1,2,400], f32[5,2,150]{...}) {strides = [60]}");
  check_conv("Conv(f32[1,20,40], f32[1,20,7]{...}, f32[1]) {pads = [3,3]}", {"conv.dots"});
}

TEST(SimdConv, ThreeDimensions) {
  check_conv("Conv(f32[2,5,4,5,6], f32[18,5,3,2,3]{...}, f32[18]) {pads = [1,0,1,2,1,1], strides = [2,1,1]}");
  check_conv("Conv(f32[1,4,5,3,4], f32[2,2,2,1,3]) {group = 2, dilations = [2,1,1]}", {"conv.direct", "conv.dots"});
  check_conv("Conv(f32[2,16,2,3,4], f32[7,16,1,1,1]{...})");
}

TEST(SimdConv, Transposed) {
  check_conv("ConvTranspose(f32[2,5,9], f32[5,18,8]{...}, f32[18]) {strides = [4], pads = [2,2]}");
  check_conv("ConvTranspose(f32[1,6,3,4], f32[6,3,3,2]) {group = 2, strides = [2,3], output_padding = [1,0]}");
  check_conv(
      "ConvTranspose(f32[1,3,3,4], f32[3,4,3,3]{...}) {strides = [2,2], dilations = [2,3], output_shape = [10,9]}");
  check_conv("ConvTranspose(f32[1,24,3,19], f32[24,1,2,2]{...}) {strides = [2,2]}", {"conv.dots"});
}

TEST(SimdConv, EpiloguesOfEachAlgorithm) {
  for (const char* activation : {"relu", "sigmoid"}) {
    const auto check = [&](const char* inputs, const char* attributes, std::vector<std::string> offers) {
      check_conv(text("fractile.FusedConv({}) {{{}, activation = {}}}", inputs, attributes, activation),
                 std::move(offers));
    };
    check("f32[1,16,9,10], f32[19,16,3,3]{...}, f32[19], f32[1,19,9,10]", "pads = [1,1,1,1]",
          {"conv.direct", "conv.winograd2", "conv.winograd4", "conv.winograd4.lean"});
    check("f32[2,16,45], f32[17,16,7]{...}, f32[17], f32[2,17,45]", "pads = [6,6], dilations = [2]",
          {"conv.winograd_line"});
    check("f32[1,18,4,11], f32[18,1,3,3]{...}, f32[18], f32[1,18,4,11]", "pads = [1,1,1,1], group = 18",
          {"conv.depthwise"});
    check("f32[1,20,5,9], f32[20,4,3,3], _, f32[1,20,3,7]", "group = 5", {"conv.depthwise"});
    check("f32[1,9,2,20], f32[2,9,1,1]{...}, f32[2], f32[1,2,2,20]", "group = 1", {"conv.dots"});
  }
}

TEST(SimdConv, DeclinesWhatItCannotPlan) {
  for (const char* node : {"Conv(f32[1,2,5], f32[M,2,3])", "Conv(f32[1,1,2,2,2,2], f32[1,1,1,1,1,1])",
                           "Conv(f32[1,1,4], f32[1,1,1]) {strides = [1000000]}"}) {
    const Offers offers = offers_for(*simd_provider(), node);
    EXPECT_TRUE(offers.signatures.empty()) << node;
    EXPECT_EQ(offers.refusals.size(), 1) << node;
  }
}

}  // namespace
}  // namespace fractile
