// Einsum, as matrix products between views, so that it runs on the fast kernels.
#include <algorithm>

#include "ops/composer.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// One character for each axis. Those under an ellipsis get control characters, which sort before the letters and
// count from the right, as broadcasting does.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

// Those of `labels` that are, or are not, among `others`.
Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}
Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

bool is_letter(char label) { return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z'); }

Labels parse_term(const std::string& term, size_t ellipsis_rank) {
  const size_t dots = term.find(kEllipsis);
  Labels labels = term;
  if (dots != Labels::npos) labels.erase(dots, kEllipsis.size());
  if (!std::ranges::all_of(labels, is_letter) || labels.size() > limits::kRank) {
    throw invalid_model("\"{}\" is not a term: up to {} letters, and at most one ellipsis", term, limits::kRank);
  }
  for (size_t back = 0; dots != Labels::npos && back < ellipsis_rank; ++back) {
    labels.insert(dots, 1, static_cast<char>(limits::kRank - back));
  }
  return labels;
}

struct Operand {
  Value* value;
  Labels labels;

  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
  std::vector<int64_t> axes(const Labels& some) const {
    std::vector<int64_t> positions;
    for (char label : some) positions.push_back(axis(label));
    return positions;
  }
  bool is_unit(char label) const { return value->fact.shape && value->shape()[axis(label)] == 1; }
};

Operand label_operand(const std::string& term, Value* value) {
  const size_t letters = parse_term(term, 0).size();
  const bool has_ellipsis = letters != term.size();
  const Labels labels = parse_term(term, has_ellipsis ? std::max(value->rank(), letters) - letters : 0);
  if (value->fact.shape && value->rank() != labels.size()) {
    throw invalid_model("term \"{}\" does not fit {}", term, value->fact);
  }
  return {value, labels};
}

Labels output_labels(const std::optional<std::string>& term, const std::vector<Operand>& operands) {
  Labels all;
  for (const Operand& operand : operands) all += operand.labels;
  std::ranges::sort(all);
  Labels implicit;
  for (auto first = all.begin(); first != all.end();) {
    const auto end = std::upper_bound(first, all.end(), *first);
    if (!is_letter(*first) || end - first == 1) implicit += *first;
    first = end;
  }
  if (!term) return implicit;
  const Labels labels = parse_term(*term, implicit.size() - std::ranges::count_if(implicit, is_letter));
  for (char label : labels) {
    if (!has(all, label) || std::ranges::count(labels, label) > 1) {
      throw invalid_model("the output's label \"{}\" is repeated, or is in no input", label);
    }
  }
  return labels;
}

class Contraction {
 public:
  Contraction(Builder& builder, const Values& inputs) : make_(builder, inputs) {}

  // Leaves each label once. A diagonal is every (n + 1)th element of the n * n that two axes span.
  Operand diagonals(Operand x) const {
    for (size_t second = 1; second < x.labels.size(); ++second) {
      const char label = x.labels[second];
      if (x.labels.find(label) == second) continue;
      if (x.value->fact.shape) unify(x.value->shape()[x.axis(label)], x.value->shape()[second], "a diagonal's extents");
      constexpr char kTwin = '\'';
      x.labels[second] = kTwin;
      std::vector<int64_t> order;
      Labels rest;
      for (size_t axis = 0; axis < x.labels.size(); ++axis) {
        if (axis == second || axis == x.labels.find(label)) continue;
        order.push_back(static_cast<int64_t>(axis));
        rest += x.labels[axis];
      }
      order.insert(order.end(), {x.axis(label), x.axis(kTwin)});
      Value* n = make_.extent(x.value, x.axis(label));
      Value* square = make_.transpose(x.value, order);
      Value* flat = make_.reshape_to(square, {make_.extents(square, 0, std::ssize(rest)), make_("Mul", {n, n})});
      Value* line = make_(
          "Slice", {flat, make_.ints({0}), make_("Mul", {n, n}), make_.ints({-1}), make_("Add", {n, make_.ints({1})})});
      x = {make_.reshape_to(line, {make_.extents(square, 0, -1)}), rest + label};
      second = 0;
    }
    return x;
  }

  Operand sum_all_but(const Operand& x, const Labels& kept) const {
    const Labels summed = without(x.labels, kept);
    if (summed.empty()) return x;
    return {make_("ReduceSum", {x.value, make_.ints(x.axes(summed))}, {{"keepdims", 0}}), among(x.labels, kept)};
  }

  // `later` has the labels that the result must keep.
  Operand multiply(Operand a, Operand b, const Labels& later) const {
    // MatMul does not broadcast the axis that it sums. One of extent 1 is a common factor.
    for (char label : without(among(a.labels, b.labels), later)) {
      if (a.is_unit(label) != b.is_unit(label)) a = sum_all_but(a, without(a.labels, {label}));
    }
    a = sum_all_but(a, later + b.labels);
    b = sum_all_but(b, later + a.labels);
    const Labels shared = among(a.labels, b.labels);
    const Labels batch = among(shared, later);
    const Labels depth = without(shared, later);
    const Labels rows = without(a.labels, shared);
    const Labels columns = without(b.labels, shared);
    const Labels result = batch + rows + columns;
    if (depth.empty()) return {make_("Mul", {arrange(a, result), arrange(b, result)}), result};

    Value* y = make_("MatMul", {as_matrices(a, batch, rows, depth), as_matrices(b, batch, depth, columns)});
    if (rows.size() == 1 && columns.size() == 1) return {y, result};
    Values shape{make_.extents(y, 0, std::ssize(batch))};
    for (char label : rows) shape.push_back(make_.extent(a.value, a.axis(label)));
    for (char label : columns) shape.push_back(make_.extent(b.value, b.axis(label)));
    return {make_.reshape_to(y, shape), result};
  }

  // In the order of `labels`, with an axis of extent 1 for each that it lacks.
  Value* arrange(const Operand& x, const Labels& labels) const {
    return make_.unsqueeze(make_.transpose(x.value, x.axes(among(labels, x.labels))),
                           Operand{nullptr, labels}.axes(without(labels, x.labels)));
  }

 private:
  Value* as_matrices(const Operand& x, const Labels& batch, const Labels& rows, const Labels& columns) const {
    Value* ordered = arrange(x, batch + rows + columns);
    if (rows.size() == 1 && columns.size() == 1) return ordered;
    return make_.reshape_to(ordered, {make_.extents(ordered, 0, std::ssize(batch)), span(x, rows), span(x, columns)});
  }

  // The product of some extents.
  Value* span(const Operand& x, const Labels& labels) const {
    Value* count = make_.ints({1});
    for (char label : labels) count = make_("Mul", {count, make_.extent(x.value, x.axis(label))});
    return count;
  }

  Composer make_;
};

struct Einsum : Composite<"Einsum", 1, Traits::kAny> {
  static constexpr size_t kMostOperands = 256;
  std::string equation;

  void attributes(AttributeVisitor& visit) override { visit.required("equation", equation); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    if (inputs.size() > kMostOperands) throw unsupported("it has more than {} operands", kMostOperands);
    std::string terms = equation;
    std::erase(terms, ' ');
    std::optional<std::string> output_term;
    if (const size_t arrow = terms.find("->"); arrow != std::string::npos) {
      output_term = terms.substr(arrow + 2);
      terms.resize(arrow);
    }
    if (std::ranges::count(terms, ',') + 1 != std::ssize(inputs)) {
      throw invalid_model("the equation \"{}\" does not have one term for each of {} inputs", equation, inputs.size());
    }
    std::vector<Operand> operands;
    for (size_t start = 0; Value * input : inputs) {
      const std::string term = terms.substr(start, terms.find(',', start) - start);
      operands.push_back(label_operand(term, input));
      start += term.size() + 1;
    }
    const Labels output = output_labels(output_term, operands);

    const Contraction contraction(builder, inputs);
    Operand result = contraction.diagonals(operands[0]);
    for (size_t next = 1; next < operands.size(); ++next) {
      Labels later = output;
      for (size_t i = next + 1; i < operands.size(); ++i) later += operands[i].labels;
      result = contraction.multiply(result, contraction.diagonals(operands[next]), later);
    }
    return {contraction.arrange(contraction.sum_all_but(result, output), output)};
  }
};

}  // namespace

void register_einsum_ops(OpRegistry& registry) { registry.add<Einsum>(); }

}  // namespace fractile
