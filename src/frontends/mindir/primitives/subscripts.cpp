// What MindSpore exports for `x[a, b]` and `x[a, b] = y` where it does not know the shape of x. These primitives turn
// each entry of the subscript into a tensor of indices, and give the shapes that broadcast those against each other.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

using List = std::vector<int64_t>;

// MindSpore's TypeId of an entry. An integer or a list counts as a tensor.
constexpr int64_t kNewAxis = 7;
constexpr int64_t kEllipsis = 9;
constexpr int64_t kSlice = 15;
constexpr int64_t kTensor = 17;
constexpr int64_t kMostEntries = 8;

// The entry that a call is about.
int64_t position_of(const Call& call) {
  const int64_t position = call.attribute("tuple_index_axis").integer();
  return position >= 0 && position < kMostEntries ? position : throw invalid_model("there is no entry {}", position);
}

struct Subscript {
  List entries;
  int64_t ellipsis;  // Its position, or else the number of entries.

  explicit Subscript(const Call& call) : entries(call.attribute("tuple_index_types").integers()) {
    std::erase(entries, 0);
    if (std::ssize(entries) > kMostEntries) throw invalid_model("a subscript has {} entries", entries.size());
    ellipsis = std::ranges::find(entries, kEllipsis) - entries.begin();
  }

  bool has_ellipsis() const { return ellipsis < std::ssize(entries); }

  // The number of axes that the ellipsis stands for. The call's first input is x, to which None may add axes.
  int64_t skipped(const Call& call) const {
    if (!has_ellipsis()) return 0;
    const int64_t count = checked_add(std::ssize(call[0].tensor()->shape()) + 1 - std::ssize(entries),
                                      call.attribute("expand_dims_cnt").integer(0));
    return count >= 0 && count <= kMostEntries ? count : throw invalid_model("an ellipsis stands for {} axes", count);
  }

  // With slices in place of the ellipsis.
  List expanded(const Call& call) const {
    List all = entries;
    if (has_ellipsis()) all.insert(all.erase(all.begin() + ellipsis), skipped(call), kSlice);
    return all;
  }

  // Where the indices for each of those stand among a call's. The ellipsis's come last.
  List order(const Call& call) const {
    List places(expanded(call).size());
    std::iota(places.begin(), places.end(), 0);
    std::rotate(places.begin() + ellipsis, places.end() - skipped(call), places.end());
    return places;
  }

  // The axis of x that the call's entry takes. After the ellipsis it counts from the end.
  int64_t axis(const Call& call) const {
    const int64_t position = position_of(call);
    const auto added = static_cast<uint8_t>(call.attribute("expand_dims_mask").integer(0));
    const int later = std::popcount(static_cast<uint8_t>(added >> position));
    return position + later - (position > ellipsis ? std::ssize(entries) : std::popcount(added));
  }
};

Operands extents_of(const Call& call, Value* x) {
  Operands extents;
  for (const Argument& extent : call.argument(call.shape(x)).items()) extents.push_back(extent.operand());
  return extents;
}

Operand number(const Call& call, Value* x) { return Operand::scalar(call.reshape(x, {})); }

// The results are a column of indices, the shape that they select, the bounds and the step. The last would ask for a
// shortcut if the slice is empty. It is 0, since the common path is right then too and a branch would hide shapes.
Operand slice_indices(const Call& call) {
  Value* x = call[0].tensor();
  const int64_t axis = Subscript(call).axis(call);
  const List is_absent = call.attribute("init_by_none").integers();
  if (is_absent.size() != 3) throw call.attribute("init_by_none").misfit("three flags");
  Value* zero = call.ints({0});
  Value* step = is_absent[2] != 0 ? call.ints({1}) : call[3].vector();
  Value* start = is_absent[0] != 0 ? open_start(call, step) : call[1].vector();
  Value* stop = is_absent[1] != 0 ? open_stop(call, step) : call[2].vector();
  Value* indices = call("Slice", {call.positions(x, axis), start, stop, zero, step});
  Value* count = call.shape(indices);
  start = call("Where",
               {call("Less", {start, zero}), call("Max", {call("Add", {start, call.extent(x, axis)}), zero}), start});
  Operands selected = extents_of(call, x);
  if (!selected.empty()) selected[0] = number(call, count);
  return Operands{call.unsqueeze(indices, {1}), selected,
                  number(call, start),          number(call, call("Add", {start, call("Mul", {count, step})})),
                  number(call, step),           Operand::scalar(call.integer(0))};
}

// The operators that take these indices count a negative one from the end, and check them all.
Operand entry_indices(const Call& call) {
  const Subscript subscript(call);
  const std::string_view entry =
      call.attribute("origin_index_type")
          .word({"int_index", "tensor_index_sequence_index", "bool_sequence_index", "none_index", "ellipsis_index"});
  if (entry == "bool_sequence_index") return call.reshape(call("NonZero", {call[1].tensor()}), {-1});
  if (entry == "none_index") return call.positions(call[0].tensor(), subscript.axis(call));
  if (entry != "ellipsis_index") return call[1].tensor(DType::kInt64);
  const int64_t skipped = position_of(call);
  if (skipped >= subscript.skipped(call)) return call.ints({1});  // Nothing reads it.
  return call.positions(call[0].tensor(), subscript.ellipsis + skipped);
}

// As in NumPy, the tensors broadcast to a block of axes. It takes their place if they are neighbours, or else leads.
int64_t place_of_block(const List& entries) {
  const auto first = std::ranges::find(entries, kTensor);
  const int64_t count = std::ranges::count(entries, kTensor);
  return count > 0 && std::count(first, first + count, kTensor) == count ? first - entries.begin() : 0;
}

// The inputs from 2 on are the indices of the entries. The results are the place and the shape of the block, the
// shape that puts a tensor there, the whole shape, and the shape that puts each slice.
Operand index_shapes(const Call& call) {
  const Subscript subscript(call);
  const std::string_view use =
      call.attribute("tuple_index_info_type")
          .word({"getitem", "pre_setitem_by_tuple", "setitem_by_tuple", "setitem_by_tuple_with_tensor"});
  const List entries = subscript.expanded(call);
  const List order = subscript.order(call);
  Value* block = call.integer(0);
  Operands lengths;
  std::vector<std::pair<int64_t, size_t>> slices;  // The input of each, and its place among the lengths.
  for (size_t i = 0; i < entries.size(); ++i) {
    Value* indices = call[order[i] + 2].tensor();
    if (entries[i] == kTensor) {
      block = call.filled(call.shape(indices), block);
    } else if (use != "pre_setitem_by_tuple") {
      slices.emplace_back(order[i], lengths.size());
      lengths.push_back(number(call, call.extent(indices, 0)));
    }
  }
  if (use.ends_with("tensor") && block->rank() < 2) block = call.unsqueeze(block, {0});
  const Operands extents = extents_of(call, block);
  const int64_t place = use.starts_with("setitem") ? call[1].integer() : place_of_block(entries);
  const auto with_block = [&](Operands shape, const Operands& part) {
    shape.insert(shape.begin() + std::clamp<int64_t>(place, 0, std::ssize(shape)), part.begin(), part.end());
    return Operand(std::move(shape));
  };
  const Operand one = Operand::scalar(call.integer(1));
  const Operands ones(lengths.size(), one);
  Operands results{Operand::scalar(call.integer(place)), extents, with_block(ones, extents),
                   with_block(lengths, extents)};
  std::ranges::sort(slices);
  for (const auto& [input, slice] : slices) {
    Operands shape = ones;
    shape[slice] = lengths[slice];
    results.push_back(with_block(shape, Operands(extents.size(), one)));
  }
  results.resize(4 + kMostEntries, with_block(ones, Operands(extents.size(), one)));
  return results;
}

// An assignment leaves out the entries that only add an axis. The results say whether it writes nothing (0), all of x
// (1) or a part, and give the shape of the value and the place of the block without those axes.
Operand without_new_axes(const Call& call) {
  const List entries = Subscript(call).expanded(call);
  std::vector<bool> stays;
  for (const int64_t entry : entries) {
    if (entry == kSlice || entry == kNewAxis) stays.push_back(entry == kSlice);
  }
  const auto block = stays.begin() + std::clamp<int64_t>(call[4].integer(), 0, std::ssize(stays));
  const int64_t place = std::count(stays.begin(), block, true);
  const bool is_added = call.attribute("has_true").flag() && !call.attribute("has_sequence").flag();
  stays.insert(block, is_added ? 1 : call[3].items().size(), !is_added);
  const int64_t rest = checked_add(std::ssize(call[0].tensor()->shape()) - std::ssize(entries),
                                   call.attribute("expand_dims_cnt").integer(0));
  stays.insert(stays.end(), call.counted(rest), true);
  const Operands extents = extents_of(call, call[1].tensor());
  Operands shape;
  for (size_t from_end = std::min(extents.size(), stays.size()); from_end > 0; --from_end) {
    if (stays[stays.size() - from_end]) shape.push_back(extents[extents.size() - from_end]);
  }
  Value* written = call.integer(call.attribute("empty_indices_out").flag() ? 1 : -1);
  return Operands{Operand::scalar(call("Where", {call[2].scalar(DType::kBool), call.integer(0), written})), shape,
                  Operand::scalar(call.integer(place))};
}

// This and the next three serve where MindSpore does not know the rank of x either.
Operand stack_indices(const Call& call) {
  Values columns;
  for (const int64_t place : Subscript(call).order(call))
    columns.push_back(call.unsqueeze(call[place + 1].tensor(), {-1}));
  return columns.empty() ? throw call[0].misfit("a tensor with axes") : call.concat(columns, -1);
}

Operand axis_of_entry(const Call& call) {
  const Subscript subscript(call);
  const int64_t position = position_of(call);
  return Operand::scalar(
      call.integer(position > subscript.ellipsis ? position + subscript.skipped(call) - 1 : position));
}

// It is given the starts, the stops and the steps of the other entries, and gives those of all axes.
Operand bounds_of_axes(const Call& call) {
  const Subscript subscript(call);
  const std::array given{call[1].items(), call[2].items(), call[3].items()};
  std::array<Operands, 3> bounds;
  const auto add = [&](Value* start, Value* stop, Value* step) {
    bounds[0].push_back(number(call, start));
    bounds[1].push_back(number(call, stop));
    bounds[2].push_back(number(call, step));
  };
  for (int64_t i = 0; i < std::ssize(subscript.entries); ++i) {
    if (i == subscript.ellipsis) {
      for (int64_t left = subscript.skipped(call); left > 0; --left)
        add(call.ints({0}), call.ints({INT64_MAX}), call.ints({1}));
      continue;
    }
    const auto bound = [&](size_t which) {
      const size_t item = i > subscript.ellipsis ? i - 1 : i;
      return item < given[which].size() ? given[which][item].vector() : throw call[which + 1].misfit("longer");
    };
    const auto is_open = [&](std::string_view mask) { return ((call.attribute(mask).integer(0) >> i) & 1) != 0; };
    Value* step = bound(2);
    Value* stop = is_open("end_mask") ? open_stop(call, step) : bound(1);
    // The index -1 is given as the slice from -1 to 0.
    if (subscript.entries[i] == kTensor)
      stop = call("Where", {call("Equal", {stop, call.ints({0})}), call.ints({INT64_MAX}), stop});
    add(is_open("begin_mask") ? open_start(call, step) : bound(0), stop, step);
  }
  return Operands(bounds.begin(), bounds.end());
}

// The shape of a slice without the axes that an integer took.
Operand squeezed_shape(const Call& call) {
  const List entries = Subscript(call).expanded(call);
  Operands shape;
  for (size_t axis = 0; const Operand& extent : extents_of(call, call[0].tensor())) {
    if (axis >= entries.size() || entries[axis] != kTensor) shape.push_back(extent);
    ++axis;
  }
  return shape;
}

}  // namespace

Primitives subscript_primitives() {
  return {
      {"EllipsisToSlice", {bounds_of_axes}},      {"GetSqueezeSliceShape", {squeezed_shape}},
      {"GetTupleIndexInfo", {index_shapes}},      {"NormalizeDimIndex", {axis_of_entry}},
      {"NormalizeTupleIndex", {entry_indices}},   {"RemakeTupleIndex", {stack_indices}},
      {"RemoveExpandedDims", {without_new_axes}}, {"SliceToIndices", {slice_indices}},
  };
}

}  // namespace fractile::mindir
