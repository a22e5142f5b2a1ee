// The three ways in which ONNX spells trees. Each is checked here, and becomes a Forest.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "ops/ml/forest.hpp"
#include "ops/ml/scores.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

using kernels::Trees;
using Test = Trees::Test;
using Index = std::uint32_t;
using Integers = std::vector<int64_t>;

// A row of the result has this many scores whether or not the file spells out any.
constexpr int64_t kMostTargets = int64_t{1} << 24;

Index checked_index(std::string_view attribute, int64_t index, size_t count) {
  if (index < 0 || index >= static_cast<int64_t>(count))
    throw invalid_model("attribute \"{}\" holds {}, which is out of range for {} entries", attribute, index, count);
  return static_cast<Index>(index);
}

int64_t checked_feature(int64_t feature) {
  if (feature < 0) throw invalid_model("attribute \"nodes_featureids\" holds {}, which is out of range", feature);
  return feature;
}

std::vector<double> zero_bases(int64_t targets) {
  if (targets < 1 || targets > kMostTargets)
    throw invalid_model("it has {} targets: expected 1 to {}", targets, kMostTargets);
  return std::vector<double>(targets);
}

Value* add_forest(const Composer& make, Trees trees, bool has_doubles) {
  const DType dtype = has_doubles || make.input(0)->dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  Value* rows = as_rows(make, make.input(0), dtype);
  return make.builder().add_multi(std::make_shared<Forest>(std::move(trees), dtype), {rows}, 1)[0];
}

// Floats in the attribute NAME, or doubles in NAME_as_tensor.
struct Numbers {
  std::vector<float> floats;
  Tensor tensor;

  void visit(AttributeVisitor& visit, const std::string& name) {
    visit(name, floats);
    visit(name + "_as_tensor", tensor);
  }
  bool are_doubles() const { return tensor.size() > 0 && tensor.dtype() == DType::kFloat64; }
  std::vector<double> values() const {
    return tensor.size() > 0 ? to_vector<double>(tensor) : std::vector<double>(floats.begin(), floats.end());
  }
};

// The nodes of opsets 1 and 3, each known by the numbers of its tree and of itself.
class NumberedTrees {
 public:
  // `prefix` starts the names of the votes' attributes.
  explicit NumberedTrees(std::string prefix) : prefix_(std::move(prefix)) {}

  void visit(AttributeVisitor& visit) {
    visit("nodes_treeids", tree_ids_);
    visit("nodes_nodeids", node_ids_);
    visit("nodes_featureids", features_);
    visit("nodes_modes", modes_);
    thresholds_.visit(visit, "nodes_values");
    visit("nodes_truenodeids", true_ids_);
    visit("nodes_falsenodeids", false_ids_);
    visit("nodes_missing_value_tracks_true", missing_is_true_);
    visit.ignore("nodes_hitrates");
    visit.ignore("nodes_hitrates_as_tensor");
    visit(prefix_ + "_treeids", vote_tree_ids_);
    visit(prefix_ + "_nodeids", vote_node_ids_);
    visit(prefix_ + "_ids", vote_targets_);
    weights_.visit(visit, prefix_ + "_weights");
    bases_.visit(visit, "base_values");
  }

  bool has_doubles() const { return thresholds_.are_doubles() || weights_.are_doubles() || bases_.are_doubles(); }

  // It has as many bases as the model gives, and zeros after them.
  Trees read(int64_t targets) const {
    Trees trees{.bases = zero_bases(targets)};
    const std::vector<double> bases = bases_.values();
    if (std::ssize(bases) > targets) require_length("base_values", bases.size(), targets);
    std::ranges::copy(bases, trees.bases.begin());
    const Directory directory = read_nodes(trees);
    read_votes(directory, trees);
    return trees;
  }
  size_t base_count() const { return bases_.values().size(); }

 private:
  struct Entry {
    std::pair<int64_t, int64_t> id;
    Index position;
  };
  using Directory = std::vector<Entry>;  // Sorted.

  static Index position_of(const Directory& directory, int64_t tree, int64_t node, std::string_view attribute) {
    const auto found = std::ranges::lower_bound(directory, std::pair(tree, node), {}, &Entry::id);
    if (found == directory.end() || found->id != std::pair(tree, node))
      throw invalid_model("attribute \"{}\" holds {}, which is out of range: tree {} has no such node", attribute, node,
                          tree);
    return found->position;
  }

  static Test test_named(std::string_view mode) {
    constexpr std::array<std::string_view, 6> kNames{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                     "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
    if (mode == "LEAF") return Test::kLeaf;
    const auto* found = std::ranges::find(kNames, mode);
    if (found == kNames.end())
      throw invalid_model("attribute \"nodes_modes\" holds \"{}\": expected LEAF or one of {}", mode, join(kNames));
    return static_cast<Test>(found - kNames.begin());
  }

  // The first node of a tree is its root.
  Directory read_nodes(Trees& trees) const {
    const size_t count = tree_ids_.size();
    const std::vector<double> thresholds = thresholds_.values();
    require_length("nodes_nodeids", node_ids_.size(), count);
    require_length("nodes_featureids", features_.size(), count);
    require_length("nodes_modes", modes_.size(), count);
    require_length("nodes_values", thresholds.size(), count);
    require_length("nodes_truenodeids", true_ids_.size(), count);
    require_length("nodes_falsenodeids", false_ids_.size(), count);
    Directory directory;
    for (size_t i = 0; i < count; ++i) directory.push_back({{tree_ids_[i], node_ids_[i]}, static_cast<Index>(i)});
    if (!std::ranges::is_sorted(directory, {}, &Entry::id)) std::ranges::sort(directory, {}, &Entry::id);
    for (size_t i = 0; i < count; ++i) {
      const auto& [id, position] = directory[i];
      if (i > 0 && id == directory[i - 1].id)
        throw invalid_model("tree {} has two nodes numbered {}", id.first, id.second);
      if (i == 0 || id.first != directory[i - 1].id.first) trees.roots.push_back(position);
      trees.roots.back() = std::min(trees.roots.back(), position);
    }
    std::ranges::sort(trees.roots);
    trees.nodes.resize(count);
    for (size_t i = 0; i < count; ++i) {
      const Test test = test_named(modes_[i]);
      if (test == Test::kLeaf) continue;
      trees.nodes[i] = {test,
                        i < missing_is_true_.size() && missing_is_true_[i] == 1 ? 1 : 0,
                        checked_feature(features_[i]),
                        thresholds[i],
                        {position_of(directory, tree_ids_[i], false_ids_[i], "nodes_falsenodeids"),
                         position_of(directory, tree_ids_[i], true_ids_[i], "nodes_truenodeids")}};
    }
    return directory;
  }

  // Old converters also give votes to branches, and those count for nothing. With one target, only a leaf's first vote
  // counts, as in ONNX Runtime: skl2onnx repeats the number of a classifier's leaf for each class.
  void read_votes(const Directory& directory, Trees& trees) const {
    const size_t count = vote_targets_.size();
    const std::vector<double> weights = weights_.values();
    const std::string node_ids = prefix_ + "_nodeids";
    const std::string target_ids = prefix_ + "_ids";
    require_length(prefix_ + "_treeids", vote_tree_ids_.size(), count);
    require_length(node_ids, vote_node_ids_.size(), count);
    require_length(prefix_ + "_weights", weights.size(), count);
    std::vector<Trees::Node*> voters(count);
    for (size_t i = 0; i < count; ++i) {
      Trees::Node& node = trees.nodes[position_of(directory, vote_tree_ids_[i], vote_node_ids_[i], node_ids)];
      if (node.test != Test::kLeaf || (trees.bases.size() == 1 && node.count > 0)) continue;
      voters[i] = &node;
      ++node.count;
    }
    Index total = 0;
    for (Trees::Node& node : trees.nodes) {
      if (node.test == Test::kLeaf) node.first = std::exchange(total, total + node.count);
      node.count = 0;
    }
    trees.votes.resize(total);
    for (size_t i = 0; i < count; ++i) {
      if (voters[i] == nullptr) continue;
      trees.votes[voters[i]->first + voters[i]->count++] = {
          checked_index(target_ids, vote_targets_[i], trees.bases.size()), weights[i]};
    }
  }

  std::string prefix_;
  Integers tree_ids_;
  Integers node_ids_;
  Integers features_;
  std::vector<std::string> modes_;
  Numbers thresholds_;
  Integers true_ids_;
  Integers false_ids_;
  Integers missing_is_true_;
  Integers vote_tree_ids_;
  Integers vote_node_ids_;
  Integers vote_targets_;
  Numbers weights_;
  Numbers bases_;
};

struct TreeEnsembleRegressor : Composite<"ai.onnx.ml.TreeEnsembleRegressor", 1, 1> {
  NumberedTrees numbered{"target"};
  int64_t targets = 1;
  Trees::Aggregate aggregate = Trees::Aggregate::kSum;
  PostTransform transform = PostTransform::kNone;

  void attributes(AttributeVisitor& visit) override {
    numbered.visit(visit);
    visit("n_targets", targets);
    visit("aggregate_function", aggregate, {"AVERAGE", "SUM", "MIN", "MAX"});
    visit_post_transform(visit, transform);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Trees trees = numbered.read(targets);
    if (numbered.base_count() > 0) require_length("base_values", numbered.base_count(), targets);
    trees.aggregate = aggregate;
    Value* scores = add_forest(make, std::move(trees), numbered.has_doubles());
    return {transformed(make, make.cast(scores, DType::kFloat32), targets, transform)};
  }
};

// Outputs: labels, scores.
struct TreeEnsembleClassifier : Composite<"ai.onnx.ml.TreeEnsembleClassifier", 1, 1, 2> {
  NumberedTrees numbered{"class"};
  Labels labels;
  PostTransform transform = PostTransform::kNone;

  void attributes(AttributeVisitor& visit) override {
    numbered.visit(visit);
    labels.visit(visit, "classlabels_strings", "classlabels_int64s");
    visit_post_transform(visit, transform);
  }

  // Converters give two classes one score, which they store as the first's although it is the second's. ONNX does not
  // say how to read that, so this follows ONNX Runtime: the score is a probability if no weight is negative.
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const auto classes = static_cast<int64_t>(labels.size());
    Trees trees = numbered.read(classes);
    const int64_t voted = trees.votes.empty() ? 0 : trees.votes[0].target;
    const bool has_one_score =
        classes <= 2 && std::ranges::count(trees.votes, voted, &Trees::Vote::target) == std::ssize(trees.votes);
    const bool is_probability =
        classes == 2 && transform != PostTransform::kLogistic &&
        std::ranges::none_of(trees.votes, [](const Trees::Vote& vote) { return vote.weight < 0; });
    const bool stands_for_both = has_one_score && classes == 2 && voted == 0 && numbered.base_count() < 2;
    if (stands_for_both) trees.bases.resize(1);
    Value* sums = add_forest(make, std::move(trees), numbered.has_doubles());
    Value* label = top_label(make, has_one_score && !stands_for_both ? make.slice(sums, 1, voted, voted + 1) : sums,
                             labels, is_probability ? 0.5F : 0);
    Value* scores = stands_for_both ? two_classes(make, sums, transform, is_probability)
                                    : transformed(make, sums, classes, transform);
    return {label, make.cast(scores, DType::kFloat32)};
  }
};

struct TreeEnsemble : Composite<"ai.onnx.ml.TreeEnsemble", 1, 1> {
  int64_t targets = 1;
  int64_t aggregate = 1;
  int64_t transform = 0;
  Integers roots;
  Integers features;
  Tensor modes;
  Tensor splits;
  Tensor members;  // The sets, each ended by a NaN.
  Integers missing_is_true;
  std::array<Integers, 2> children;  // For false and for true.
  std::array<Integers, 2> is_leaf;
  Integers leaf_targets;
  Tensor leaf_weights;

  static constexpr std::array<std::string_view, 2> kChildren{"nodes_falsenodeids", "nodes_truenodeids"};
  static constexpr std::array<std::string_view, 2> kIsLeaf{"nodes_falseleafs", "nodes_trueleafs"};

  void attributes(AttributeVisitor& visit) override {
    visit("n_targets", targets);
    visit("aggregate_function", aggregate);
    visit("post_transform", transform);
    visit.required("tree_roots", roots);
    visit.required("nodes_featureids", features);
    visit.required("nodes_modes", modes);
    visit.required("nodes_splits", splits);
    visit("membership_values", members);
    visit("nodes_missing_value_tracks_true", missing_is_true);
    for (size_t side = 0; side < 2; ++side) {
      visit.required(kChildren[side], children[side]);
      visit.required(kIsLeaf[side], is_leaf[side]);
    }
    visit.required("leaf_targetids", leaf_targets);
    visit.required("leaf_weights", leaf_weights);
    visit.ignore("nodes_hitrates");
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Trees trees{.bases = zero_bases(targets),
                .aggregate = static_cast<Trees::Aggregate>(checked_index("aggregate_function", aggregate, 4))};
    add_branches(trees);
    add_leaves(trees);
    for (const int64_t root : roots) trees.roots.push_back(checked_index("tree_roots", root, features.size()));
    const bool has_doubles = splits.dtype() == DType::kFloat64 || members.dtype() == DType::kFloat64;
    Value* scores = transformed(make, add_forest(make, std::move(trees), has_doubles), targets,
                                static_cast<PostTransform>(checked_index("post_transform", transform, 5)));
    return {make.cast(scores, inputs[0]->dtype())};
  }

  void add_branches(Trees& trees) const {
    const size_t count = features.size();
    const Integers tests = to_vector<int64_t>(modes);
    const std::vector<double> thresholds = to_vector<double>(splits);
    require_length("nodes_modes", tests.size(), count);
    require_length("nodes_splits", thresholds.size(), count);
    for (size_t side = 0; side < 2; ++side) {
      require_length(kChildren[side], children[side].size(), count);
      require_length(kIsLeaf[side], is_leaf[side].size(), count);
    }
    trees.members = to_vector<double>(members);
    size_t next_member = 0;
    for (size_t i = 0; i < count; ++i) {
      Trees::Node node{static_cast<Test>(checked_index("nodes_modes", tests[i], static_cast<size_t>(Test::kLeaf))),
                       i < missing_is_true.size() && missing_is_true[i] == 1 ? 1 : 0, checked_feature(features[i]),
                       thresholds[i]};
      for (size_t side = 0; side < 2; ++side) {
        const bool ends = is_leaf[side][i] != 0;
        node.children[side] =
            (ends ? count : 0) + checked_index(kChildren[side], children[side][i], ends ? leaf_targets.size() : count);
      }
      if (node.test == Test::kMember) {
        if (next_member >= trees.members.size())
          throw invalid_model("attribute \"membership_values\" has no set for node {}", i);
        node.first = static_cast<Index>(next_member);
        while (next_member < trees.members.size() && !std::isnan(trees.members[next_member++])) ++node.count;
      }
      trees.nodes.push_back(node);
    }
  }

  void add_leaves(Trees& trees) const {
    const std::vector<double> weights = to_vector<double>(leaf_weights);
    require_length("leaf_weights", weights.size(), leaf_targets.size());
    for (size_t i = 0; i < weights.size(); ++i) {
      trees.nodes.push_back({.first = static_cast<Index>(i), .count = 1});
      trees.votes.push_back({checked_index("leaf_targetids", leaf_targets[i], trees.bases.size()), weights[i]});
    }
  }
};

}  // namespace

void register_tree_ensembles_ops(OpRegistry& registry) {
  registry.add<TreeEnsembleRegressor, TreeEnsembleClassifier, TreeEnsemble>();
}

}  // namespace fractile
