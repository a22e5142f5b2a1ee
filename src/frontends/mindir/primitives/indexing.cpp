// Primitives that take some of a tensor's elements, or replace them.
#include <algorithm>

#include "frontends/mindir/primitives/primitives.hpp"
#include "ops/rules.hpp"

namespace fractile::mindir {
namespace {

using enum Primitive::Effect;

Value* by_direction(const Call& call, Value* step, int64_t forwards, int64_t backwards) {
  return call("Where", {call("Greater", {step, call.ints({0})}), call.ints({forwards}), call.ints({backwards})});
}

// The axis is kept, with an extent of 1.
Value* element_at(const Call& call, Value* x, int64_t axis, const Argument& index) {
  if (!index.is_constant()) return call("Gather", {x, index.vector()}, {{"axis", axis}});
  const int64_t at = index.integer();
  return call.slice(x, axis, at, at == -1 || at == INT64_MAX ? INT64_MAX : at + 1);
}

// TensorFlow's masks. Bit i of each is about entry i of the bounds.
struct Masks {
  int64_t begin = 0;  // The bound is left out.
  int64_t end = 0;
  int64_t ellipsis = 0;
  int64_t new_axis = 0;
  int64_t shrink = 0;  // The entry is one index.
};

// The inputs from `first` on are the begins, the ends and the strides.
Value* strided(const Call& call, Value* x, size_t first, const Masks& masks) {
  const std::vector<Argument> begins = call.option(first, "begin").items();
  const std::vector<Argument> ends = call.option(first + 1, "end").items();
  const std::vector<Argument> strides = call.option(first + 2, "strides").items();
  const int64_t count = std::ssize(begins);
  if (std::ssize(ends) != count || std::ssize(strides) != count || begins.size() > limits::kRank)
    throw invalid_model("it has {} begins, {} ends and {} strides", count, ends.size(), strides.size());
  // Once the new axes are there, each entry has an axis. Those after the ellipsis count from the end.
  std::vector<std::pair<int64_t, int64_t>> entries;
  std::vector<int64_t> added;
  bool is_after_ellipsis = false;
  const auto has = [](int64_t mask, int64_t entry) { return ((mask >> entry) & 1) != 0; };
  for (int64_t i = 0; i < count; ++i) {
    const int64_t axis = is_after_ellipsis ? i - count : i;
    if (has(masks.ellipsis, i) && !is_after_ellipsis)
      is_after_ellipsis = true;
    else if (has(masks.new_axis, i))
      added.push_back(axis);
    else
      entries.emplace_back(i, axis);
  }
  x = call.unsqueeze(x, added);
  std::vector<int64_t> removed;
  std::vector<int64_t> axes;
  Values starts;
  Values stops;
  Values steps;
  for (const auto& [i, axis] : entries) {
    if (has(masks.shrink, i)) {
      x = element_at(call, x, axis, begins[i]);
      removed.push_back(axis);
      continue;
    }
    Value* step = strides[i].vector();
    if (has(masks.begin, i) && has(masks.end, i) && strides[i].is_constant() && strides[i].integer() == 1) continue;
    axes.push_back(axis);
    starts.push_back(has(masks.begin, i) ? open_start(call, step) : begins[i].vector());
    stops.push_back(has(masks.end, i) ? open_stop(call, step) : ends[i].vector());
    steps.push_back(step);
  }
  if (!axes.empty())
    x = call("Slice", {x, call.concat(starts, 0), call.concat(stops, 0), call.ints(axes), call.concat(steps, 0)});
  return removed.empty() ? x : call("Squeeze", {x, call.ints(removed)});
}

Operand strided_slice(const Call& call) {
  const Masks masks{call.option(4, "begin_mask").integer(0), call.option(5, "end_mask").integer(0),
                    call.option(6, "ellipsis_mask").integer(0), call.option(7, "new_axis_mask").integer(0),
                    call.option(8, "shrink_axis_mask").integer(0)};
  return strided(call, call[0].tensor(), 1, masks);
}

Operand copy_slices(const Call& call) {
  return call.overwritten(
      call[0].tensor(), [&](Value* x) { return strided(call, x, 2, {}); }, call[1].tensor());
}

// A size of -1 reaches to the end.
Operand slice(const Call& call) {
  Value* begin = call[1].vector();
  Value* size = call[2].vector();
  Value* x = call[0].tensor();
  return call(
      "Slice",
      {x, begin, call("Where", {call("Less", {size, call.ints({0})}), call.shape(x), call("Add", {begin, size})})});
}

Operand select(const Call& call) {
  const int64_t axis = call[1].integer();
  return call("Squeeze", {element_at(call, call[0].tensor(), axis, call[2]), call.ints({axis})});
}

Operand slice_axis(const Call& call) {
  return call("Slice", {call[0].tensor(), call[2].vector(), call[3].vector(), call[1].vector(), call[4].vector()});
}

Operand reverse(const Call& call) {
  Value* x = call[0].tensor();
  for (const int64_t axis : call.option(1, "axis").integers()) x = call.slice(x, axis, -1, INT64_MIN, -1);
  return x;
}

Operand gather(const Call& call) {
  Value* x = call[0].tensor();
  Value* indices = call[1].tensor();
  const int64_t axis = call.option(2, "axis").integer(0);
  int64_t batch_dims = call.option(3, "batch_dims").integer(0);
  if (batch_dims == 0) return call("Gather", {x, indices}, {{"axis", axis}});
  if (batch_dims < 0) batch_dims += std::ssize(indices->shape());
  if (static_cast<int64_t>(resolve_axis(axis, x->rank())) != batch_dims)
    throw unsupported("with batch_dims {}, axis {} is not supported", batch_dims, axis);
  return call("GatherND", {x, call.unsqueeze(call.cast(indices, DType::kInt64), {-1})}, {{"batch_dims", batch_dims}});
}

Operand gather_elements(const Call& call) {
  return call("GatherElements", {call[0].tensor(), call[2].tensor()}, {{"axis", call[1].integer()}});
}

// A negative index sets no element.
Operand one_hot(const Call& call) {
  Value* indices = call[0].tensor(DType::kInt64);
  Value* depth = call[1].scalar(DType::kInt64);
  const Values values = call.promoted({call[3], call[2]});
  return call("OneHot",
              {call("Where", {call("Less", {indices, call.integer(0)}), depth, indices}), depth,
               call.concat({call.reshape(values[0], {1}), call.reshape(values[1], {1})}, 0)},
              {{"axis", call.option(4, "axis").integer(-1)}});
}

Operand narrow(const Call& call) {
  Value* x = call[0].tensor();
  const int64_t axis = call[1].integer();
  Value* start = call[2].vector();
  start = call("Where", {call("Less", {start, call.ints({0})}), call("Add", {start, call.extent(x, axis)}), start});
  return call("Slice", {x, start, call("Add", {start, call[3].vector()}), call.ints({axis})});
}

Operand select_indices(const Call& call) {
  return call("Gather", {call[0].tensor(), call[2].vector()}, {{"axis", call[1].integer()}});
}

Operand embed(const Call& call) {
  if (call[3]) throw unsupported("max_norm, which changes the table as it is read, is not supported");
  return call("Gather", {call[1].tensor(), call[0].tensor()});
}

Operand gather_slices(const Call& call) { return call("GatherND", {call[0].tensor(), call[1].tensor(DType::kInt64)}); }

Operand select_masked(const Call& call) {
  Value* mask = call[1].tensor(DType::kBool);
  Value* x = call.filled(call.shape(mask), call[0].tensor());
  return call("Compress", {x, call.reshape(call.filled(call.shape(x), mask), {-1})});
}

Operand nonzero(const Call& call) { return call.transpose(call("NonZero", {call[0].tensor()}), {1, 0}); }

template <OpName kReduction>
Operand scatter_slices(const Call& call) {
  Value* x = call[0].tensor();
  return call("ScatterND", {x, call[1].tensor(DType::kInt64), call[2].tensor(x->dtype())},
              {{"reduction", std::string(kReduction.text)}});
}

Operand scatter_into_zeros(const Call& call) {
  Value* updates = call[1].tensor();
  Value* zeros = call.filled(call[2].vector(), call.like(updates, 0));
  return call("ScatterND", {zeros, call[0].tensor(DType::kInt64), updates}, {{"reduction", std::string("add")}});
}

// A row with a negative number is left out, by adding it to a spare segment.
Operand sum_segments(const Call& call) {
  Value* x = call[0].tensor();
  Value* segments = call[1].tensor(DType::kInt64);
  Value* count = call[2].vector();
  Value* row = call.extents(x, std::ssize(segments->shape()), std::ssize(x->shape()));
  Value* sums = call.filled(call.concat({call("Add", {count, call.ints({1})}), row}, 0), call.like(x, 0));
  segments = call.unsqueeze(segments, {-1});
  segments = call("Where", {call("Less", {segments, call.integer(0)}), count, segments});
  sums = call("ScatterND", {sums, segments, x}, {{"reduction", std::string("add")}});
  return call("Slice", {sums, call.ints({0}), count});
}

// The parameters are the positions of those inputs. The updates may be one number, or longer than the indices.
template <size_t kAxis, size_t kIndices, size_t kValues, bool kAdds = false>
Operand scatter_elements(const Call& call) {
  Value* x = call[0].tensor();
  Value* indices = call[kIndices].tensor();
  Value* updates = call[kValues].tensor(x->dtype());
  Value* shape = call.shape(indices);
  updates = updates->rank() == 0 ? call.filled(shape, updates)
                                 : call("Slice", {updates, call.ints(std::vector<int64_t>(updates->rank())), shape});
  const std::string reduction(kAdds ? "add" : call[4].word({"none", "add", "mul"}));
  return call("ScatterElements", {x, indices, updates}, {{"axis", call[kAxis].integer()}, {"reduction", reduction}});
}

}  // namespace

Value* open_start(const Call& call, Value* step) { return by_direction(call, step, 0, -1); }

Value* open_stop(const Call& call, Value* step) { return by_direction(call, step, INT64_MAX, INT64_MIN); }

Primitives indexing_primitives() {
  return {
      {"Embedding", {embed}},
      {"Gather", {gather}},
      {"GatherD", {gather_elements}},
      {"GatherNd", {gather_slices}},
      {"IndexSelect", {select_indices}},
      {"MaskedSelect", {select_masked}},
      {"Narrow", {narrow}},
      {"NarrowView", {narrow, kViews}},
      {"NonZero", {nonzero}},
      {"OneHot", {one_hot}},
      {"OneHotExt", {one_hot}},
      {"ReverseV2", {reverse}},
      {"Scatter", {scatter_elements<1, 2, 3>}},
      {"ScatterAddExt", {scatter_elements<1, 2, 3, true>}},
      {"ScatterNd", {scatter_into_zeros}},
      {"ScatterValue", {scatter_elements<1, 2, 3>}},
      {"SelectExtView", {select, kViews}},
      {"Slice", {slice}},
      {"SliceExt", {slice_axis}},
      {"SliceExtView", {slice_axis, kViews}},
      {"StridedSlice", {strided_slice}},
      {"TensorCopySlices", {copy_slices}},
      {"TensorScatterAdd", {scatter_slices<"add">}},
      {"TensorScatterElements", {scatter_elements<3, 1, 2>}},
      {"TensorScatterMax", {scatter_slices<"max">}},
      {"TensorScatterMin", {scatter_slices<"min">}},
      {"TensorScatterMul", {scatter_slices<"mul">}},
      {"TensorScatterUpdate", {scatter_slices<"none">}},
      {"UnsortedSegmentSum", {sum_segments}},
  };
}

}  // namespace fractile::mindir
