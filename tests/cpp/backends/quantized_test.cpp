#include <cmath>

#include "backends/harness.hpp"
#include "base/text.hpp"

namespace fractile {
namespace {

constexpr std::pair<double, double> kScales{0.01, 0.02};

TEST(QuantizedProvider, IntegerMatrixProducts) {
  const KernelCase exact{.offers = {"gemm.integer"}};
  check_simd("MatMulInteger(u8[5], i8[5,3]{...})", exact);
  check_simd("MatMulInteger(u8[N,7,131], i8[131,97]{...}, u8[], i8[97]{...})", exact);
  check_simd("MatMulInteger(i8[11,64], u8[64,33]{...}, i8[], u8[])", exact);
  check_simd("MatMulInteger(u8[200,160], u8[160,80]{...})", exact);
  // Two such products would saturate a 16-bit sum.
  check_simd("MatMulInteger(u8[2,300], i8[300,8]{...})",
             {.offers = {"gemm.integer"}, .values = {{0, {255}}, {1, {-128, 127}}}});
  for (const std::string_view type : {"u8", "i8"}) {
    check_simd(text("QLinearMatMul({0}[13,70], f32[], {0}[], i8[70,41]{{...}}, f32[41], i8[41], f32[], {0}[])", type),
               {.offers = {"gemm.integer"}, .ranges = {{1, kScales}, {4, kScales}, {6, {0.3, 0.4}}}});
  }
  check_simd(R"(graph(%q: u8[2,9,50], %scale: f32[], %zero: u8[], %residual: f32[2,9,70]) {
      %x = DequantizeLinear(%q, %scale, %zero)
      %w = DequantizeLinear(i8[50,70]{...}, f32[70]{...}, i8[70]{...})
      %y = fractile.FusedMatMul(%x, %w, f32[70]{...}, %residual) {activation = "gelu", alpha = 0.5}
      return %y })",
             {.offers = {"gemm.integer"}, .ranges = {{1, kScales}, {4, kScales}}});
}

TEST(QuantizedProvider, IntegerConvolutions) {
  const KernelCase exact{.offers = {"conv.integer"}};
  check_simd("ConvInteger(u8[2,3,9,8], u8[20,3,3,2]{...}, u8[], u8[20]) {strides = [2,1], pads = [0,1,2,5]}", exact);
  check_simd("ConvInteger(i8[N,70,5,3], i8[35,70,1,1]{...})", exact);
  check_simd("ConvInteger(i8[1,33,40], i8[9,33,3]{...}, i8[]) {dilations = [2], pads = [2,2]}", exact);
  check_simd(
      "QLinearConv(u8[1,32,20,20], f32[], u8[], i8[40,32,3,3]{...}, f32[40], i8[40], f32[], u8[], i32[40]) "
      "{pads = [1,1,1,1]}",
      {.offers = {"conv.integer"}, .ranges = {{1, kScales}, {4, kScales}, {6, {1, 2}}, {8, {-9000, 9000}}}});
  check_simd(R"(graph(%q: u8[2,9,5,5], %scale: f32[], %zero: u8[], %residual: f32[2,21,4,4]) {
      %x = DequantizeLinear(%q, %scale, %zero)
      %w = DequantizeLinear(i8[21,9,2,2]{...}, f32[21]{...}) {axis = 0}
      %y = fractile.FusedConv(%x, %w, f32[21]{...}, %residual) {activation = "relu"}
      return %y })",
             {.offers = {"conv.integer"}, .ranges = {{1, kScales}, {4, kScales}}});
  // With powers of two for scales and biases, no order of operations rounds differently.
  check_simd(R"(graph(%q: i8[2,9,5,5]) {
      %x = DequantizeLinear(%q, f32[]{...}, i8[]{...})
      %w = DequantizeLinear(i8[70,9,2,2]{...}, f32[70]{...}) {axis = 0}
      %y = fractile.FusedConv(%x, %w, f32[70]{...}) {activation = "relu"}
      return %y })",
             {.offers = {"conv.integer"},
              .values = {{1, {0.125}}, {4, {0.125, 0.25}}, {7, {4, -8, 0.5}}},
              .rounding = {.scheme = Encoding::Scheme::kLinear, .codes = DType::kInt8, .scale = 9, .zero_point = -37}});
}

TEST(QuantizedProvider, IntegerProductsOfTwoActivations) {
  const KernelCase exact{.offers = {"gemm.integer"}};
  check_simd("MatMulInteger(u8[N,2,37,64], u8[N,2,64,50], u8[], u8[])", exact);
  check_simd("MatMulInteger(i8[2,1,5,7], i8[3,7,4]{...}, i8[], i8[4])", exact);
  check_simd("MatMulInteger(u8[300,90], i8[90,200])", exact);
  check_simd("MatMulInteger(u8[2,3,9], i8[9])", exact);
  check_simd("MatMulInteger(u8[3,70], u8[70,88], u8[], u8[])", exact);
  check_simd("MatMulInteger(u8[2,K], i8[K,5], u8[], i8[])", {.offers = {"gemm.integer"}, .extents = {{"K", 0}}});
  check_simd("ConvInteger(u8[2,20,6,5], i8[12,10,3,3], u8[], i8[12]) {group = 2, pads = [1,1,1,1]}",
             {.offers = {"conv.integer"}});
}

TEST(QuantizedProvider, GroupedIntegerConvolutions) {
  const KernelCase exact{.offers = {"conv.integer"}};
  check_simd("ConvInteger(u8[2,70,30,33], i8[70,1,3,3]{...}, u8[], i8[70]) {group = 70, pads = [1,1,1,1]}", exact);
  check_simd(
      "ConvInteger(i8[1,17,31,9], u8[17,1,5,4]{...}, i8[]) {group = 17, strides = [2,2], dilations = [3,1], pads = "
      "[4,0,1,7]}",
      exact);
  check_simd("ConvInteger(u8[1,5,500], i8[5,1,9]{...}, u8[]) {group = 5, pads = [4,4]}", exact);
  check_simd("ConvInteger(u8[2,48,9,9], i8[48,4,3,3]{...}, u8[]) {group = 12, pads = [1,1,1,1]}", exact);
  check_simd("ConvInteger(u8[1,6,5,5], i8[18,1,3,3]{...}, u8[]) {group = 6}", exact);
  check_simd("ConvInteger(u8[1,4,5,4,6], i8[6,2,2,3,2]{...}, u8[]) {group = 2, pads = [1,0,1,0,1,2]}", exact);
  // Bands that are parts of a row, and codes near their mean, as a network has them.
  check_simd("ConvInteger(u8[1,16,3,450], i8[20,16,3,3]{...}, u8[]) {pads = [1,1,1,1]}",
             {.offers = {"conv.integer"}, .ranges = {{0, {90, 140}}, {2, {110, 120}}}});
}

TEST(QuantizedProvider, MeansOfCodes) {
  for (const std::string_view pool :
       {"GlobalAveragePool(%x)", "AveragePool(%x) {kernel_shape = [3,2], pads = [1,1,2,0], dilations = [1,2]}",
        "AveragePool(%x) {kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1], ceil_mode = 1, count_include_pad = "
        "1}"}) {
    for (const int channels : {3, 301}) {
      check_simd(
          text("graph(%q: i8[2,{},8,6]) {{ %x = DequantizeLinear(%q, f32[]{{...}}, i8[]{{...}}) %y = {} return %y }}",
               channels, pool),
          {.offers = {"codes.average"}, .ranges = {{1, kScales}}});
    }
  }
}

TEST(QuantizedProvider, WeightsOfFewBits) {
  const KernelCase options{.offers = {"gemm.nbits"}, .ranges = {{1, kScales}}};
  for (const int rows : {1, 7, 40}) {
    const auto check = [&](int k, int n, std::string_view weights, std::string_view attributes) {
      check_simd(text("graph(%x: f32[{0},{1}], %residual: f32[{0},{2}]) {{ %w = {3} "
                      "%y = fractile.FusedMatMul(%x, %w, f32[{2}]{{...}}, %residual) {{{4}}} return %y }}",
                      rows, k, n, weights, attributes),
                 options);
    };
    check(70, 75,
          "fractile.DequantizeNBits(u8[75,3,16]{...}, f32[225]{...}, u8[150]{...}) {N = 75, K = 70, block_size = 32}",
          "transposed_b = 1, activation = \"relu\"");
    check(
        256, 130,
        "fractile.DequantizeNBits(u8[130,16,16]{...}, f32[130,16]{...}) {N = 130, K = 256, bits = 8, block_size = 16}",
        "transposed_b = 1, alpha = 0.5");
    check(40, 33,
          "fractile.DequantizeNBits(u8[33,3,4]{...}, f32[99]{...}, f32[99]{...}) {N = 33, K = 40, bits = 2, block_size "
          "= 16}",
          "transposed_b = 1");
    check(40, 33, "fractile.DequantizeNBits(u8[33,5,2]{...}, f32[165]{...}) {N = 33, K = 40, bits = 2, block_size = 8}",
          "transposed_b = 1");
    check(50, 20, "DequantizeLinear(i4[50,20]{...}, f32[3,20]{...}) {axis = 0, block_size = 24}", "alpha = 2.5");
    check(50, 20, "DequantizeLinear(i8[20,50]{...}, f32[20,4]{...}, i8[20,4]{...}) {block_size = 16}",
          "transposed_b = 1");
  }
}

TEST(QuantizedProvider, QuantizesAndDequantizes) {
  const KernelCase quantize{.offers = {"quantize"}, .ranges = {{1, {0.003, 0.01}}}};
  check_simd("QuantizeLinear(f32[2,3,5,7], f32[], i8[])", quantize);
  check_simd("QuantizeLinear(f32[3,5,30000], f32[5], u8[5])", quantize);
  check_simd("QuantizeLinear(f32[40], f32[], u8[])",
             {.offers = {"quantize"}, .values = {{0, {1, 3, 5, -1, -3, 1e30, -INFINITY}}, {1, {2}}, {2, {7}}}});
  check_simd("DequantizeLinear(i8[2,3,5,7], f32[], i8[])", {.offers = {"dequantize"}, .exact = true});
  check_simd("DequantizeLinear(u8[6,37], f32[6]) {axis = 0}", {.offers = {"dequantize"}, .exact = true});
  check_simd("DequantizeLinear(i8[2,3,5,7], f32[]{...}, i8[]{...})", {.offers = {"codes"}, .exact = true});
  for (const auto& range : {std::pair(-1.0, 3.0), {1, 2}, {-2, -1}, {0, 0}}) {
    check_simd("DynamicQuantizeLinear(f32[3,5,7])",
               {.offers = {"quantize.dynamic"}, .outputs = 3, .ranges = {{0, range}}, .exact = true});
  }
  check_simd("DynamicQuantizeLinear(f32[300,1001])", {.offers = {"quantize.dynamic"}, .outputs = 3, .exact = true});
}

}  // namespace
}  // namespace fractile
