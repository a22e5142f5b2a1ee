#include "harness.hpp"

namespace fractile::testing {
namespace {

constexpr std::string_view kPlainScores = "%kt = Transpose(%k) {perm = [0,1,3,2]}\n %s = MatMul(%q, %kt)\n";
constexpr std::string_view kPlainEnd = "%p = Softmax(%masked)\n %o = MatMul(%p, %v)\n return %o";

std::string attention(std::string_view mask_type, std::string_view steps, std::string_view end = kPlainEnd) {
  return text("graph(%q: f32[N,2,S,4], %k: f32[N,2,T,4], %v: f32[N,2,T,6], %mask: {}) {{\n {}{}\n {}\n }}", mask_type,
              kPlainScores, steps, end);
}

TEST(Attention, FusesScalesOnBothSidesACacheAndTheGuard) {
  expect_rewrite(R"(
    graph(%q: f32[N,2,S,4], %new: f32[N,2,S,4], %past: f32[N,2,P,4], %visible: bool[N,1,S,P+S]) {
      %k = Concat(%past, %new) {axis = 2}
      %flat = Reshape(%k, [-1,0,0,0])
      %kt = Transpose(%flat) {perm = [0,1,3,2]}
      %a = Mul(%q, f32[1]{0.5})
      %b = Mul(%kt, 0.5)
      %s = MatMul(%a, %b)
      %mask = Where(%visible, 0.0, -inf)
      %masked = Add(%s, %mask)
      %p = Softmax(%masked)
      %is_nan = IsNaN(%p)
      %guarded = Where(%is_nan, 0.0, %p)
      %o = MatMul(%guarded, %k)
      %y = Transpose(%o) {perm = [0,2,1,3]}
      return %y, %k
    })",
                 R"(
    graph(%q: f32[N,2,S,4], %new: f32[N,2,S,4], %past: f32[N,2,P,4], %visible: bool[N,1,S,P+S]) {
      %k = Concat(%past, %new) {axis = 2}
      %mask = Where(%visible, 0.0, -inf)
      %y = fractile.FusedAttention(%q, %k, %k, %mask) {scale = 0.25, zero_nan_weights = 1}
      return %y, %k
    })");
}

TEST(Attention, SeesThroughAKeyThatIsFlattenedToBeTransposed) {
  expect_operators(R"(
    graph(%q: f32[N,2,5,4], %k: f32[N,2,7,4]) {
      %flat = Reshape(%k, [-1,7,4])
      %t = Transpose(%flat) {perm = [0,2,1]}
      %kt = Reshape(%t, [-1,2,4,7])
      %s = MatMul(%q, %kt)
      %p = Softmax(%s)
      %o = MatMul(%p, %k)
      return %o
    })",
                   "FusedAttention Transpose");
}

TEST(Attention, ScalesAMaskThatComesFirst) {
  expect_operators(attention("f32[T]", "%a = Add(%mask, %s)\n %masked = Div(%a, 3.0)"), "Mul FusedAttention Transpose");
}

TEST(Attention, TakesAnyFillButZero) {
  for (std::string_view fill : {"Where(%mask, %s, -3.4028235e38)", "Where(%mask, -inf, %s)", "Where(%mask, -1e9, %s)",
                                "Where(%mask, %s, -5.0)"}) {
    expect_operators(attention("bool[S,T]", text("%masked = {}", fill)), "Where FusedAttention Transpose");
  }
  expect_declined(attention("bool[S,T]", "%masked = Where(%mask, %s, 0.0)"), "Transpose MatMul Where Softmax MatMul",
                  "scores of zero");
}

TEST(Attention, LetsAMaskWidenTheBatchAndTheQueries) {
  const std::string source = attention("f32[M,1,R,T]", "%masked = Add(%s, %mask)");
  expect_operators(source, "ShapeValues Expand ShapeValues Expand Expand FusedAttention Transpose",
                   {{"N", 1}, {"S", 1}});
  expect_same_results(source, {{"M", 1}, {"R", 1}});
}

TEST(Attention, Declines) {
  const std::string_view masked = "%masked = Add(%s, %mask)";
  expect_declined(attention("f32[T]", masked, text("{}, %p", kPlainEnd)), "Transpose MatMul Add Softmax MatMul",
                  "is an output of the graph");
  expect_declined(attention("f32[T]", masked, "%p = Softmax(%masked)\n %o_int8 = MatMul(%p, %v)\n return %o_int8"),
                  "Transpose MatMul Add Softmax MatMul", "differ in precision");
  expect_operators(attention("f32[T]", masked, "%p = Softmax(%masked) {axis = 2}\n %o = MatMul(%p, %v)\n return %o"),
                   "Transpose MatMul Add Softmax MatMul");
  expect_operators(attention("f32[3,1,1,1,T]", masked), "Transpose MatMul Add Softmax MatMul");
  expect_declined(R"(
    graph(%q: f32[1,1,3,4], %kt: f32[1,2,4,5], %v: f32[1,2,5,4]) {
      %s = MatMul(%q, %kt)
      %p = Softmax(%s)
      %o = MatMul(%p, %v)
      return %o
    })",
                  "MatMul Softmax MatMul", "matching heads");
}

TEST(Attention, SharesRepeatedHeads) {
  expect_operators(R"(
    graph(%q: f32[N,6,S,4], %k: f32[N,2,T,4]) {
      %a = Unsqueeze(%k, [2])
      %b = Expand(%a, [1,1,3,1,1])
      %shape = Shape(%k) {start = 2}
      %target = Concat([0,6], %shape) {axis = 0}
      %repeated = Reshape(%b, %target)
      %kt = Transpose(%repeated) {perm = [0,1,3,2]}
      %s = MatMul(%q, %kt)
      %p = Softmax(%s)
      %o = MatMul(%p, %repeated)
      return %o
    })",
                   "FusedAttention Transpose");
}

TEST(Attention, TakesThreeAxesAsOneHead) {
  expect_operators(R"(
    graph(%q: f32[N,S,4], %kt: f32[N,4,T], %v: f32[N,T,6], %mask: f32[N,1,T]) {
      %s = MatMul(%q, %kt)
      %masked = Add(%s, %mask)
      %p = Softmax(%masked)
      %o = MatMul(%p, %v)
      return %o
    })",
                   "Transpose Unsqueeze Unsqueeze Unsqueeze Unsqueeze FusedAttention Squeeze");
}

TEST(Attention, SetsApartHeadsThatWereMergedWithTheBatch) {
  expect_operators(R"(
    graph(%heads: f32[N,2,S,4], %mask: f32[N,1,S,S]) {
      %s_extent = Shape(%heads) {start = 2, end = 3}
      %merged = Concat([-1], %s_extent, [4]) {axis = 0}
      %q = Reshape(%heads, %merged)
      %kt = Transpose(%q) {perm = [0,2,1]}
      %s = MatMul(%q, %kt)
      %apart = Concat([-1,2], %s_extent, %s_extent) {axis = 0}
      %a = Reshape(%s, %apart)
      %masked = Add(%a, %mask)
      %together = Shape(%s)
      %b = Reshape(%masked, %together)
      %p = Softmax(%b)
      %o = MatMul(%p, %q)
      %shape = Shape(%heads)
      %y = Reshape(%o, %shape)
      return %y
    })",
                   "FusedAttention Transpose");
}

// BLOOM and DeBERTa add a bias for each head before they set the heads apart, and merge them after the softmax.
TEST(Attention, TakesMasksOnBothSidesOfSettingHeadsApart) {
  const auto source = [](std::string_view bias) {
    return text(R"(
      graph(%q: f32[6,5,4], %kt: f32[6,4,7], %v: f32[6,7,4], %bias: f32[{}], %hidden: bool[2,1,5,7]) {{
        %s = MatMul(%q, %kt)
        %biased = Add(%s, %bias)
        %a = Reshape(%biased, [2,3,5,7])
        %masked = Where(%hidden, -1e9, %a)
        %p = Softmax(%masked)
        %b = Reshape(%p, [6,5,7])
        %o = MatMul(%b, %v)
        return %o
      }})",
                bias);
  };
  for (std::string_view bias : {"6,1,7", "6,5,7", "1,5,7", "7"}) {
    EXPECT_EQ(operators_of(*rewritten(source(bias))).find("Softmax"), std::string::npos) << bias;
    expect_same_results(source(bias));
  }
}

TEST(Attention, TakesAMaskForEachWindowOfAnImage) {
  const auto source = [](std::string_view bias) {
    return text(R"(
      graph(%q: f32[6,2,5,4], %kt: f32[6,2,4,5], %bias: f32[{}], %mask: f32[1,3,1,5,5]) {{
        %s = MatMul(%q, %kt)
        %biased = Add(%s, %bias)
        %a = Reshape(%biased, [2,3,2,5,5])
        %masked = Add(%a, %mask)
        %b = Reshape(%masked, [6,2,5,5])
        %p = Softmax(%b)
        %o = MatMul(%p, %q)
        return %o
      }})",
                bias);
  };
  expect_operators(source("1,2,5,5"), "Transpose Add Expand Reshape FusedAttention Transpose");
  expect_declined(source("6,2,5,5"), "FusedMatMul Reshape Add Reshape Softmax MatMul", "windows");
}

}  // namespace
}  // namespace fractile::testing
