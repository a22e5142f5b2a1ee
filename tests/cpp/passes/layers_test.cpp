#include "harness.hpp"
#include "ops/builder.hpp"

namespace fractile::testing {
namespace {

// `rest` follows %c, which has 6 channels and the extents of %r.
std::string after_conv(std::string_view rest, std::string_view conv = "Conv(%x, f32[6,2,3,3]{...})") {
  return text("graph(%x: f32[N,4,5,5], %r: f32[N,6,5,5]) {{\n %c = {} {{group = 2, pads = [1,1,1,1]}}\n {}\n }}", conv,
              rest);
}

std::string after_matmul(std::string_view rest) {
  return text("graph(%x: f32[N,S,4], %r: f32[N,S,6]) {{\n %p = MatMul(%x, f32[4,6]{{...}})\n {}\n }}", rest);
}

constexpr std::string_view kBlock = R"(
  %n = BatchNormalization(%c, f32[6]{...}, f32[6]{...}, f32[6]{...}, f32[6]{...})
  %scaled = Div(%n, f32[6,1,1]{...})
  %negated = Sub(f32[1,6,1,1]{...}, %scaled)
  %sum = Add(%r, %negated)
  %y = Clip(%sum, -0.5, 2.0)
  return %y)";

TEST(Epilogues, ConvTakesAWholeBlock) {
  expect_rewrite(after_conv(kBlock), R"(
    graph(%x: f32[N,4,5,5], %r: f32[N,6,5,5]) {
      %y = fractile.FusedConv(%x, f32[6,2,3,3]{...}, f32[6]{...}, %r) {group = 2, pads = [1,1,1,1],
           activation = "clip", activation_alpha = -0.5, activation_beta = 2.0}
      return %y
    })");
  expect_operators(after_conv(kBlock, "ConvTranspose(%x, f32[4,3,3,3]{...}, f32[6]{...})"), "FusedConv");
}

TEST(Epilogues, KeepsTheModelsNames) {
  const std::unique_ptr<Graph> graph = rewritten(after_conv(kBlock));
  const Node& fused = graph->nodes().back();
  EXPECT_EQ(fused.name, "c");
  EXPECT_EQ(join(fused.origins, " "), "c n scaled negated sum y");
  EXPECT_EQ(fused.output()->name, "y");
}

TEST(Epilogues, LargeWeightsAreScaledLater) {
  const std::string_view source = R"(
    graph(%x: f32[N,160]) {
      %p = Gemm(%x, f32[128,160]{...}, f32[128]{...}) {transB = 1, alpha = 0.5}
      %y = Mul(%p, f32[128]{...})
      return %y
    })";
  expect_rewrite(source, R"(
    graph(%x: f32[N,160]) {
      %w = Mul(f32[128,160]{...}, f32[128,1]{...})
      %y = fractile.FusedMatMul(%x, %w, f32[128]{...}) {transposed_b = 1, alpha = 0.5}
      return %y
    })");
  EXPECT_TRUE(rewritten(source)->nodes().front().output()->fact.is_deferred);
}

TEST(Epilogues, Declines) {
  expect_declined(after_conv("%y = Relu(%c)\n return %y, %c"), "Conv Relu", "is an output of the graph");
  expect_declined(after_conv("%y = Add(%c, %c)\n return %y"), "Conv Add", "has another reader");
  expect_declined(after_conv("%a = Relu(%c)\n %y = Add(%a, %r)\n return %y"), "FusedConv Add", "ends in an activation");
  expect_declined(after_conv("%a = Add(%c, %r)\n %y = Add(%a, %r)\n return %y"), "FusedConv Add", "has a residual");
  expect_declined(after_conv("%a = Add(%c, %r)\n %y = Mul(%a, 2.0)\n return %y"), "FusedConv Mul", "to its residual");
  expect_declined(after_conv("%y = Add(%c, f32[5]{...})\n return %y"), "Conv Add",
                  "neither a constant for each channel");
  expect_declined(after_matmul("%y = Add(%p, f32[1,1,1,6]{...})\n return %y"), "MatMul Add", "neither a constant");
  expect_declined(R"(
    graph(%x: f32[N,4], %w: f32[4,6]) {
      %p = MatMul(%x, %w)
      %y = Mul(%p, f32[6]{...})
      return %y
    })",
                  "MatMul Mul", "weights are not constant");
}

TEST(Epilogues, AnAddendThatMayWidenIsNoResidual) {
  expect_operators(R"(
    graph(%x: f32[N,4], %r: f32[M,6]) {
      %p = MatMul(%x, f32[4,6]{...})
      %y = Add(%p, %r)
      return %y
    })",
                   "MatMul Add", {{"N", 1}});
  expect_operators(R"(
    graph(%x: f32[N,4]) {
      %p = MatMul(%x, f32[4,1]{...})
      %y = Add(%p, f32[6]{...})
      return %y
    })",
                   "MatMul Add");
}

TEST(Epilogues, AnInfiniteScaleStaysOutOfTheWeights) {
  expect_operators(after_matmul("%y = Div(%p, f32[6]{1,2,0,4,5,6})\n return %y"), "MatMul Div");
}

TEST(Epilogues, KeepsPrecision) {
  expect_operators(after_matmul("%y_fp16 = Relu(%p)\n return %y_fp16"), "MatMul Relu");
  const auto source = [](std::string_view name) {
    return text("graph(%x: f32[N,4]) {{\n %{0} = MatMul(%x, f32[4,6]{{...}})\n %y = Relu(%{0})\n return %y\n }}", name);
  };
  expect_operators(source("p_fp16"), "MatMul Relu");
  const std::unique_ptr<Graph> graph = rewritten(source("p_int8"));
  ASSERT_EQ(operators_of(*graph), "FusedMatMul");
  EXPECT_EQ(graph->nodes().front().precision, Precision::kInt8);
}

TEST(Epilogues, LooksThroughATranspose) {
  expect_operators(after_matmul(R"(
    %t = Transpose(%p) {perm = [2,0,1]}
    %u = Transpose(%r) {perm = [2,0,1]}
    %scaled = Mul(%t, f32[6,1,1]{...})
    %y = Add(%scaled, %u)
    return %y)"),
                   "FusedMatMul Transpose");
}

TEST(Epilogues, LooksThroughTheReshapesAroundGemm) {
  expect_operators(R"(
    graph(%x: f32[N,S,4], %r: f32[N,S,6]) {
      %rows = Reshape(%x, [-1,4])
      %p = Gemm(%rows, f32[4,6]{...}, f32[6]{...})
      %shape = Shape(%r)
      %restored = Reshape(%p, %shape)
      %y = Add(%restored, %r)
      return %y
    })",
                   "FusedMatMul");
}

TEST(ConvPadding, TakesZerosAroundTheImageOnly) {
  const auto padded = [](std::string_view pad, std::string_view attributes = "{pads = [0,1,0,0], strides = [2,1]}") {
    return text("graph(%x: f32[N,2,5,5]) {{\n %p = {}\n %y = Conv(%p, f32[3,2,2,2]{{...}}) {}\n return %y\n }}", pad,
                attributes);
  };
  expect_operators(padded("Pad(%x, [0,0,1,2,0,0,3,0])"), "Conv");
  expect_operators(padded("Pad(%x, [1,2], 0.0, [-1])", R"({auto_pad = "VALID"})"), "Conv");
  for (std::string_view pad : {"Pad(%x, [0,0,1,1,0,0,1,1], 1.0)", "Pad(%x, [0,0,1,-1,0,0,1,1])",
                               "Pad(%x, [1,0,1,1,0,0,1,1])", R"(Pad(%x, [0,0,1,1,0,0,1,1]) {mode = "reflect"})"}) {
    expect_declined(padded(pad), "Pad Conv", "more than add zeros");
  }
  expect_declined(padded("Pad(%x, [0,0,1,1,0,0,1,1])", R"({auto_pad = "SAME_UPPER"})"), "Pad Conv",
                  "pads automatically");
}

TEST(ConvPadding, LeavesAConvolutionThatDoesNotFitInASkippedBranch) {
  Graph graph;
  graph.may_be_skipped = true;
  Builder builder(graph, Provenance());
  Value* padded = builder.add("Pad", {graph.add_input("x", {DType::kFloat32, Dims{4}}), builder.ints({1, 1})});
  Value* weights = builder.constant(zeros(DType::kFloat32, {1, 1, 3, 3}));
  graph.add_output("y", builder.add("Conv", {padded, weights}, {{"kernel_shape", std::vector<int64_t>{3, 3}}}));
  rewrite(graph, cpu_target(), {});
  EXPECT_EQ(operators_of(graph), "Pad Conv");
}

TEST(ConvPrologues, TakesAShiftOnlyWithoutPadding) {
  const auto source = [](std::string_view pads) {
    return after_conv(text(R"(
      %a = Relu(%c)
      %scaled = Mul(f32[6,1,1]{{...}}, %a)
      %shifted = Add(%scaled, f32[6,1,1]{{...}})
      %y = Conv(%shifted, f32[9,2,2,2]{{...}}, f32[9]{{...}}) {{group = 3, pads = {}}}
      return %y)",
                           pads));
  };
  expect_operators(source("[0,0,0,0]"), "FusedConv FusedConv");
  expect_declined(source("[0,1,0,0]"), "FusedConv Elementwise Conv", "padding must not be shifted");
}

TEST(Projections, JoinsThoseOfOneInput) {
  expect_operators(R"(
    graph(%x: f32[N,S,160]) {
      %q = MatMul(%x, f32[160,128]{...})
      %biased = Add(%q, f32[128]{...})
      %scaled = Mul(%biased, 0.125)
      %q_heads = Reshape(%scaled, [0,0,4,32])
      %w = Neg(f32[160,128]{...})
      %k = MatMul(%x, %w)
      %k_heads = Reshape(%k, [0,0,4,32])
      %v = MatMul(%x, f32[160,6]{...})
      %v_heads = Reshape(%v, [0,0,2,3])
      %other_int8 = MatMul(%x, f32[160,6]{...})
      %other_heads = Reshape(%other_int8, [0,0,2,3])
      return %q_heads, %k_heads, %v_heads, %other_heads
    })",
                   "FusedMatMul Split Reshape Reshape Reshape MatMul Reshape");
}

TEST(GlobalPools, ReplacesTheMeanOfEachPlane) {
  expect_operators(R"(
    graph(%x: f32[N,3,H,W]) {
      %a = ReduceMean(%x, [-1,-2]) {keepdims = 0}
      %b = ReduceMean(%x, [1,2])
      return %a, %b
    })",
                   "GlobalAveragePool Flatten ReduceMean");
}

}  // namespace
}  // namespace fractile::testing
