#include "frontends/mindir/primitives/windows.hpp"

namespace fractile::mindir {

List per_axis(const Argument& argument, size_t axes, bool is_channels_last) {
  List values = argument ? argument.integers() : List{1};
  if (values.size() == 1) values.resize(axes, values[0]);
  if (values.size() == axes + 2 && is_channels_last) values.pop_back();
  if (values.size() < axes || values.size() > axes + 2) throw argument.misfit(text("{} integers", axes));
  values.erase(values.begin(), values.end() - static_cast<int64_t>(axes));
  require_window_list("window", values, axes, 1);
  return values;
}

List amounts_per_axis(const Argument& argument, size_t axes) {
  List amounts = argument ? argument.integers() : List{0};
  if (amounts.size() == 1) amounts.resize(axes, amounts[0]);
  if (amounts.size() == axes + 2) amounts.erase(amounts.begin(), amounts.begin() + 2);
  if (amounts.size() != axes) throw argument.misfit(text("{} integers", axes));
  require_window_list("pad", amounts, axes, 0);
  return amounts;
}

List on_both_sides(const Argument& argument, size_t axes) {
  const List amounts = amounts_per_axis(argument, axes);
  List pads = amounts;
  pads.insert(pads.end(), amounts.begin(), amounts.end());
  return pads;
}

List leading_first(const Argument& argument, size_t axes) {
  List pairs = argument.integers();
  if (pairs.size() == 1) pairs.resize(2 * axes, pairs[0]);
  if (pairs.size() != 2 * axes) throw argument.misfit(text("{} integers", 2 * axes));
  List pads(2 * axes);
  for (size_t i = 0; i < pairs.size(); ++i) pads[i % 2 * axes + i / 2] = pairs[i];
  require_window_list("pad", pads, 2 * axes, 0);
  return pads;
}

std::string_view pad_mode(const Argument& mode) {
  if (mode.operand().text == "CALCULATED") return "pad";  // As the 3-D pools call it.
  return mode ? mode.word({"pad", "same", "valid"}) : "valid";
}

void set_padding(const Call& call, Window& window, std::string_view mode, const Value& x) {
  const size_t axes = window.kernel_shape.size();
  if (mode == "pad")
    window.pads = leading_first(call.attribute("pad") ? call.attribute("pad") : call.attribute("pad_list"), axes);
  if (mode != "same") return;
  window.auto_pad = Window::AutoPad::kSameUpper;
  Shape input;
  for (size_t axis = 0; axis < axes; ++axis) {
    const bool is_known = x.fact.shape && x.rank() == axes + 2 && x.shape()[axis + 2].is_constant();
    if (!is_known && window.stride(axis) != 1) return;
    input.push_back(is_known ? x.shape()[axis + 2].value() : 1);
  }
  const WindowGeometry geometry = window.resolve(input, window.kernel_shape);
  window.auto_pad = Window::AutoPad::kNotSet;
  window.pads.assign(geometry.pads_begin.begin(), geometry.pads_begin.end());
  window.pads.insert(window.pads.end(), geometry.pads_end.begin(), geometry.pads_end.end());
}

Value* channels_first(const Call& call, Value* x, bool is_channels_last) {
  return is_channels_last ? call.transpose(x, {0, 3, 1, 2}) : x;
}

Value* restored(const Call& call, Value* y, bool is_channels_last) {
  return is_channels_last ? call.transpose(y, {0, 2, 3, 1}) : y;
}

Value* with_batch_axis(const Call& call, size_t axes, FunctionRef<Value*(Value*)> compute) {
  Value* x = call[0].tensor();
  if (!x->fact.shape || x->rank() != axes + 1) return compute(x);
  return call("Squeeze", {compute(call.unsqueeze(x, {0})), call.ints({0})});
}

}  // namespace fractile::mindir
