#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "base/shape.hpp"
#include "base/text.hpp"  // Before to_string(Dim) is declared, or text() would print each number as a Dim.

namespace fractile {

// Thrown by a shape rule's accessors for what only a run can tell: a rank, an extent, a tensor's contents.
// infer_outputs() catches it and leaves the outputs' shapes open.
struct NotKnown {};

// An integer that may depend on the shapes of a run: a polynomial over symbols, which stand for extents and are
// never negative. It carries the value that it has at typical shapes, where costs are taken.
class Dim {
 public:
  Dim(int64_t value = 0) : typical_(value) {}
  static Dim symbol(const std::string& name, int64_t typical);
  // A new symbol, equal to no other.
  static Dim unknown(int64_t typical = 16);

  bool is_constant() const { return terms_ == nullptr; }
  int64_t value() const { return is_constant() ? typical_ : throw NotKnown(); }
  int64_t typical() const { return typical_; }
  bool is_nonnegative() const;  // Provably.
  // Its name if it is one bare symbol.
  const std::string* as_symbol() const;
  void for_each_symbol(FunctionRef<void(const std::string&)> visit) const;
  Dim substitute(FunctionRef<Dim(const std::string&)> replacement) const;

  struct Term;

 private:
  friend struct DimAlgebra;
  int64_t typical_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

// Provably equal. For "provably different", see differ().
bool operator==(const Dim& a, const Dim& b);
bool differ(const Dim& a, const Dim& b);
// Arithmetic throws Error on overflow and on division by zero.
Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
// The extent that two extents broadcast to, given that they do.
Dim broadcast(const Dim& a, const Dim& b);
std::string to_string(const Dim& dim);  // "2*N+floor(H+1,2)"

using Dims = std::vector<Dim>;

Dims to_dims(const Shape& shape);
Shape concrete(const Dims& dims);  // Throws NotKnown.
Shape typical(const Dims& dims);
Dim product(const Dims& dims, size_t first = 0, size_t last = Shape::kCapacity);
std::string to_string(const Dims& dims);  // "[N,3,224,224]"

}  // namespace fractile
