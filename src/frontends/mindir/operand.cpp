#include "frontends/mindir/operand.hpp"

#include <algorithm>

namespace fractile::mindir {

Operand::Operand(Operands items, Kind kind) : kind(kind), items_(std::make_shared<const Operands>(std::move(items))) {
  for (const Operand& item : *items_) depth_ = std::max(depth_, item.depth_ + 1);
  if (depth_ > limits::kNesting) throw unsupported("tuples are nested more than {} deep", limits::kNesting);
}

Operand Operand::with_text(Kind kind, const std::string& text) {
  constexpr size_t kLongestText = 1000;  // Only options and messages are text, and an operand is copied often.
  Operand operand(kind);
  operand.text = text.substr(0, kLongestText);
  return operand;
}

std::span<const Operand> Operand::items() const { return items_ ? *items_ : std::span<const Operand>(); }

Operand Operand::with_items(Operands items) const {
  Operand changed(std::move(items), kind);
  changed.value = value;
  changed.graph = graph;
  changed.text = text;
  changed.function = function;
  return changed;
}

std::string to_string(const Operand& operand) {
  using enum Operand::Kind;
  // clang-format off
  switch (operand.kind) {
    case kNone: return "absent";
    case kMonad: return "a monad";
    case kTensor: return to_string(operand.value->fact);
    case kScalar: return text("a number of type {}", operand.value->dtype());
    case kText: return text("\"{}\"", operand.text);
    case kTuple: return text("a tuple of {} items", operand.items().size());
    case kPacked: return "a tuple whose length only a run gives";
    case kUnusable: return operand.text;
    default: return "a function";
  }
  // clang-format on
}

size_t Budget::spend(size_t count) {
  if (count > limits::kNodes - spent_)
    throw unsupported("the model expands past the limit of {} nodes", limits::kNodes);
  spent_ += count;
  return count;
}

Operand with_values(const Operand& operand, Budget& budget, FunctionRef<Operand(const Operand&)> change) {
  Operand changed = operand.value != nullptr ? change(operand) : operand;
  if (changed.items().empty()) return changed;
  Operands items;
  items.reserve(budget.spend(changed.items().size()));
  for (const Operand& item : changed.items()) items.push_back(with_values(item, budget, change));
  return changed.with_items(std::move(items));
}

bool is_same_form(const Operand& a, const Operand& b) {
  return a.kind == b.kind && a.function == b.function && a.items().size() == b.items().size() &&
         (a.kind != Operand::Kind::kText || a.text == b.text);
}

}  // namespace fractile::mindir
