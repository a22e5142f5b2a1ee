#include "graph_text.hpp"
#include "harness.hpp"

namespace fractile::testing {
namespace {

constexpr std::string_view kSplitHeads = R"(
  graph(%x: f32[N,S,8]) {
    %y = Relu(%x)
    %shape = Shape(%y)
    %n = Gather(%shape, [0])
    %s = Gather(%shape, [1])
    %target = Concat(%n, %s, [2,4]) {axis = 0}
    %z = Reshape(%y, %target)
    return %z
  })";

TEST(ShapeArithmetic, SpellsCopiedExtentsAsZeros) {
  expect_rewrite(kSplitHeads, R"(
    graph(%x: f32[N,S,8]) {
      %y = Relu(%x)
      %z = Reshape(%y, [0,0,2,4])
      return %z
    })");
  expect_same_results(kSplitHeads, {{"S", 0}});
  EXPECT_EQ(operators_of(*rewritten(kSplitHeads, {.fuse = false})), "Relu Reshape");
  EXPECT_EQ(operators_of(*rewritten(kSplitHeads, {.pass_limit = 0})), "Relu Shape Gather Gather Concat Reshape");
}

TEST(ShapeArithmetic, ReadsExtentsFromTheInputs) {
  expect_rewrite(R"(
    graph(%x: f32[N,S], %past: f32[N,P]) {
      %all = Concat(%past, %x) {axis = 1}
      %shape = Shape(%all)
      %length = Gather(%shape, 1)
      %twice = Mul(%length, 2)
      return %twice
    })",
                 R"(
    graph(%x: f32[N,S], %past: f32[N,P]) {
      %twice = fractile.ShapeValues(%past, %x) {values = ["2*x0_1+2*x1_1"]}
      return %twice
    })");
}

TEST(ShapeArithmetic, KeepsComparisonsThatOnlyARunDecides) {
  expect_operators(R"(
    graph(%x: f32[N,S]) {
      %shape = Shape(%x)
      %is_one = Equal(%shape, 1)
      %y = Where(%is_one, [9,9], %shape)
      return %y
    })",
                   "ShapeValues Equal Where");
}

TEST(ShapeArithmetic, StridesInARowGiveOneQuotient) {
  const std::string_view source = R"(
    graph(%x: f32[1,1,H]) {
      %a = MaxPool(%x) {kernel_shape = [3], strides = [2], pads = [1,1]}
      %b = MaxPool(%a) {kernel_shape = [4], strides = [3], pads = [2,2]}
      %shape = Shape(%b)
      return %shape
    })";
  EXPECT_EQ(to_string(*rewritten(source)->outputs()[0].value->fact.values), "[1,1,floor(H+7,6)]");
  for (int64_t extent = 1; extent < 14; ++extent) expect_same_results(source, {{"H", extent}});
}

TEST(Simplify, RemovesWhatChangesNothing) {
  expect_operators(R"(
    graph(%x: f32[N,4]) {
      %a = Mul(f32[4]{1,1,1,1}, %x)
      %b = Add(%a, 0.0)
      %c = Div(%b, 1.0)
      %d = Cast(%c) {to = 1}
      %e = Transpose(%d) {perm = [0,1]}
      %f = Expand(%e, [1,4])
      %g = Slice(%f, [0], [9], [1])
      %h = Pad(%g, [0,0,0,0])
      %i = Reshape(%h, [-1,4])
      %j = Concat(%i) {axis = 0}
      %dead = Exp(%j)
      %y = Sin(%j)
      return %y
    })",
                   "Sin");
}

TEST(Simplify, AddsNoZerosOfTheSameShape) {
  expect_operators(R"(
    graph(%x: f32[N,4]) {
      %shape = Shape(%x)
      %zeros = ConstantOfShape(%shape)
      %ones = Expand(1.0, %shape)
      %a = Add(%zeros, %x)
      %b = Mul(%a, %ones)
      %y = Sin(%b)
      return %y
    })",
                   "Sin");
}

TEST(Simplify, KeepsWhatOnlyLooksIdle) {
  const auto expect_kept = [](std::string_view node, std::string_view op) {
    expect_operators(text("graph(%x: f32[N,4]) {{\n %y = {}\n return %y\n }}", node), op);
  };
  expect_kept("Add(%x, f32[1,1,1]{0})", "Add");
  expect_kept("Mul(%x, f32[4]{1,1,2,1})", "Mul");
  expect_kept("Sub(0.0, %x)", "Sub");
  expect_kept("Div(1.0, %x)", "Div");
  expect_kept("Slice(%x, [-1], [-9], [1], [-1])", "Slice");
  expect_kept("Pad(%x, [0,1,0,-1])", "Pad");
}

TEST(Simplify, CancelsOnlyLosslessCasts) {
  const auto round_trip = [](std::string_view type, DType from, DType through) {
    return text("graph(%x: {}[64]) {{\n %a = Cast(%x) {{to = {}}}\n %b = Cast(%a) {{to = {}}}\n return %b\n }}", type,
                static_cast<int>(through), static_cast<int>(from));
  };
  expect_operators(round_trip("f32", DType::kFloat32, DType::kFloat64), "");
  expect_operators(round_trip("i32", DType::kInt32, DType::kInt64), "");
  expect_operators(round_trip("bool", DType::kBool, DType::kFloat32), "");
  expect_operators(round_trip("f32", DType::kFloat32, DType::kFloat16), "Cast Cast");
  expect_operators(round_trip("f16", DType::kFloat16, DType::kBFloat16), "Cast Cast");
  expect_operators(round_trip("i32", DType::kInt32, DType::kFloat32), "Cast Cast");
  expect_operators(round_trip("i32", DType::kInt32, DType::kUInt64), "Cast Cast");
  expect_operators(round_trip("i32", DType::kInt32, DType::kBool), "Cast Cast");
}

TEST(Simplify, MergesViews) {
  expect_rewrite(R"(
    graph(%x: f32[N,3,4,5]) {
      %a = Transpose(%x) {perm = [0,2,3,1]}
      %b = Transpose(%a) {perm = [1,0,2,3]}
      %c = Flatten(%x)
      %d = Reshape(%c, [0,6,10])
      return %b, %d
    })",
                 R"(
    graph(%x: f32[N,3,4,5]) {
      %b = Transpose(%x) {perm = [2,0,3,1]}
      %d = Reshape(%x, [0,6,10])
      return %b, %d
    })");
}

TEST(Simplify, MergedReshapesKeepALiteralZero) {
  expect_same_results(R"(
    graph(%x: f32[3,0,4]) {
      %a = Reshape(%x, [12,0]) {allowzero = 1}
      %b = Reshape(%a, [0,5,0]) {allowzero = 1}
      %c = Reshape(%a, [0,12]) {allowzero = 1}
      return %b, %c
    })");
}

TEST(CommonSubexpressions, MergesEqualNodesOnly) {
  expect_operators(R"(
    graph(%x: f32[N,4]) {
      %a = ReduceSum(%x, [1])
      %b = ReduceSum(%x, [1])
      %other_axis = ReduceSum(%x, [0])
      %other_attribute = ReduceSum(%x, [1]) {keepdims = 0}
      %c_fp16 = ReduceSum(%x, [1])
      return %a, %b, %other_axis, %other_attribute, %c_fp16
    })",
                   "ReduceSum ReduceSum ReduceSum ReduceSum");
  EXPECT_EQ(operators_of(*rewritten(R"(
    graph(%x: f32[4]) {
      %a = RandomUniformLike(%x)
      %b = RandomUniformLike(%x)
      return %a, %b
    })")),
            "RandomUniformLike RandomUniformLike");
}

TEST(WidenHalves, RoundsOnlyAtTheEndsAndAtTheModelsCasts) {
  const std::string_view source = R"(
    graph(%x: f32[N,8], %ids: i64[N]) {
      %half = Cast(%x) {to = 10}
      %rows = Gather(f16[2,4]{...}, %ids)
      %product = MatMul(%half, f16[8,4]{...})
      %sum = Add(%product, %rows)
      %y = Transpose(%sum)
      return %y
    })";
  EXPECT_EQ(to_text(*rewritten(source), TextStyle::kStructure), to_text(*parse(R"(
    graph(%x: f32[N,8], %ids: i64[N]) {
      %half = Cast(%x) {to = 10}
      %rows = Gather(f16[2,4]{...}, %ids)
      %a = Cast(%half) {to = 1}
      %b = Cast(%rows) {to = 1}
      %sum = fractile.FusedMatMul(%a, f32[8,4]{...}, _, %b)
      %t = Transpose(%sum)
      %y = Cast(%t) {to = 10}
      return %y
    })"),
                                                                        TextStyle::kStructure));
  expect_same_results(source, {}, 2e-3);
}

TEST(WidenHalves, LeavesNodesThatMustRound) {
  expect_operators(R"(
    graph(%x: f16[N,8]) {
      %a_fp16 = Mul(%x, %x)
      %b_fp16 = Exp(%a_fp16)
      return %b_fp16
    })",
                   "Mul Exp");
}

TEST(Rewrite, MergesALongChainAndKeepsItsOrigins) {
  constexpr size_t kLength = 20'001;
  std::string source = "graph(%v0: f32[2,3]) {\n";
  for (size_t i = 0; i < kLength; ++i) source += text("%v{} = Add(%v{}, 1.0)\n", i + 1, i);
  source.replace(source.find("Add(%v0, 1.0)"), 13, "MatMul(%v0, f32[3,2]{...})");
  const std::unique_ptr<Graph> graph = rewritten(source + text("return %v{}\n}}", kLength));
  ASSERT_EQ(operators_of(*graph), "FusedMatMul");
  EXPECT_EQ(graph->nodes().front().origins.size(), kLength);
}

}  // namespace
}  // namespace fractile::testing
