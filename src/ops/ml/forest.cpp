#include "ops/ml/forest.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <unordered_map>

#include "base/io/checksum.hpp"

namespace fractile {
namespace {

using kernels::Trees;
using Test = Trees::Test;
using Index = std::uint32_t;

// Keeps the work linear where many branches lead into one long chain.
constexpr size_t kLongestChain = 256;

template <class T>
std::string_view bytes_of(std::span<T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

// Keeps the nodes that a root leads to, each after its children.
void sort_nodes(Trees& trees) {
  constexpr Index kUnseen = std::numeric_limits<Index>::max();
  constexpr Index kOpen = kUnseen - 1;
  std::vector<Index> places(trees.nodes.size(), kUnseen);
  std::vector<Trees::Node> sorted;
  std::vector<Index> path;
  for (size_t tree = 0; tree < trees.roots.size(); ++tree) {
    Index& root = trees.roots[tree];
    if (places[root] == kUnseen) path.push_back(root);
    while (!path.empty()) {
      places[path.back()] = kOpen;
      Trees::Node node = trees.nodes[path.back()];
      const std::span<Index> children = std::span(node.children).first(node.test == Test::kLeaf ? 0 : 2);
      const auto waiting = std::ranges::find_if(children, [&](Index child) { return places[child] >= kOpen; });
      if (waiting != children.end()) {
        if (places[*waiting] == kOpen)
          throw invalid_model("tree {} has a cycle: a branch leads back to an earlier node", tree);
        path.push_back(*waiting);
        continue;
      }
      for (Index& child : children) child = places[child];
      places[path.back()] = static_cast<Index>(sorted.size());
      sorted.push_back(node);
      path.pop_back();
    }
    root = places[root];
  }
  trees.nodes = std::move(sorted);
}

// Lets all branches that lead to equal subtrees lead to the first of them.
void share_equal_subtrees(Trees& trees) {
  std::unordered_map<std::string, Index> first_like;
  std::vector<Index> firsts;
  for (Trees::Node& node : trees.nodes) {
    std::string key;
    if (node.test == Test::kLeaf) {
      key = "leaf";
      key += bytes_of(std::span(trees.votes).subspan(node.first, node.count));
    } else {
      for (Index& child : node.children) child = firsts[child];
      key = bytes_of(std::span(&node, 1));
    }
    firsts.push_back(first_like.try_emplace(std::move(key), firsts.size()).first->second);
  }
}

// Before opset 5, converters write a set of categories as a chain of tests for equality, each with a copy of one
// subtree.
void join_chains_into_sets(Trees& trees) {
  share_equal_subtrees(trees);
  sort_nodes(trees);
  std::vector<bool> is_reached(trees.nodes.size());
  for (const Index root : trees.roots) is_reached[root] = true;
  for (size_t index = trees.nodes.size(); index-- > 0;) {
    Trees::Node& node = trees.nodes[index];
    if (!is_reached[index] || node.test == Test::kLeaf) continue;
    if (node.test == Test::kEqual) {
      node.test = Test::kMember;
      node.first = static_cast<Index>(trees.members.size());
      trees.members.push_back(node.threshold);
      for (node.count = 1; node.count < kLongestChain; ++node.count) {
        const Trees::Node& next = trees.nodes[node.children[0]];
        if (next.test != Test::kEqual || next.feature != node.feature || next.children[1] != node.children[1]) break;
        trees.members.push_back(next.threshold);
        node.is_true_if_missing |= next.is_true_if_missing;
        node.children[0] = next.children[0];
      }
    }
    for (const Index child : node.children) is_reached[child] = true;
  }
  sort_nodes(trees);
}

bool passes(const Trees& trees, const Trees::Node& node, double x) {
  if (std::isnan(x) && node.is_true_if_missing != 0) return true;
  // clang-format off
  switch (node.test) {
    case Test::kLessOrEqual: return x <= node.threshold;
    case Test::kLess: return x < node.threshold;
    case Test::kGreaterOrEqual: return x >= node.threshold;
    case Test::kGreater: return x > node.threshold;
    case Test::kNotEqual: return x != node.threshold;
    default: return std::ranges::count(std::span(trees.members).subspan(node.first, node.count), x) > 0;
  }
  // clang-format on
}

// It sums in T, in the order of the trees, since a tie between two classes must break as it does in ONNX Runtime.
template <class T>
void evaluate_trees(const Trees& trees, Evaluation& tensors) {
  using enum Trees::Aggregate;
  const auto x = tensors.read<T>(0);
  const auto y = tensors.write<T>(0);
  const int64_t features = tensors.input(0).shape[1];
  const int64_t targets = std::ssize(trees.bases);
  const auto has_vote = tensors.scratch<bool>(targets);
  const T divisor = trees.aggregate == kAverage ? static_cast<T>(trees.roots.size()) : 1;
  for (int64_t row = 0; row < tensors.input(0).shape[0]; ++row) {
    const auto scores = y.subspan(row * targets, targets);
    std::ranges::fill(scores, 0);
    std::ranges::fill(has_vote, false);
    for (const Index root : trees.roots) {
      const Trees::Node* node = &trees.nodes[root];
      while (node->test != Test::kLeaf)
        node = &trees.nodes[node->children[passes(trees, *node, x[row * features + node->feature]) ? 1 : 0]];
      for (const Trees::Vote& vote : std::span(trees.votes).subspan(node->first, node->count)) {
        const auto weight = static_cast<T>(vote.weight);
        T& score = scores[vote.target];
        score = !has_vote[vote.target]    ? weight
                : trees.aggregate == kMin ? std::min(score, weight)
                : trees.aggregate == kMax ? std::max(score, weight)
                                          : score + weight;
        has_vote[vote.target] = true;
      }
    }
    for (int64_t i = 0; i < targets; ++i) scores[i] = scores[i] / divisor + static_cast<T>(trees.bases[i]);
  }
}

}  // namespace

Forest::Forest(Trees given, DType dtype) : trees(std::move(given)) {
  if (trees.roots.empty()) throw invalid_model("it has no trees");
  sort_nodes(trees);
  if (std::ranges::count(trees.nodes, Test::kEqual, &Trees::Node::test) > 0) join_chains_into_sets(trees);
  for (const Trees::Node& node : trees.nodes) feature_count = std::max(feature_count, checked_add(node.feature, 1));
  auto sum = static_cast<std::uint64_t>(trees.aggregate);
  for (const std::string_view part :
       {bytes_of(std::span(trees.nodes)), bytes_of(std::span(trees.roots)), bytes_of(std::span(trees.members)),
        bytes_of(std::span(trees.votes)), bytes_of(std::span(trees.bases))})
    sum = checksum(part, sum);
  digest = static_cast<int64_t>(sum);
  if (trees.aggregate == Trees::Aggregate::kMin || trees.aggregate == Trees::Aggregate::kMax) return;
  if (dtype == DType::kFloat32) packed_floats = std::make_shared<kernels::Forest<float>>(trees);
  if (dtype == DType::kFloat64) packed_doubles = std::make_shared<kernels::Forest<double>>(trees);
}

// It is in no registry, so these are only ever written out. They tell two forests apart.
void Forest::attributes(AttributeVisitor& visit) {
  int64_t tree_count = std::ssize(trees.roots);
  int64_t node_count = std::ssize(trees.nodes);
  visit("trees", tree_count);
  visit("nodes", node_count);
  visit("digest", digest);
}

void Forest::infer(Inference& facts) const {
  const Dims shape = facts.shape_of_rank(0, 2);
  if (shape[1].is_constant() && shape[1].value() < feature_count)
    throw invalid_model("a tree reads feature {}, which is out of range for {}", feature_count - 1, facts.fact(0));
  facts.set(0, facts.dtype(0), {shape[0], std::ssize(trees.bases)});
}

void Forest::reference(Evaluation& tensors) const {
  if (tensors.input(0).dtype == DType::kFloat64) return evaluate_trees<double>(trees, tensors);
  evaluate_trees<float>(trees, tensors);
}

}  // namespace fractile
