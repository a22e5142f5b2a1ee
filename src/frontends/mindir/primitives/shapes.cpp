// Primitives that rearrange, join or split tensors.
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

Operand stack(const Call& call) { return join_tensors(call, call.option(1, "axis").integer(0), true); }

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

template <int kUpper>
Operand triangle(const Call& call) {
  const Argument diagonal = call.option(1, "diagonal");
  return call("Trilu", {call[0].tensor(), diagonal ? diagonal.scalar(DType::kInt64) : nullptr}, {{"upper", kUpper}});
}

Operand flatten_between(const Call& call) {
  Value* x = call[0].tensor();
  if (x->rank() == 0) return call.reshape(x, {1});
  const auto first = static_cast<int64_t>(resolve_axis(call[1].integer(), x->rank()));
  const auto end = static_cast<int64_t>(resolve_axis(call[2].integer(), x->rank())) + 1;
  Values extents{call.extents(x, 0, first), call.ints({1}), call.extents(x, end, std::ssize(x->shape()))};
  for (int64_t axis = first; axis < end; ++axis) extents[1] = call("Mul", {extents[1], call.extent(x, axis)});
  return call.reshape_to(x, extents);
}

Operand reshape_as(const Call& call) { return call.reshape_to(call[0].tensor(), {call.shape(call[1].tensor())}); }

// Without an axis, the tensor is flattened first.
Operand repeat_elements(const Call& call) {
  Value* x = call[2] ? call[0].tensor() : call.reshape(call[0].tensor(), {-1});
  const auto axis = static_cast<int64_t>(resolve_axis(call[2].integer(0), x->rank()));
  Value* before = call.extents(x, 0, axis);
  Value* after = call.extents(x, axis + 1, std::ssize(x->shape()));
  Value* extent = call.extent(x, axis);
  Value* copies = call.filled(call.concat({before, extent, call[1].vector(), after}, 0), call.unsqueeze(x, {axis + 1}));
  return call.reshape_to(copies, {before, call("Mul", {extent, call[1].vector()}), after});
}

// Without axes, it rolls the flattened tensor.
Operand roll(const Call& call) {
  std::vector<int64_t> axes = call[2].integers();
  Value* x = axes.empty() ? call.reshape(call[0].tensor(), {-1}) : call[0].tensor();
  if (axes.empty()) axes = {0};
  const std::vector<Argument> shifts = call[1].items();
  if (shifts.size() != axes.size()) throw call[1].misfit(text("{} integers", axes.size()));
  for (size_t i = 0; i < axes.size(); ++i) {
    Value* extent = call.extent(x, axes[i]);
    Value* cut = call("Sub", {extent, call("Mod", {shifts[i].vector(), call("Max", {extent, call.ints({1})})})});
    Value* axis = call.ints({axes[i]});
    x = call.concat({call("Slice", {x, cut, extent, axis}), call("Slice", {x, call.ints({0}), cut, axis})}, axes[i]);
  }
  return call.shaped_as(x, call[0].tensor());
}

Values split_into(const Call& call, const std::vector<int64_t>& extents) {
  if (extents.empty()) throw call[1].misfit("some integers");
  return call.builder().add_multi("Split", {call[0].tensor(), call.ints(extents)}, {{"axis", call[2].integer()}},
                                  call.counted(std::ssize(extents)));
}

// Input 1 is the extent of a part, or else the most parts that there may be. The last part may be shorter.
template <bool kIsCount>
Operand split_evenly(const Call& call) {
  Value* x = call[0].tensor();
  const int64_t whole = x->shape()[resolve_axis(call[2].integer(), x->rank())].value();
  const int64_t given = call[1].integer();
  if (given < 1) throw call[1].misfit("positive");
  const auto ceiling = [whole](int64_t divisor) { return std::max<int64_t>(whole - 1, 0) / divisor + 1; };
  const int64_t part = kIsCount ? ceiling(given) : given;
  std::vector<int64_t> extents(call.counted(ceiling(part)), part);
  extents.back() = whole - part * (std::ssize(extents) - 1);
  return split_into(call, extents);
}

Operand split_by_extents(const Call& call) { return split_into(call, call[1].integers()); }

template <OpName kOp>
Operand move_blocks(const Call& call) {
  call.attribute("format").word({"NCHW"});
  return call(kOp.text, {call[0].tensor()}, {{"blocksize", call.attribute("block_size").integer()}});
}

// With the indexing "xy", the first two axes are swapped.
Operand mesh_grid(const Call& call) {
  Values grids = call[0].tensors();
  if (grids.empty() || grids.size() > limits::kRank) throw call[0].misfit("a few tensors");
  const bool swaps = grids.size() > 1 && call.option(1, "indexing").word({"ij", "xy"}) == "xy";
  Values extents(grids.size());
  for (size_t i = 0; i < grids.size(); ++i) {
    const size_t axis = swaps && i < 2 ? 1 - i : i;
    std::vector<int64_t> shape(grids.size(), 1);
    shape[axis] = -1;
    grids[i] = call.reshape(grids[i], shape);
    extents[axis] = call.extent(grids[i], static_cast<int64_t>(axis));
  }
  for (Value*& grid : grids) grid = call.filled(call.concat(extents, 0), grid);
  return grids;
}

}  // namespace

Primitives shape_primitives() {
  return {
      {"BroadcastTo", {broadcast}},
      {"BroadcastToView", {broadcast, kViews}},
      {"Chunk", {split_evenly<true>}},
      {"ChunkView", {split_evenly<true>, kViews}},
      {"Concat",
       {[](const Call& call) -> Operand { return join_tensors(call, call.option(1, "axis").integer(0), false); }}},
      {"DepthToSpace", {move_blocks<"DepthToSpace">}},
      {"ExpandDims", {expand_dims}},
      {"ExpandDimsView", {expand_dims, kViews}},
      {"Flatten", {[](const Call& call) -> Operand { return call("Flatten", {call[0].tensor()}); }}},
      {"FlattenExt", {flatten_between}},
      {"Meshgrid", {mesh_grid}},
      {"Repeat", {tile}},
      {"RepeatInterleaveInt", {repeat_elements}},
      {"Reshape", {reshape}},
      {"Roll", {roll}},
      {"SpaceToDepth", {move_blocks<"SpaceToDepth">}},
      {"Split", {split}},
      {"SplitTensor", {split_evenly<false>}},
      {"SplitTensorView", {split_evenly<false>, kViews}},
      {"SplitWithSize", {split_by_extents}},
      {"SplitWithSizeView", {split_by_extents, kViews}},
      {"Squeeze", {squeeze}},
      {"Stack", {stack}},
      {"StackExt", {stack}},
      {"TExt", {[](const Call& call) -> Operand { return call.swap_last_axes(call[0].tensor()); }}},
      {"Tile", {tile}},
      {"Transpose", {transpose}},
      {"TransposeExtView", {swap_axes, kViews}},
      {"TransposeView", {transpose, kViews}},
      {"Tril", {triangle<0>}},
      {"TrilExt", {triangle<0>}},
      {"Triu", {triangle<1>}},
      {"Unstack", {unstack}},
      {"UnstackExtView", {unstack, kViews}},
      {"ViewAs", {reshape_as}},
  };
}

}  // namespace fractile::mindir
