#include "ir/dim.hpp"

#include <algorithm>
#include <atomic>

#include "base/error.hpp"

namespace fractile {
namespace {

// A longer expression proves nothing useful, and becomes a new symbol. This bounds the cost of all arithmetic.
constexpr size_t kLongestExpression = 600;
constexpr int64_t kLargestTypical = int64_t{1} << 31;

// A factor that polynomial arithmetic does not look into. Its text is its identity.
struct Atom {
  enum class Kind { kSymbol, kFloor, kMin, kMax, kBroadcast };
  Kind kind;
  std::string text;
  Dims operands;
};
using Factors = std::vector<std::shared_ptr<const Atom>>;

bool by_text(const Factors::value_type& a, const Factors::value_type& b) { return a->text < b->text; }
bool precedes(const Factors& a, const Factors& b) {
  if (a.size() != b.size()) return a.size() > b.size();
  return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end(), by_text);
}
bool same(const Factors& a, const Factors& b) { return !precedes(a, b) && !precedes(b, a); }

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

// A typical value only prices kernels, so it saturates instead of failing.
int64_t saturate(double value) {
  return static_cast<int64_t>(std::clamp<double>(value, -kLargestTypical, kLargestTypical));
}
double approximate(const Dim& dim) { return static_cast<double>(dim.typical()); }

}  // namespace

struct Dim::Term {
  int64_t coefficient;
  Factors factors;
};
using Terms = std::vector<Dim::Term>;

struct DimAlgebra {
  static Terms terms(const Dim& dim) {
    if (dim.terms_) return *dim.terms_;
    return dim.typical_ == 0 ? Terms() : Terms{{dim.typical_, {}}};
  }

  static Dim sum(Terms terms, double typical) {
    std::sort(terms.begin(), terms.end(), [](const auto& a, const auto& b) { return precedes(a.factors, b.factors); });
    Terms merged;
    for (Dim::Term& term : terms) {
      if (!merged.empty() && same(merged.back().factors, term.factors)) {
        merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
      } else {
        merged.push_back(std::move(term));
      }
    }
    std::erase_if(merged, [](const Dim::Term& term) { return term.coefficient == 0; });
    if (merged.empty()) return 0;
    if (merged.front().factors.empty()) return merged.front().coefficient;
    Dim dim(saturate(typical));
    dim.terms_ = std::make_shared<Terms>(std::move(merged));
    return dim;
  }

  // A replaced expression may have been negative, so it becomes the difference of two symbols.
  static Dim bounded(const Dim& dim) {
    if (dim.is_constant() || to_string(dim).size() <= kLongestExpression) return dim;
    return dim.is_nonnegative() ? Dim::unknown(dim.typical()) : Dim::unknown(dim.typical()) - Dim::unknown(0);
  }

  static Dim from_atom(Atom atom, double typical) {
    return sum({{1, {std::make_shared<Atom>(std::move(atom))}}}, typical);
  }

  static Dim call(Atom::Kind kind, std::string_view name, Dims operands, int64_t typical) {
    std::string spelling = text("{}({})", name, join(operands, ","));
    return bounded(from_atom({kind, std::move(spelling), std::move(operands)}, static_cast<double>(typical)));
  }

  static const Atom* as_atom(const Dim& dim, Atom::Kind kind) {
    if (!dim.terms_ || dim.terms_->size() != 1) return nullptr;
    const Dim::Term& term = dim.terms_->front();
    const bool bare = term.coefficient == 1 && term.factors.size() == 1 && term.factors[0]->kind == kind;
    return bare ? term.factors[0].get() : nullptr;
  }
};

namespace {

bool is_nonnegative(const Atom& atom) {
  const auto holds = [](const Dim& dim) { return dim.is_nonnegative(); };
  if (atom.kind == Atom::Kind::kBroadcast) return true;
  if (atom.kind == Atom::Kind::kMax) return std::any_of(atom.operands.begin(), atom.operands.end(), holds);
  return std::all_of(atom.operands.begin(), atom.operands.end(), holds);
}

Dim substitute(const Atom& atom, FunctionRef<Dim(const std::string&)> replacement) {
  if (atom.kind == Atom::Kind::kSymbol) return replacement(atom.text);
  Dim (*const combine)(const Dim&, const Dim&) = atom.kind == Atom::Kind::kFloor ? floor_div
                                                 : atom.kind == Atom::Kind::kMin ? min
                                                 : atom.kind == Atom::Kind::kMax ? max
                                                                                 : broadcast;
  Dim result = atom.operands[0].substitute(replacement);
  for (size_t i = 1; i < atom.operands.size(); ++i) result = combine(result, atom.operands[i].substitute(replacement));
  return result;
}

// a / b where b is one term that divides every term of a.
std::optional<Terms> divide_exactly(Terms a, const Terms& b) {
  if (b.size() != 1 || b[0].coefficient < 0) return std::nullopt;
  for (Dim::Term& term : a) {
    Factors rest;
    std::set_difference(term.factors.begin(), term.factors.end(), b[0].factors.begin(), b[0].factors.end(),
                        std::back_inserter(rest), by_text);
    if (term.coefficient % b[0].coefficient != 0 || rest.size() + b[0].factors.size() != term.factors.size()) {
      return std::nullopt;
    }
    term = {term.coefficient / b[0].coefficient, std::move(rest)};
  }
  return a;
}

// floor(floor(x / m) + k, n) = floor(x + k * m, m * n), which keeps the extents of a deep network short.
std::optional<Dim> merge_quotients(const Dim& a, const Dim& n) {
  const auto is_stride = [](const Dim& dim) { return dim.is_constant() && dim.value() > 0 && dim.value() < 1 << 16; };
  if (a.is_constant() || !is_stride(n)) return std::nullopt;
  const Dim::Term last = DimAlgebra::terms(a).back();
  const int64_t k = last.factors.empty() && std::abs(last.coefficient / 2) < kLargestTypical ? last.coefficient : 0;
  const Dim rest = a - k;
  const Atom* inner = DimAlgebra::as_atom(rest, Atom::Kind::kFloor);
  if (inner == nullptr || !is_stride(inner->operands[1])) return std::nullopt;
  return floor_div(inner->operands[0] + k * inner->operands[1], inner->operands[1] * n);
}

bool at_most(const Dim& a, const Dim& b) {
  // These stand for "no bound", and subtracting from them would overflow.
  constexpr int64_t kHuge = int64_t{1} << 62;
  if ((b.is_constant() && b.value() >= kHuge) || (a.is_constant() && a.value() <= -kHuge)) return true;
  if ((a.is_constant() && a.value() >= kHuge) || (b.is_constant() && b.value() <= -kHuge)) return false;
  const Atom* least = DimAlgebra::as_atom(a, Atom::Kind::kMin);
  return (least != nullptr && (least->operands[0] == b || least->operands[1] == b)) || (b - a).is_nonnegative();
}

Dims canonical(Dims operands) {
  std::sort(operands.begin(), operands.end(), [](const Dim& a, const Dim& b) { return to_string(a) < to_string(b); });
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  return operands;
}

}  // namespace

Dim Dim::symbol(const std::string& name, int64_t typical) {
  return DimAlgebra::from_atom({Atom::Kind::kSymbol, name, {}}, static_cast<double>(typical));
}

Dim Dim::unknown(int64_t typical) {
  static std::atomic<int64_t> count;
  return symbol(text("?{}", count++), typical);
}

bool Dim::is_nonnegative() const {
  if (is_constant()) return typical_ >= 0;
  return std::all_of(terms_->begin(), terms_->end(), [](const Term& term) {
    return term.coefficient > 0 && std::all_of(term.factors.begin(), term.factors.end(),
                                               [](const auto& atom) { return fractile::is_nonnegative(*atom); });
  });
}

const std::string* Dim::as_symbol() const {
  const Atom* atom = DimAlgebra::as_atom(*this, Atom::Kind::kSymbol);
  return atom != nullptr ? &atom->text : nullptr;
}

void Dim::for_each_symbol(FunctionRef<void(const std::string&)> visit) const {
  if (is_constant()) return;
  for (const Term& term : *terms_) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::kSymbol) visit(atom->text);
      for (const Dim& operand : atom->operands) operand.for_each_symbol(visit);
    }
  }
}

Dim Dim::substitute(FunctionRef<Dim(const std::string&)> replacement) const {
  if (is_constant()) return *this;
  Dim sum = 0;
  for (const Term& term : *terms_) {
    Dim product = term.coefficient;
    for (const auto& atom : term.factors) product = product * fractile::substitute(*atom, replacement);
    sum = sum + product;
  }
  return sum;
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) return a.is_constant() && b.is_constant() && a.value() == b.value();
  const Terms left = DimAlgebra::terms(a);
  const Terms right = DimAlgebra::terms(b);
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const auto& x, const auto& y) {
    return x.coefficient == y.coefficient && same(x.factors, y.factors);
  });
}

bool differ(const Dim& a, const Dim& b) { return a.is_constant() && b.is_constant() && a.value() != b.value(); }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.value(), b.value());
  Terms terms = DimAlgebra::terms(a);
  for (Dim::Term& term : DimAlgebra::terms(b)) terms.push_back(std::move(term));
  return DimAlgebra::bounded(DimAlgebra::sum(std::move(terms), approximate(a) + approximate(b)));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.value(), b.value());
  Terms terms;
  for (const Dim::Term& x : DimAlgebra::terms(a)) {
    for (const Dim::Term& y : DimAlgebra::terms(b)) {
      Dim::Term& term = terms.emplace_back(Dim::Term{checked_mul(x.coefficient, y.coefficient), {}});
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors), by_text);
    }
  }
  return DimAlgebra::bounded(DimAlgebra::sum(std::move(terms), approximate(a) * approximate(b)));
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b == 0) throw invalid_model("a size is divided by zero");
  const int64_t typical = b.typical() == 0 ? 1 : floor_quotient(a.typical(), b.typical());
  if (a.is_constant() && b.is_constant()) return typical;
  if (a == b) return 1;
  if (std::optional<Terms> quotient = divide_exactly(DimAlgebra::terms(a), DimAlgebra::terms(b))) {
    return DimAlgebra::sum(*std::move(quotient), static_cast<double>(typical));
  }
  if (std::optional<Dim> quotient = merge_quotients(a, b)) return *std::move(quotient);
  return DimAlgebra::call(Atom::Kind::kFloor, "floor", {a, b}, typical);
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return 0 - floor_div(0 - a, b);
  if (const Dim quotient = floor_div(a, b); quotient * b == a) return quotient;
  return b.is_nonnegative() ? floor_div(a + b - 1, b) : 0 - floor_div(0 - a, b);
}

Dim min(const Dim& a, const Dim& b) {
  const int64_t typical = std::min(a.typical(), b.typical());
  if (a.is_constant() && b.is_constant()) return typical;
  if (at_most(a, b)) return a;
  return at_most(b, a) ? b : DimAlgebra::call(Atom::Kind::kMin, "min", canonical({a, b}), typical);
}

Dim max(const Dim& a, const Dim& b) {
  const int64_t typical = std::max(a.typical(), b.typical());
  if (a.is_constant() && b.is_constant()) return typical;
  if (at_most(a, b)) return b;
  return at_most(b, a) ? a : DimAlgebra::call(Atom::Kind::kMax, "max", canonical({a, b}), typical);
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  Dims operands;
  for (const auto& [x, y] : {std::pair(a, b), std::pair(b, a)}) {
    // A table of c positions sliced to n broadcasts against n only by giving n.
    const Atom* least = DimAlgebra::as_atom(x, Atom::Kind::kMin);
    if (least != nullptr && (least->operands[0] == y || least->operands[1] == y)) return y;
    // An extent is not negative, whatever its expression allows.
    if (x == max(y, 0)) return y;
    const Atom* nested = DimAlgebra::as_atom(x, Atom::Kind::kBroadcast);
    for (const Dim& operand : nested != nullptr ? nested->operands : Dims{x}) operands.push_back(operand);
  }
  return DimAlgebra::call(Atom::Kind::kBroadcast, "broadcast", canonical(operands), std::max(a.typical(), b.typical()));
}

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.value());
  std::string spelling;
  for (const Dim::Term& term : DimAlgebra::terms(dim)) {
    if (!spelling.empty() && term.coefficient > 0) spelling += '+';
    std::vector<std::string> parts;
    if (term.coefficient != 1 || term.factors.empty()) parts.push_back(std::to_string(term.coefficient));
    for (const auto& atom : term.factors) parts.push_back(atom->text);
    spelling += join(parts, "*");
  }
  return spelling;
}

Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape concrete(const Dims& dims) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(dim.value());
  return shape;
}

Shape typical(const Dims& dims) {
  Shape shape;
  for (const Dim& dim : dims) shape.push_back(dim.is_constant() ? dim.value() : std::max<int64_t>(dim.typical(), 1));
  return shape;
}

Dim product(const Dims& dims, size_t first, size_t last) {
  Dim result = 1;
  for (size_t axis = first; axis < std::min(last, dims.size()); ++axis) result = result * dims[axis];
  return result;
}

std::string to_string(const Dims& dims) { return text("[{}]", join(dims, ",")); }

}  // namespace fractile
