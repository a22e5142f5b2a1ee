#pragma once

#include "ir/graph.hpp"

// Patterns are written as their formula, such as x * (1 + erf(x / sqrt2)) * 0.5.
namespace fractile {

// A pattern that stands in a formula twice must match the same value both times. A sum matches in either order. A
// product matches however its factors are ordered and grouped, and may be spelled with Mul, Div by a number, and Pow.
class Pattern {
 public:
  using Condition = bool (*)(const Value&);
  struct Term;

  // Any value, or any that meets the condition.
  explicit Pattern(Condition condition = nullptr);
  // A constant of one element. It must equal a whole number or a half, and be near any other number.
  Pattern(double number);
  // The result of the operator of that name. Its inputs after those that are listed may be anything.
  Pattern(std::string_view op, std::vector<Pattern> inputs, Condition condition = nullptr);

  friend Pattern either(std::vector<Pattern> alternatives);  // They are tried in order.
  friend Pattern scaled(const Pattern& x);                   // x times any number, which Match::scale() gives.
  friend Pattern operator*(const Pattern& a, const Pattern& b);

 private:
  friend class Match;
  std::shared_ptr<Term> term_;
};

Pattern either(std::vector<Pattern> alternatives);
inline Pattern operator+(const Pattern& a, const Pattern& b) { return either({{"Add", {a, b}}, {"Add", {b, a}}}); }
inline Pattern operator-(const Pattern& a, const Pattern& b) { return {"Sub", {a, b}}; }
inline Pattern operator/(const Pattern& a, const Pattern& b) { return {"Div", {a, b}}; }
inline Pattern operator/(const Pattern& a, double divisor) { return a * (1 / divisor); }

// The first way in which a value matches a pattern. It does not look at who else reads the values inside, or at
// whether a constant broadcasts them to a higher rank.
class Match {
 public:
  Match(const Pattern& pattern, Value* value);

  explicit operator bool() const { return !bindings_.empty(); }
  // What a part of the pattern matched. It is null for an alternative that was not taken.
  Value* operator[](const Pattern& part) const;
  double scale(const Pattern& part) const;

 private:
  struct Binding {
    const Pattern::Term* term;
    Value* value;
    double scale;
  };
  struct Factor;
  // Each step calls this to match the rest of the pattern, and tries its next choice if that fails.
  using Rest = FunctionRef<bool()>;

  const Binding* find(const Pattern& part) const;
  bool visit(const Pattern& part, Value* value, Rest rest);
  bool visit_inputs(const Pattern::Term& term, const Node& node, size_t first, Rest rest);
  bool visit_factors(size_t product, const Factor* pending, unsigned unmatched, double scale, int splits, Rest rest);

  std::vector<Binding> bindings_;
};

}  // namespace fractile
