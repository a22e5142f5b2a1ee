#include <algorithm>

#include "ops/tensor/concat.hpp"
#include "ops/tensor/pad.hpp"
#include "ops/tensor/view.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"
#include "passes/views.hpp"

namespace fractile {
namespace {

// A longer constant is a weight, and is not read.
constexpr int64_t kMostInspectedElements = 4096;

// A tensor with the same set of elements, if one is known: the value itself, or what it repeats.
Tensor elements_of(const Value* value) {
  const Node* node = value->producer();
  if (node == nullptr || node->rounds_results) return value->fact.constant;
  if (node->op_if<Expand>() != nullptr) return node->input(0)->fact.constant;
  if (node->op().name() != "ConstantOfShape") return {};
  return find_attribute(attributes_of(node->op()), "value")->tensor;
}

bool is_filled_with(const Value* value, double element) {
  const Tensor tensor = elements_of(value);
  if (!tensor || tensor.size() > kMostInspectedElements) return false;
  double first = element;
  convert(tensor.dtype(), tensor.data(), DType::kFloat64, &first, std::min<int64_t>(tensor.size(), 1));
  if (first != element) return false;
  const std::vector<double> elements = to_vector<double>(tensor);
  return std::all_of(elements.begin(), elements.end(), [&](double other) { return other == element; });
}

// Whether it could matter that `value` holds -0 for 0, as it does to a division. `budget` bounds the search.
bool shows_sign_of_zero(const Value* value, int& budget) {
  return std::ranges::any_of(value->uses(), [&](const Use& use) {
    if (use.node == nullptr) return false;
    const Node& reader = *use.node;
    const Traits traits = reader.op().traits();
    if (!reader.subgraphs.empty()) return true;
    // A power shows it only through a negative exponent.
    if (Traits::has_bit(traits.zero_sign_inputs, use.index))
      return !is_binary(reader, Binary::Kind::kPow) || !(scalar_of(reader.input(1)) >= 0);
    if (traits.ignores_zero_sign || traits.form == Traits::Form::kProduct || traits.kind == Traits::Kind::kShapeOnly)
      return false;
    return --budget < 0 || std::ranges::any_of(reader.outputs(),
                                               [&](const Value* output) { return shows_sign_of_zero(output, budget); });
  });
}

// x * 1, x + 0 and the like.
Value* unchanged_operand(const Node& node, Binary::Kind kind) {
  using enum Binary::Kind;
  const bool commutes = kind == kAdd || kind == kMul || kind == kAnd || kind == kOr;
  if (!commutes && kind != kSub && kind != kDiv && kind != kPow) return nullptr;
  const double neutral = kind == kAdd || kind == kSub || kind == kOr ? 0 : 1;
  const bool keeps_first = is_filled_with(node.input(1), neutral);
  if (!keeps_first && !(commutes && is_filled_with(node.input(0), neutral))) return nullptr;
  // -0 + 0 is 0.
  int budget = 64;
  if (neutral == 0 && is_float(node.output()->dtype()) && shows_sign_of_zero(node.output(), budget)) return nullptr;
  return node.input(keeps_first ? 0 : 1);
}

bool holds_every_value(DType wide, DType narrow) {
  if (is_float(wide) && bit_width(wide) <= 8) return false;
  if (narrow == DType::kBool) return true;
  if (is_float(narrow)) return is_float(wide) && bit_width(narrow) >= 16 && bit_width(wide) > bit_width(narrow);
  if (is_float(wide)) return 2 * bit_width(narrow) <= bit_width(wide);
  return lowest_value(wide) <= lowest_value(narrow) && highest_value(wide) >= highest_value(narrow);
}

Value* uncast(const Node& node, DType to) {
  Value* x = node.input(0);
  // A cast to an 8-bit float saturates, even from the same type.
  if (x->dtype() == to) return is_float(to) && bit_width(to) <= 8 ? nullptr : x;
  const Node* earlier = producer<Cast>(x);
  const bool cancels = earlier != nullptr && earlier->input(0)->dtype() == to && holds_every_value(x->dtype(), to);
  return cancels ? earlier->input(0) : nullptr;
}

// Extents that only a run gives may not fit, and then the node must be there to say so.
bool checks_fed_extents(const Node& node) {
  const Value* extents = node.input(1);
  return extents != nullptr && !extents->fact.is_constant() && !extents->fact.values;
}

// The earlier value that a node gives again, provided that it has the result's shape.
Value* repeated_value(const Node& node) {
  if (const auto* binary = node.op_if<Binary>()) return unchanged_operand(node, binary->kind);
  if (const auto* cast = node.op_if<Cast>()) return uncast(node, cast->to);
  bool moves_nothing = node.op_if<Reshaping>() != nullptr || node.op_if<Expand>() != nullptr ||
                       node.op_if<Split>() != nullptr || node.op().name() == "Tile";
  if (node.op_if<Concat>() != nullptr) moves_nothing = node.inputs().size() == 1;
  if (node.op_if<Pad>() != nullptr) moves_nothing = is_filled_with(node.input(1), 0);
  if (node.op_if<Slice>() != nullptr) moves_nothing = node.input(4) == nullptr || is_filled_with(node.input(4), 1);
  return moves_nothing && !checks_fed_extents(node) ? node.input(0) : nullptr;
}

bool same_extents(const Dims& a, size_t a_first, const Dims& b, size_t b_first) {
  return std::equal(a.begin() + static_cast<int64_t>(a_first), a.end(), b.begin() + static_cast<int64_t>(b_first),
                    b.end());
}

// Leading axes that are merged before a Transpose and split again after it need neither step.
Value* transpose_without_merging(Builder& builder, const Node& split) {
  const Node* transpose = producer<Transpose>(split.input(0));
  const Node* merge = transpose != nullptr ? producer<Reshaping>(transpose->input(0)) : nullptr;
  if (merge == nullptr) return nullptr;
  const Dims& before = merge->input(0)->shape();
  const Dims& after = split.output()->shape();
  const Shape inner = permutation_of(*transpose);
  if (inner.empty() || inner[0] != 0 || before.size() != after.size() || before.size() <= inner.size()) return nullptr;
  const size_t merged = before.size() - inner.size() + 1;
  if (!std::equal(before.begin(), before.begin() + static_cast<int64_t>(merged), after.begin()) ||
      !same_extents(before, merged, merge->output()->shape(), 1) ||
      !same_extents(after, merged, transpose->output()->shape(), 1)) {
    return nullptr;
  }
  Shape permutation;
  for (size_t axis = 0; axis < before.size(); ++axis) {
    permutation.push_back(static_cast<int64_t>(axis < merged ? axis : inner[axis - merged + 1] + merged - 1));
  }
  return permuted(builder, merge->input(0), permutation);
}

Value* merged_view(Builder& builder, const Node& node) {
  Value* x = node.input(0);
  if (node.op_if<Transpose>() != nullptr) {
    const Shape permutation = permutation_of(node);
    const bool is_simpler = producer<Transpose>(x) != nullptr || std::is_sorted(permutation.begin(), permutation.end());
    return is_simpler && x->rank() == permutation.size() ? permuted(builder, x, permutation) : nullptr;
  }
  if (node.op_if<Reshaping>() == nullptr) return nullptr;
  const Node* earlier = producer<Reshaping>(x);
  if (earlier == nullptr) return transpose_without_merging(builder, node);
  const Dims& from = earlier->input(0)->shape();
  const Dims& to = node.output()->shape();
  return from == to || constant_target(from, to) ? reshaped_to(builder, x, to) : nullptr;
}

}  // namespace

void simplify(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    if (node.outputs().size() != 1) return;
    Value* repeated = repeated_value(node);
    if (repeated != nullptr && repeated->shape() == node.output()->shape()) {
      return Replacement(graph, node).commit(repeated);
    }
    if (node.op().traits().kind != Traits::Kind::kView) return;
    Replacement replacement(graph, node);
    if (Value* view = merged_view(replacement, node)) replacement.commit(view);
  });
}

}  // namespace fractile
