#include "passes/pattern.hpp"

#include "harness.hpp"

namespace fractile::testing {
namespace {

const Pattern x, z;
const Pattern exp_z("Exp", {z});

// The name of what `part` matches, or "none". The nodes may read %p, %q and %e, which is Exp(%q).
std::string found(const Pattern& pattern, std::string_view nodes, const Pattern& part = x) {
  const auto graph = parse(text("graph(%p: f32[3], %q: f32[3]) {{\n %e = Exp(%q)\n {}\n return %y\n }}", nodes));
  const Match match(pattern, graph->outputs()[0].value);
  return match && match[part] != nullptr ? match[part]->name : "none";
}

TEST(Pattern, SumsCommuteButDifferencesDoNot) {
  EXPECT_EQ(found(x + exp_z, "%y = Add(%e, %p)"), "p");
  EXPECT_EQ(found(x - exp_z, "%y = Sub(%p, %e)"), "p");
  EXPECT_EQ(found(x - exp_z, "%y = Sub(%e, %p)"), "none");
}

TEST(Pattern, FactorsMayBeRegrouped) {
  const Pattern formula = x * x * exp_z / 4;
  EXPECT_EQ(found(formula, "%a = Mul(%e, %p)\n %b = Div(%p, 4.0)\n %y = Mul(%b, %a)"), "p");
  EXPECT_EQ(found(formula, "%a = Pow(%p, 2.0)\n %b = Mul(0.25, %e)\n %y = Mul(%b, %a)"), "p");
  EXPECT_EQ(found(formula, "%a = Pow(%p, 3.0)\n %b = Mul(0.25, %e)\n %y = Mul(%b, %a)"), "none");
  EXPECT_EQ(found(formula, "%a = Mul(%p, %q)\n %b = Mul(0.25, %e)\n %y = Mul(%b, %a)"), "none");
  EXPECT_EQ(found(formula, "%a = Mul(%p, %p)\n %y = Mul(%e, %a)"), "none");
}

TEST(Pattern, OnlyRoundedConstantsMayDiffer) {
  EXPECT_EQ(found(x + 1.0 / 3, "%y = Add(%p, 0.333333)"), "p");
  EXPECT_EQ(found(x + 1.0 / 3, "%y = Add(%p, 0.333)"), "none");
  EXPECT_EQ(found(x + 3, "%y = Add(%p, 3.00001)"), "none");
}

TEST(Pattern, AnAlternativeThatFailsBindsNothing) {
  const Pattern formula = either({x - x, z - Pattern()});  // NOLINT(misc-redundant-expression)
  EXPECT_EQ(found(formula, "%y = Sub(%p, %q)", x), "none");
  EXPECT_EQ(found(formula, "%y = Sub(%p, %q)", z), "p");
}

}  // namespace
}  // namespace fractile::testing
