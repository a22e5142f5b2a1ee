// Random chains of patterns and near misses. Extents are mostly equal, so that a wrong axis still gives a valid graph.
#include <algorithm>
#include <random>

#include "harness.hpp"

namespace fractile::testing {
namespace {

// In a fragment, $x is the latest value, $y any earlier one, $c a constant, $p a permutation and $a an axis.
// $0, $1, ... are its own results, of which the last counts.
const std::vector<std::vector<std::string_view>> kFragments = {
    {"Conv($x, f32[3,3,1,1]{...})"},
    {"Conv($x, f32[3,1,3,3]{...}, f32[3]{...}) {group = 3, pads = [1,1,1,1]}"},
    {"ConvTranspose($x, f32[3,1,3,3]{...}) {group = 3, pads = [1,1,1,1]}"},
    {"Pad($x, [0,0,1,0,0,0,0,1])", "Conv($0, f32[3,3,2,2]{...})"},
    {"MatMul($x, f32[3,3]{...})"},
    {"MatMul($x, f32[3,3,3]{...})"},
    {"MatMul($x, $y)", "Mul($0, 0.3)"},
    {"Reshape($x, [-1,3])", "Gemm($0, f32[3,3]{...}, f32[3]{...}) {transB = 1}", "Shape($x)", "Reshape($1, $2)"},
    {"BatchNormalization($x, f32[3]{...}, f32[3]{...}, f32[3]{...}, f32[3]{...})"},
    {"LayerNormalization($x, f32[3]{...}) {axis = $a, epsilon = 0.5}"},
    {"InstanceNormalization($x, f32[3]{...}, f32[3]{...}) {epsilon = 0.5}"},
    {"Add($x, $c)"},
    {"Mul($c, $x)"},
    {"Sub($c, $x)"},
    {"Sub($x, $c)"},
    {"Div($x, 3.0)"},
    {"Add($x, $y)"},
    {"Add($y, $x)"},
    {"Relu($x)"},
    {"Clip($x, -0.5)"},
    {"Sigmoid($y)", "Mul($x, $0)"},
    {"Sigmoid($x)", "Mul($x, $0)"},
    {"Transpose($x) {perm = $p}"},
    {"Transpose($x) {perm = $p}"},
    {"Reshape($x, [-1,3,3])", "Transpose($0) {perm = [0,2,1]}", "Reshape($1, [-1,3,3,3])"},
    {"Reshape($x, [0,-1,3])"},
    {"Reshape($x, [-1,3,3])"},
    {"Reshape($x, [-1,3,3,3])"},
    {"Unsqueeze($x, [$a])"},
    {"ReduceMean($x, [$a])"},
    {"ReduceMean($x, [2,3])"},
    {"ReduceMean($x, [$a])", "Sub($x, $0)", "Mul($1, $1)", "ReduceMean($2, [$a])", "Add($3, 0.5)", "Sqrt($4)",
     "Div($1, $5)"},
    {"MatMul($x, $y)", "Mul($0, $c)", "Softmax($1)", "MatMul($2, $y)"},
    {"MatMul($y, $x)", "Add($y, $0)", "Add($1, $c)", "Softmax($2) {axis = $a}", "MatMul($3, $y)"},
    {"Less($c, 0.3)", "MatMul($x, $y)", "Where($0, $1, -1e35)", "Div($2, 2.0)", "Softmax($3)", "MatMul($4, $y)"},
};

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  std::string graph() {
    for (int i = 0; i < 10; ++i) try_fragment(pick(kFragments));
    return source(nodes_, random_() % 2 == 0 ? latest_ : latest_ + ", " + pick(values_));
  }

 private:
  template <class T>
  T pick(const std::vector<T>& items) {
    return items[random_() % items.size()];
  }

  static std::string source(const std::string& nodes, const std::string& outputs) {
    return text("graph(%a: f32[N,3,3,3], %b: f32[N,3,3,3], %c: f32[1,1,3,3]) {{\n{} return {}\n}}", nodes, outputs);
  }

  std::string filled(char placeholder) {
    using Choices = std::vector<std::string>;
    if (placeholder == 'x') return latest_;
    if (placeholder == 'y') return pick(values_);
    if (placeholder == 'a') return pick(Choices{"-1", "-1", "-1", "1", "-2"});
    if (placeholder == 'p') return pick(Choices{"[0,2,3,1]", "[0,3,1,2]", "[0,1,3,2]", "[0,2,1,3]", "[0,2,1]"});
    if (placeholder != 'c') return text("%v{}_{}", fragment_count_, placeholder);
    return pick(Choices{"1.0", "0.0", "-0.7", "f32[3]{...}", "f32[3,1]{...}", "f32[3,1,1]{...}", "f32[1,3,1,1]{...}",
                        "f32[3,3]{...}", "f32[1,1,1,1]{0.6}"});
  }

  void try_fragment(const std::vector<std::string_view>& fragment) {
    ++fragment_count_;
    std::string nodes = nodes_;
    std::vector<std::string> results;
    for (std::string_view node : fragment) {
      nodes += results.emplace_back(filled(static_cast<char>('0' + results.size()))) + " = ";
      for (size_t i = 0; i < node.size(); ++i) nodes += node[i] == '$' ? filled(node[++i]) : std::string(1, node[i]);
      nodes += '\n';
    }
    // It must be valid at any N, and 5 fits no other extent.
    std::string fixed = source(nodes, results.back());
    for (int input = 0; input < 2; ++input) fixed[fixed.find("[N,") + 1] = '5';
    try {
      parse(fixed);
    } catch (const Error&) {
      return;
    }
    nodes_ = nodes;
    latest_ = values_.emplace_back(results.back());
  }

  std::mt19937 random_;
  std::string nodes_;
  std::string latest_ = "%a";
  std::vector<std::string> values_{"%a", "%b", "%c"};
  int fragment_count_ = 0;
};

TEST(Rewrite, KeepsTheResultsOfRandomGraphs) {
  int64_t lines = 0;
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    const std::string source = Generator(seed).graph();
    SCOPED_TRACE(source);
    expect_same_results(source, {}, 1e-4);
    lines += std::ranges::count(source, '\n');
  }
  // The generator drops each fragment that does not parse, and empty graphs would prove nothing.
  EXPECT_GT(lines, 300 * 8);
}

}  // namespace
}  // namespace fractile::testing
