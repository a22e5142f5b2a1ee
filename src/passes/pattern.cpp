#include "passes/pattern.hpp"

#include <algorithm>
#include <cmath>

#include "passes/match.hpp"

namespace fractile {

struct Pattern::Term {
  enum class Kind { kAny, kNumber, kOperator, kEither, kProduct };
  Kind kind = Kind::kAny;
  std::vector<Pattern> parts;    // The inputs, the alternatives or the factors.
  std::optional<double> number;  // For a product, this is its coefficient, if that is fixed.
  std::string_view op;
  Condition condition = nullptr;
};

// A list of the values that are still to be matched with factors.
struct Match::Factor {
  Value* value;
  const Factor* next;
};

using Kind = Pattern::Term::Kind;

Pattern::Pattern(Condition condition) : term_(new Term{.condition = condition}) {}
Pattern::Pattern(double number) : term_(new Term{.kind = Kind::kNumber, .number = number}) {}
Pattern::Pattern(std::string_view op, std::vector<Pattern> inputs, Condition condition)
    : term_(new Term{Kind::kOperator, std::move(inputs), {}, op, condition}) {}

Pattern either(std::vector<Pattern> alternatives) {
  Pattern result;
  *result.term_ = {Kind::kEither, std::move(alternatives)};
  return result;
}

Pattern scaled(const Pattern& x) {
  Pattern result;
  *result.term_ = {Kind::kProduct, {x}};
  return result;
}

Pattern operator*(const Pattern& a, const Pattern& b) {
  Pattern result;
  Pattern::Term& product = *result.term_ = {Kind::kProduct, {}, 1};
  for (const Pattern& factor : {a, b}) {
    const Pattern::Term& term = *factor.term_;
    const std::vector<Pattern> parts = term.number ? term.parts : std::vector{factor};
    product.parts.insert(product.parts.end(), parts.begin(), parts.end());
    *product.number *= term.number.value_or(1);
  }
  return result;
}

Match::Match(const Pattern& pattern, Value* value) {
  visit(pattern, value, [] { return true; });
}

const Match::Binding* Match::find(const Pattern& part) const {
  const auto found = std::ranges::find(bindings_, part.term_.get(), &Binding::term);
  return found != bindings_.end() ? &*found : nullptr;
}

Value* Match::operator[](const Pattern& part) const { return find(part) != nullptr ? find(part)->value : nullptr; }
double Match::scale(const Pattern& part) const { return find(part)->scale; }

bool Match::visit(const Pattern& part, Value* value, Rest rest) {
  constexpr int kMostSplits = 5;  // No exporter's product has more steps. This bounds the work for each node.
  if (value == nullptr) return false;
  if (const Binding* bound = find(part)) return bound->value == value && rest();
  const Pattern::Term& term = *part.term_;
  const Node* node = fusable_producer(value);
  if (term.kind == Kind::kOperator && (node == nullptr || node->op().name() != term.op)) return false;
  if (term.condition != nullptr && !term.condition(*value)) return false;
  if (term.kind == Kind::kNumber) {
    const std::optional<double> found = scalar_of(value);
    const bool is_exact = std::fmod(*term.number, 0.5) == 0;
    return found && (is_exact ? *found == *term.number : is_near(*found, *term.number)) && rest();
  }
  bindings_.push_back({&term, value, 1});
  const Factor whole{value, nullptr};
  const auto fits = [&](const Pattern& alternative) { return visit(alternative, value, rest); };
  const bool matches =
      term.kind == Kind::kOperator ? visit_inputs(term, *node, 0, rest)
      : term.kind == Kind::kEither ? std::ranges::any_of(term.parts, fits)
      : term.kind == Kind::kProduct
          ? visit_factors(bindings_.size() - 1, &whole, (1U << term.parts.size()) - 1, 1, kMostSplits, rest)
          : rest();
  if (!matches) bindings_.pop_back();
  return matches;
}

bool Match::visit_inputs(const Pattern::Term& term, const Node& node, size_t first, Rest rest) {
  if (first == term.parts.size()) return rest();
  return visit(term.parts[first], node.input(first), [&] { return visit_inputs(term, node, first + 1, rest); });
}

// The first pending value either is one of the unmatched factors, which have a bit each, or is split into its own.
bool Match::visit_factors(size_t product, const Factor* pending, unsigned unmatched, double scale, int splits,
                          Rest rest) {
  const Pattern::Term& term = *bindings_[product].term;
  if (pending == nullptr || unmatched == 0) {
    bindings_[product].scale = scale;
    const bool fits = term.number ? is_near(scale, *term.number) : std::isnormal(static_cast<float>(scale));
    return pending == nullptr && unmatched == 0 && fits && rest();
  }
  for (size_t i = 0; i < term.parts.size(); ++i) {
    const auto others = [&] {
      return visit_factors(product, pending->next, unmatched & ~(1U << i), scale, splits, rest);
    };
    if ((unmatched >> i & 1U) != 0 && visit(term.parts[i], pending->value, others)) return true;
  }
  const Node* node = splits > 0 ? producer<Binary>(pending->value) : nullptr;
  if (node == nullptr) return false;
  const auto split_into = [&](const Factor& first, double by = 1) {
    return visit_factors(product, &first, unmatched, scale * by, splits - 1, rest);
  };
  if (const std::optional<WithScalar> by = as_scaled(pending->value))
    return split_into({by->x, pending->next}, by->scalar);
  const bool is_power = is_binary(*node, Binary::Kind::kPow);
  const Factor last{node->input(is_power ? 0 : 1), pending->next};
  const Factor last_two{node->input(0), &last};
  if (is_power && scalar_of(node->input(1)) == 3) return split_into({node->input(0), &last_two});
  return (is_power ? scalar_of(node->input(1)) == 2 : is_binary(*node, Binary::Kind::kMul)) && split_into(last_two);
}

}  // namespace fractile
