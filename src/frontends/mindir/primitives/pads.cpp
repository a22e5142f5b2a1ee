// Primitives that pad a tensor.
#include <algorithm>

#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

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
Value* padded_from_last_axis(const Call& call, std::string_view mode) {
  Value* x = call[0].tensor();
  Value* amounts = call[1].vector();
  const int64_t count = static_cast<int64_t>(call.counted(amounts->shape()[0].value())) / 2;
  if (call.attribute("paddings_contiguous").flag(true))
    amounts = call.reshape(call.transpose(call.reshape(amounts, {count, 2}), {1, 0}), {2 * count});
  std::vector<int64_t> axes(count);
  for (int64_t i = 0; i < count; ++i) axes[i] = -1 - i;
  return call("Pad", {x, amounts, call[2] ? call[2].scalar(x->dtype()) : nullptr, call.ints(axes)},
              {{"mode", std::string(mode)}});
}

template <OpName kMode>
Operand pad_in_mode(const Call& call) {
  return padded_from_last_axis(call, kMode.text);
}

Operand pad_in_any_mode(const Call& call) {
  const std::string_view mode = call.attribute("mode").word({"constant", "reflect", "edge", "circular"});
  return padded_from_last_axis(call, mode == "circular" ? "wrap" : mode);
}

// Input 1 has a row of two amounts for each axis. A symmetric pad repeats the element at the edge, and a reflection
// does not.
Operand mirror(const Call& call) {
  Value* x = call[0].tensor();
  if (call.attribute("mode").word({"REFLECT", "SYMMETRIC"}) == "REFLECT") {
    Value* amounts = call.reshape(call.transpose(call[1].tensor(DType::kInt64), {1, 0}), {-1});
    return call("Pad", {x, amounts}, {{"mode", std::string("reflect")}});
  }
  const std::vector<int64_t> amounts = call[1].integers();
  if (amounts.size() != 2 * x->rank() || std::ranges::any_of(amounts, [](int64_t amount) { return amount < 0; }))
    throw call[1].misfit("two amounts for each axis");
  for (int64_t axis = 0; axis < std::ssize(amounts) / 2; ++axis) {
    const int64_t leading = amounts[2 * axis];
    const int64_t trailing = amounts[2 * axis + 1];
    x = call.concat({leading > 0 ? call.slice(x, axis, leading - 1, INT64_MIN, -1) : nullptr, x,
                     trailing > 0 ? call.slice(x, axis, -1, -1 - trailing, -1) : nullptr},
                    axis);
  }
  return x;
}

}  // namespace

Primitives pad_primitives() {
  return {
      {"ConstantPadND", {pad_in_mode<"constant">}},
      {"MirrorPad", {mirror}},
      {"Pad", {pad}},
      {"PadV3", {pad_in_any_mode}},
      {"ReflectionPad1D", {pad_in_mode<"reflect">}},
      {"ReflectionPad2D", {pad_in_mode<"reflect">}},
      {"ReplicationPad1D", {pad_in_mode<"edge">}},
      {"ReplicationPad2D", {pad_in_mode<"edge">}},
  };
}

}  // namespace fractile::mindir
