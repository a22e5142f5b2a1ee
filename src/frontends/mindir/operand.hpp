#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "frontends/mindir/proto.hpp"
#include "ir/graph.hpp"

namespace fractile::mindir {

class Operand;
using Operands = std::vector<Operand>;

// What a name stands for in a MindIR graph. Tuples, monads and functions exist only while the model is imported.
class Operand {
 public:
  enum class Kind {
    kNone,
    kMonad,
    kTensor,
    kScalar,    // A number or bool of Python's, as a value of rank 0.
    kText,      // A string.
    kTuple,     // Or a list.
    kPacked,    // A tuple whose length only a run gives: numbers as a value of rank 1, or tensors as a sequence.
    kFunction,  // Its items are the arguments that it has been given so far.
    kChoice,  // Its first item if its value is true, and else its second. Both are functions, and its text is its name.
    kUnusable,  // Its text says why.
  };
  static constexpr size_t kNoBuffer = ~size_t{0};

  Kind kind = Kind::kNone;
  Value* value = nullptr;
  const Graph* graph = nullptr;  // The one that holds the value. Null in what a primitive has just made.
  size_t buffer = kNoBuffer;     // A tensor's memory, which in-place primitives write to.
  std::string text;
  const GraphProto* function = nullptr;

  Operand() = default;
  Operand(Value* tensor) : Operand(Kind::kTensor, tensor) {}
  Operand(Kind kind, Value* value = nullptr) : kind(kind), value(value) {}
  Operand(Operands items, Kind kind = Kind::kTuple);
  Operand(const Values& tensors) : Operand(Operands(tensors.begin(), tensors.end())) {}
  static Operand scalar(Value* value) { return {Kind::kScalar, value}; }
  static Operand with_text(Kind kind, const std::string& text);

  std::span<const Operand> items() const;
  Operand with_items(Operands items) const;
  bool is_sequence() const { return kind == Kind::kTuple || kind == Kind::kPacked; }

 private:
  std::shared_ptr<const Operands> items_;
  size_t depth_ = 0;
};

std::string to_string(const Operand& operand);  // "a tuple of 2 items"

// Counts the work of an import, which nested calls and tuples can make exponential in the size of the file.
class Budget {
 public:
  // Gives `count` back, or throws.
  size_t spend(size_t count);

 private:
  size_t spent_ = 0;
};

// The operand with each part that has a value changed, depth first. `change` keeps a part's items.
Operand with_values(const Operand& operand, Budget& budget, FunctionRef<Operand(const Operand&)> change);
// Whether they differ at most in their values and their items.
bool is_same_form(const Operand& a, const Operand& b);

}  // namespace fractile::mindir
