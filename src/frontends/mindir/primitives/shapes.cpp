// Primitives that rearrange, join, pad or make tensors.
#include <algorithm>
#include <numeric>

#include "frontends/mindir/primitives/primitives.hpp"
#include "ops/rules.hpp"

namespace fractile::mindir {
namespace {

using Kind = Operand::Kind;
using enum Primitive::Effect;

Operand reshape(const Call& call) { return call.reshape_to(call[0].tensor(), {call.option(1, "shape").vector()}); }

Operand transpose(const Call& call) {
  std::vector<int64_t> permutation = call.option(1, "perm").integers();
  for (int64_t& axis : permutation) axis = static_cast<int64_t>(resolve_axis(axis, permutation.size()));
  return call("Transpose", {call[0].tensor()}, {{"perm", permutation}});
}

Operand swap_axes(const Call& call) {
  Value* x = call[0].tensor();
  std::vector<int64_t> permutation(x->rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[resolve_axis(call[1].integer(), x->rank())],
            permutation[resolve_axis(call[2].integer(), x->rank())]);
  return call.transpose(x, permutation);
}

Operand expand_dims(const Call& call) { return call("Unsqueeze", {call[0].tensor(), call.option(1, "axis").vector()}); }

// An axis that is named but longer than 1 stays.
Operand squeeze(const Call& call) {
  Value* x = call[0].tensor();
  std::vector<int64_t> axes = call.option(1, "axis").integers();
  if (axes.empty()) return call("Squeeze", {x});
  std::erase_if(axes,
                [&](int64_t axis) { return x->fact.shape && differ(x->shape()[resolve_axis(axis, x->rank())], 1); });
  return axes.empty() ? x : call("Squeeze", {x, call.ints(axes)});
}

// An extent of -1 keeps the input's, as one of 1 does in Expand.
Operand broadcast(const Call& call) {
  const Argument shape = call.option(1, "shape");
  if (!shape.is(Kind::kTuple)) return call.filled(call("Abs", {shape.vector()}), call[0].tensor());
  Operands extents;
  for (const Argument& extent : shape.items())
    extents.push_back(extent.is_constant() && extent.integer() == -1 ? Operand::scalar(call.integer(1))
                                                                     : extent.operand());
  return call.filled(call.argument(extents).vector(), call[0].tensor());
}

// The shorter of the shape and the multiples is led by ones.
Operand tile(const Call& call) {
  Value* x = call[0].tensor();
  Value* multiples = call.option(1, "multiples").vector();
  const auto led_by_ones = [&](Value* list, Value* length) {
    Value* missing = call("Max", {call("Sub", {length, call.shape(list)}), call.ints({0})});
    return call.concat({call.filled(missing, call.integer(1)), list}, 0);
  };
  if (!x->fact.shape || !multiples->fact.shape || multiples->shape()[0] != std::ssize(x->shape())) {
    x = call.reshape_to(x, {led_by_ones(call.shape(x), call.shape(multiples))});
    multiples = led_by_ones(multiples, call.rank(x));
  }
  return call("Tile", {x, multiples});
}

Value* join_tensors(const Call& call, int64_t axis, bool adds_axis) {
  if (call[0].is(Kind::kPacked))
    return call("ConcatFromSequence", {call[0].packed()}, {{"axis", axis}, {"new_axis", adds_axis ? 1 : 0}});
  Values parts = call[0].tensors();
  if (parts.empty()) throw call[0].misfit("some tensors");
  Value* widest = parts[0];
  for (Value* part : parts) {
    if (part->dtype() != widest->dtype()) widest = call.promoted({call.argument(widest), call.argument(part)})[0];
  }
  for (Value*& part : parts) {
    part = call.cast(part, widest->dtype());
    if (adds_axis) part = call.unsqueeze(part, {axis});
  }
  return call.concat(parts, axis);
}

Operand split(const Call& call) {
  const size_t count = call.counted(call.option(2, "output_num").integer(1));
  if (count == 0) throw invalid_model("it has no outputs");
  return call.builder().add_multi("Split", {call[0].tensor()}, {{"axis", call.option(1, "axis").integer(0)}}, count);
}

Operand unstack(const Call& call) {
  Value* x = call[0].tensor();
  const int64_t axis = call.option(1, "axis").integer(0);
  const Dim extent = x->fact.shape ? x->shape()[resolve_axis(axis, x->rank())] : Dim::unknown();
  const int64_t count = extent.is_constant() ? extent.value() : call.attribute("num").integer(-1);
  if (count < 0) return {Kind::kPacked, call("SplitToSequence", {x}, {{"axis", axis}, {"keepdims", 0}})};
  Values parts = count == 0 ? Values() : call.builder().add_multi("Split", {x}, {{"axis", axis}}, call.counted(count));
  for (Value*& part : parts) part = call("Squeeze", {part, call.ints({axis})});
  return parts;
}

// A pair of amounts for each axis, from the first on.
Operand pad(const Call& call) {
  std::vector<int64_t> leading;
  std::vector<int64_t> trailing;
  for (const Argument& axis : call.option(1, "paddings").items()) {
    const std::vector<int64_t> amounts = axis.integers();
    if (amounts.size() != 2) throw axis.misfit("two integers");
    leading.push_back(amounts[0]);
    trailing.push_back(amounts[1]);
  }
  leading.insert(leading.end(), trailing.begin(), trailing.end());
  return call("Pad", {call[0].tensor(), call.ints(leading)});
}

// The amounts start at the last axis. They come in pairs, or else all leading ones first.
Operand pad_from_last_axis(const Call& call) {
  Value* x = call[0].tensor();
  Value* amounts = call[1].vector();
  const int64_t count = static_cast<int64_t>(call.counted(amounts->shape()[0].value())) / 2;
  if (call.attribute("paddings_contiguous").flag(true))
    amounts = call.reshape(call.transpose(call.reshape(amounts, {count, 2}), {1, 0}), {2 * count});
  std::vector<int64_t> axes(count);
  for (int64_t i = 0; i < count; ++i) axes[i] = -1 - i;
  const std::string_view mode = call.attribute("mode").word({"constant", "reflect", "edge", "circular"});
  return call("Pad", {x, amounts, call[2] ? call[2].scalar(x->dtype()) : nullptr, call.ints(axes)},
              {{"mode", std::string(mode == "circular" ? "wrap" : mode)}});
}

template <int kUpper>
Operand triangle(const Call& call) {
  const Argument diagonal = call.option(1, "diagonal");
  return call("Trilu", {call[0].tensor(), diagonal ? diagonal.scalar(DType::kInt64) : nullptr}, {{"upper", kUpper}});
}

template <int kElement>
Operand full(const Call& call) {
  const Tensor element = make_tensor<int64_t>({1}, {kElement}, call[1].dtype(DType::kFloat32));
  return call("ConstantOfShape", {call[0].vector()}, {{"value", element}});
}

Operand range(const Call& call) {
  const DType dtype = call.promoted({call[0], call[1], call[2]})[0]->dtype();
  return call("Range", {call[0].scalar(dtype), call[1].scalar(dtype), call[2].scalar(dtype)});
}

}  // namespace

Primitives shape_primitives() {
  return {
      {"BroadcastTo", {broadcast}},
      {"BroadcastToView", {broadcast, kViews}},
      {"Concat",
       {[](const Call& call) -> Operand { return join_tensors(call, call.option(1, "axis").integer(0), false); }}},
      {"ExpandDims", {expand_dims}},
      {"ExpandDimsView", {expand_dims, kViews}},
      {"FillV2", {[](const Call& call) -> Operand { return call.filled(call[0].vector(), call[1].tensor()); }}},
      {"Flatten", {[](const Call& call) -> Operand { return call("Flatten", {call[0].tensor()}); }}},
      {"Ones", {full<1>}},
      {"Pad", {pad}},
      {"PadV3", {pad_from_last_axis}},
      {"Range", {range}},
      {"Reshape", {reshape}},
      {"Split", {split}},
      {"Squeeze", {squeeze}},
      {"Stack",
       {[](const Call& call) -> Operand { return join_tensors(call, call.option(1, "axis").integer(0), true); }}},
      {"Tile", {tile}},
      {"Transpose", {transpose}},
      {"TransposeExtView", {swap_axes, kViews}},
      {"TransposeView", {transpose, kViews}},
      {"Tril", {triangle<0>}},
      {"Triu", {triangle<1>}},
      {"Unstack", {unstack}},
      {"View", {reshape, kViews}},
      {"Zeros", {full<0>}},
  };
}

}  // namespace fractile::mindir
