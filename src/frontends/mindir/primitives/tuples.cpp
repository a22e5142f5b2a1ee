// Tuples, lists and functions. While a tuple's length is known, these add no node.
#include <algorithm>

#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

using Kind = Operand::Kind;
using enum Primitive::Effect;

Operands items_of(const Argument& tuple) {
  Operands items;
  for (const Argument& item : tuple.items()) items.push_back(item.operand());
  return items;
}

size_t position_in(const Argument& tuple, int64_t index) {
  const int64_t count = std::ssize(tuple.operand().items());
  if (index < -count || index >= count) throw invalid_model("there is no item {} in {}", index, tuple.operand());
  return index < 0 ? index + count : index;
}

Operand make_tuple(const Call& call) { return call.operands(); }

Operand first(const Call& call) { return call[0].operand(); }

Operand get_item(const Call& call) {
  if (call[0].is(Kind::kTuple) && call[1].is_constant())
    return call[0].operand().items()[position_in(call[0], call[1].integer())];
  Value* all = call[0].packed();
  Value* index = call[1].scalar(DType::kInt64);
  return all->fact.is_sequence ? call("SequenceAt", {all, index}) : Operand::scalar(call("Gather", {all, index}));
}

Operand set_item(const Call& call) {
  if (!call[0].is(Kind::kTuple) || !call[1].is_constant()) {
    Value* numbers = call[0].tensor();
    return {Kind::kPacked,
            call("ScatterElements", {numbers, call[1].vector(), call.reshape(call[2].tensor(numbers->dtype()), {1})})};
  }
  Operands items = items_of(call[0]);
  items[position_in(call[0], call[1].integer())] = call[2].operand();
  return items;
}

Operand length(const Call& call) {
  if (call[0].is(Kind::kTuple)) return Operand::scalar(call.integer(std::ssize(call[0].operand().items())));
  Value* all = call[0].packed();
  return Operand::scalar(call(all->fact.is_sequence ? "SequenceLength" : "Size", {all}));
}

Operand joined(const Call& call, const Argument& front, const Argument& back) {
  if (front.is(Kind::kTuple) && back.is(Kind::kTuple)) {
    Operands items = items_of(front);
    std::ranges::copy(items_of(back), std::back_inserter(items));
    return items;
  }
  Value* all = front.packed();
  if (!all->fact.is_sequence) return {Kind::kPacked, call.concat({all, back.tensor(all->dtype())}, 0)};
  for (Value* item : back.tensors()) all = call("SequenceInsert", {all, item});
  return {Kind::kPacked, all};
}

Operand slice(const Call& call) {
  const int64_t step = call[3].integer(1);
  const int64_t far = step > 0 ? INT64_MAX : INT64_MIN;
  const auto bound = [&](size_t input, int64_t absent) {
    return call[input] ? call[input].vector() : call.ints({absent});
  };
  const auto sliced = [&](Value* x) {
    return call("Slice", {x, bound(1, step > 0 ? 0 : -1), bound(2, far), call.ints({0}), call.ints({step})});
  };
  const std::span<const Operand> all = call[0].operand().items();
  if (call[0].is(Kind::kTuple)) {
    Value* positions = sliced(call("Range", {call.integer(0), call.integer(std::ssize(all)), call.integer(1)}));
    if (positions->fact.is_constant()) {
      Operands items;
      for (const int64_t position : call.argument(positions).integers()) items.push_back(all[position]);
      return items;
    }
  }
  return {Kind::kPacked, sliced(call[0].tensor())};
}

Operand range(const Call& call) {
  const auto number = [&](size_t input) { return call[input].scalar(DType::kInt64); };
  return {Kind::kPacked, call("Range", {call.size() > 1 ? number(0) : call.integer(0), number(call.size() > 1 ? 1 : 0),
                                        call.size() > 2 ? number(2) : call.integer(1)})};
}

// Comparisons one by one fold where shapes decide them, as when MindSpore asks whether a shape holds -2.
Operand contains(const Call& call) {
  if (call[1].is(Kind::kPacked)) {
    Value* matches = call.cast(call("Equal", call.promoted({call[0], call[1]})), DType::kInt64);
    return Operand::scalar(call.cast(call("ReduceSum", {matches}, {{"keepdims", 0}}), DType::kBool));
  }
  Value* found = call.builder().scalar(0, DType::kBool);
  for (const Argument& item : call[1].items())
    found = call("Or", {found, call("Equal", call.promoted({call[0], item}))});
  return Operand::scalar(found);
}

Operand equal(const Call& call) {
  const std::vector<Argument> a = call[0].items();
  const std::vector<Argument> b = call[1].items();
  Value* same = call.builder().scalar(a.size() == b.size() ? 1 : 0, DType::kBool);
  for (size_t i = 0; a.size() == b.size() && i < a.size(); ++i)
    same = call("And", {same, call("Equal", call.promoted({a[i], b[i]}))});
  return Operand::scalar(same);
}

// The text of an f-string, which only a `raise` or a Print reads.
Operand joined_text(const Call& call) {
  constexpr size_t kLongest = 1000;
  std::string joined;
  for (const Operand& part : call.operands()) {
    if (joined.size() < kLongest) joined += part.kind == Kind::kText ? part.text : "{...}";
  }
  return Operand::with_text(Kind::kText, joined);
}

Operand partial(const Call& call) {
  const Operand function = call[0].operand();
  if (function.kind != Kind::kFunction) throw call[0].misfit("a function");
  call.counted(std::ssize(function.items()));
  Operands arguments(function.items().begin(), function.items().end());
  arguments.insert(arguments.end(), call.operands().begin() + 1, call.operands().end());
  Operand bound = function.with_items(std::move(arguments));
  bound.graph = nullptr;
  return bound;
}

Operand choice(const Call& call, Value* condition, const Argument& if_true, const Argument& if_false) {
  if (condition->fact.constant)
    return (to_vector<int64_t>(condition->fact.constant)[0] != 0 ? if_true : if_false).operand();
  if (if_true.is(Kind::kTensor) || if_true.is(Kind::kScalar))
    return {if_true.operand().kind, call("Where", {condition, if_true.tensor(), if_false.tensor()})};
  Operand chosen(Operands{if_true.operand(), if_false.operand()}, Kind::kChoice);
  chosen.value = condition;
  chosen.text = call.name();
  return chosen;
}

// One of a list of functions, as `cells[i](x)` gives. Halving the list keeps the branches shallow.
Operand choice_among(const Call& call, Value* index, std::span<const Argument> functions, int64_t first) {
  if (functions.size() == 1) return functions[0].operand();
  const size_t half = functions.size() / 2;
  const int64_t middle = first + static_cast<int64_t>(half);
  return choice(call, call("Less", {index, call.integer(middle)}),
                call.argument(choice_among(call, index, functions.first(half), first)),
                call.argument(choice_among(call, index, functions.subspan(half), middle)));
}

Operand switch_layer(const Call& call) {
  const std::vector<Argument> functions = call[1].items();
  if (functions.empty()) throw call[1].misfit("some functions");
  // Gather counts a negative index from the end, and refuses one that is out of range.
  Value* all = call("Range", {call.integer(0), call.integer(std::ssize(functions)), call.integer(1)});
  return choice_among(call, call("Gather", {all, call[0].scalar(DType::kInt64)}), functions, 0);
}

}  // namespace

Primitives tuple_primitives() {
  return {
      {"InSequence", {contains}},
      {"JoinedStr", {joined_text, kPassesOn}},
      {"ListAppend",
       {[](const Call& call) { return joined(call, call[0], call.argument(Operands{call[1].operand()})); }, kPassesOn}},
      {"ListToTuple", {first, kPassesOn}},
      {"MakeTuple", {make_tuple, kPassesOn}},
      {"Partial", {partial, kPassesOn}},
      {"SequenceAdd", {[](const Call& call) { return joined(call, call[0], call[1]); }, kPassesOn}},
      {"SequenceSlice", {slice, kPassesOn}},
      {"Switch",
       {[](const Call& call) { return choice(call, call[0].scalar(DType::kBool), call[1], call[2]); }, kPassesOn}},
      {"TupleGetItem", {get_item, kPassesOn}},
      {"TupleToList", {first, kPassesOn}},
      {"list_equal", {equal}},
      {"list_getitem", {get_item, kPassesOn}},
      {"list_setitem", {set_item, kPassesOn}},
      {"make_list", {make_tuple, kPassesOn}},
      {"make_range", {range}},
      {"sequence_len", {length, kPassesOn}},
      {"switch_layer", {switch_layer, kPassesOn}},
      {"tuple_equal", {equal}},
  };
}

}  // namespace fractile::mindir
