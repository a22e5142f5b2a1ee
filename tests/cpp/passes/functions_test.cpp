#include "harness.hpp"

namespace fractile::testing {
namespace {

std::string of_x(std::string_view nodes, std::string_view outputs = "%y") {
  return text("graph(%x: f32[N,3,8]) {{\n {}\n return {}\n }}", nodes, outputs);
}

constexpr std::string_view kErfGate = "%u = Div(%x, 1.4142135)\n %e = Erf(%u)\n %gate = Add(%e, 1.0)\n";

TEST(Activations, FindsGeluInEveryOrder) {
  for (std::string_view product : {"%a = Mul(%x, %gate)\n %y = Mul(%a, 0.5)", "%a = Mul(0.5, %gate)\n %y = Mul(%x, %a)",
                                   "%a = Div(%x, 2.0)\n %y = Mul(%gate, %a)"}) {
    expect_rewrite(of_x(text("{}{}", kErfGate, product)), of_x("%y = Gelu(%x)"));
  }
}

TEST(Activations, FindsTanhGelu) {
  const auto gelu = [](std::string_view argument) {
    return of_x(text("{}\n %t = Tanh(%u)\n %gate = Add(1.0, %t)\n %h = Mul(%x, 0.5)\n %y = Mul(%h, %gate)", argument));
  };
  const std::string expected = of_x(R"(%y = Gelu(%x) {approximate = "tanh"})");
  expect_rewrite(gelu("%a = Pow(%x, 3.0)\n %b = Mul(%a, 0.044715)\n %c = Add(%x, %b)\n %u = Mul(%c, 0.7978846)"),
                 expected);
  expect_rewrite(gelu(R"(
    %a = Mul(%x, 0.044715)
    %b = Mul(%a, %x)
    %c = Add(%b, 1.0)
    %d = Mul(%x, 0.7978846)
    %u = Mul(%d, %c))"),
                 expected);
  expect_rewrite(gelu("%a = Pow(%x, 3.0)\n %b = Mul(%a, 0.0356774)\n %c = Mul(%x, 0.7978846)\n %u = Add(%b, %c)"),
                 expected);
  expect_rewrite(gelu("%a = Mul(%x, %x)\n %b = Mul(%a, 0.0356774)\n %c = Add(%b, 0.7978846)\n %u = Mul(%c, %x)"),
                 expected);
  expect_operators(gelu("%a = Pow(%x, 3.0)\n %b = Mul(%a, 0.045)\n %c = Add(%x, %b)\n %u = Mul(%c, 0.7978846)"),
                   "Elementwise");
}

TEST(Activations, FindsTheSwishFamily) {
  const std::string relu6 = "%a = Add(%x, 3.0)\n %gate = Clip(%a, 0.0, 6.0)\n";
  expect_rewrite(of_x("%a = Mul(%x, 1.702)\n %s = Sigmoid(%a)\n %y = Mul(%s, %x)"),
                 of_x("%y = Swish(%x) {alpha = 1.702}"));
  expect_operators(of_x(relu6 + "%b = Mul(%x, %gate)\n %y = Div(%b, 6.0)"), "HardSwish");
  expect_operators(of_x(relu6 + "%b = Div(%gate, 6.0)\n %y = Mul(%x, %b)"), "HardSwish");
  expect_operators(of_x(relu6 + "%y = Div(%gate, 6.0)"), "HardSigmoid");
  expect_operators(of_x("%a = Softplus(%x)\n %t = Tanh(%a)\n %y = Mul(%x, %t)"), "Mish");
  expect_operators(of_x("%a = HardSigmoid(%x)\n %y = Mul(%x, %a)"), "Elementwise");
}

TEST(Activations, Declines) {
  expect_operators(of_x(text("{}%a = Mul(%x, %gate)\n %y = Mul(%a, 0.51)", kErfGate)), "Elementwise");
  expect_operators(of_x("%a = Mul(%x, f32[1,1,1,1]{2})\n %s = Sigmoid(%a)\n %y = Mul(%s, %x)"), "Elementwise");
  expect_declined(of_x("%s = Sigmoid(%x)\n %y = Mul(%s, %x)", "%y, %s"), "Sigmoid Mul", "not fused into Swish");
  expect_operators(of_x("%s_fp16 = Sigmoid(%x)\n %y = Mul(%s_fp16, %x)"), "Sigmoid Mul");
}

std::string layer_norm(std::string_view axes, std::string_view rest, std::string_view outputs = "%y") {
  return of_x(text(R"(
    %mean = ReduceMean(%x, {0})
    %d = Sub(%x, %mean)
    %square = Pow(%d, 2.0)
    %variance = ReduceMean(%square, {0})
    %spread = Add(%variance, 0.25)
    %deviation = Sqrt(%spread)
    %again = Sub(%x, %mean)
    %n = Div(%again, %deviation)
    {1})",
                   axes, rest),
              outputs);
}

TEST(Normalizations, FindsLayerNormalization) {
  expect_rewrite(layer_norm("[2]", "%s = Mul(f32[8]{...}, %n)\n %y = Add(%s, f32[1,1,8]{...})"),
                 of_x("%y = LayerNormalization(%x, f32[8]{...}, f32[8]{...}) {epsilon = 0.25}"));
  expect_rewrite(layer_norm("[-1,1]", "", "%n"),
                 of_x("%y = LayerNormalization(%x, f32[3,8]{...}) {axis = -2, epsilon = 0.25}"));
}

TEST(Normalizations, MovesAChannelAxisLast) {
  expect_operators(layer_norm("[1]", "%s = Mul(f32[3,1]{...}, %n)\n %y = Add(%s, f32[3,1]{...})"),
                   "Transpose LayerNormalization Transpose");
}

TEST(Normalizations, FindsTheFormThatFoldsTheMeanIntoTheBias) {
  const std::string source = of_x(R"(
    %mean = ReduceMean(%x, [2])
    %d = Sub(%x, %mean)
    %square = Mul(%d, %d)
    %variance = ReduceMean(%square, [2])
    %spread = Add(%variance, 0.25)
    %deviation = Sqrt(%spread)
    %inverse = Reciprocal(%deviation)
    %factor = Mul(%inverse, f32[8]{...})
    %scaled = Mul(%x, %factor)
    %shift = Mul(%mean, %factor)
    %offset = Sub(f32[8]{...}, %shift)
    %y = Add(%scaled, %offset))");
  expect_rewrite(source, of_x("%y = LayerNormalization(%x, f32[8]{...}, f32[8]{...}) {epsilon = 0.25}"));
}

TEST(Normalizations, FindsRmsNormalization) {
  expect_operators(of_x(R"(
    %square = Mul(%x, %x)
    %variance = ReduceMean(%square, [-1])
    %spread = Add(%variance, 1e-6)
    %deviation = Sqrt(%spread)
    %inverse = Div(1.0, %deviation)
    %n = Mul(%x, %inverse)
    %s = Mul(%n, f32[8]{...})
    %y = Add(%s, f32[8]{...}))"),
                   "RMSNormalization Add");
}

TEST(Normalizations, Declines) {
  expect_operators(layer_norm("[2]", "%y = Mul(%n, f32[2,1,1,8]{...})"), "LayerNormalization Mul");
  expect_operators(layer_norm("[2]", "%y = Mul(%n, f32[3,1]{...})"), "LayerNormalization Mul");
  expect_operators(layer_norm("[0]", "", "%n"), "ReduceMax Sub ReduceMean Sub Pow ReduceMean Elementwise Div");
  expect_declined(layer_norm("[2]", "", "%n, %variance"), "ReduceMax Sub ReduceMean Sub Pow ReduceMean Elementwise Div",
                  "not fused into a normalisation");
}

TEST(Normalizations, InstanceNormalizationTakesAScale) {
  expect_operators(of_x("%n = InstanceNormalization(%x, f32[3]{...}, f32[3]{...})\n %y = Mul(%n, f32[3,1]{...})"),
                   "InstanceNormalization");
}

TEST(Elementwise, FusesADiamondWithACondition) {
  expect_rewrite(of_x("%a = Exp(%x)\n %c = Less(%a, 1.5)\n %b = Clip(%a, _, 2.0)\n %y = Where(%c, %x, %b)"), of_x(R"(
    %y = fractile.Elementwise(%x, 2.0, 1.5) {steps = ["Exp[0]", "Clip[3,-1,1]", "Less[3,2]", "Where[5,0,4]"]})"));
}

TEST(Elementwise, TakesBatchNormalization) {
  expect_operators(
      of_x("%n = BatchNormalization(%x, f32[3]{...}, f32[3]{...}, f32[3]{...}, f32[3]{...})\n %y = Relu(%n)"),
      "Elementwise");
}

TEST(Elementwise, StopsAtOtherReadersAndBroadcasts) {
  expect_operators(of_x("%a = Exp(%x)\n %b = Neg(%a)\n %y = Abs(%b)", "%y, %a"), "Exp Elementwise");
  expect_operators(of_x("%m = ReduceMax(%x, [2])\n %e = Exp(%m)\n %y = Mul(%x, %e)"), "ReduceMax Exp Mul");
}

}  // namespace
}  // namespace fractile::testing
