// Convolutions, and the primitives that give their windows.
#include <algorithm>

#include "frontends/mindir/primitives/windows.hpp"
#include "ops/nn/conv.hpp"

namespace fractile::mindir {
namespace {

// Only the transposed convolution gives its strides and dilations in the order of its format.
Window filter_window(const Call& call, size_t axes, bool is_channels_last = false) {
  Window window;
  window.kernel_shape = per_axis(call.attribute("kernel_size"), axes);
  window.strides = per_axis(call.attribute("stride"), axes, is_channels_last);
  window.dilations = per_axis(call.attribute("dilation"), axes, is_channels_last);
  return window;
}

template <size_t kAxes>
Operand convolve(const Call& call) {
  const bool is_channels_last = call.attribute("format").is_channels_last();
  Value* x = channels_first(call, call[0].tensor(), is_channels_last);
  Conv conv;
  conv.window = filter_window(call, kAxes);
  conv.group = call.attribute("group").integer(1);
  set_padding(call, conv.window, pad_mode(call.attribute("pad_mode")), *x);
  Value* weights = channels_first(call, call[1].tensor(x->dtype()), is_channels_last);
  return restored(call, call.builder().add(conv, {x, weights}), is_channels_last);
}

// What a transposed convolution cuts from an axis whose extent the file leaves open.
int64_t implied_padding(const Call& call, const Window& window, std::string_view mode, size_t axis) {
  const int64_t overlap = window.reach(axis, window.kernel_shape[axis]).value() - window.stride(axis);
  if (mode != "pad") return mode == "same" ? overlap : std::min<int64_t>(overlap, 0);
  const List added = amounts_per_axis(call.attribute("output_padding"), window.kernel_shape.size());
  return window.pad_begin(axis) + window.pad_end(axis) - added[axis];
}

// It is given the shape of the result, which decides what is cut from its ends or added to them.
template <size_t kAxes>
Operand convolve_transposed(const Call& call) {
  const bool is_channels_last = call.attribute("format").is_channels_last();
  Value* x = channels_first(call, call[0].tensor(), is_channels_last);
  ConvTranspose conv;
  Window& window = conv.window = filter_window(call, kAxes, is_channels_last);
  conv.group = call.attribute("group").integer(1);
  const std::string_view mode = pad_mode(call.attribute("pad_mode"));
  window.pads = mode == "pad" ? leading_first(call.attribute("pad"), kAxes) : List(2 * kAxes);
  const Argument shape = call.option(2, kAxes == 2 ? "input_sizes" : "input_size");
  const std::vector<Argument> wanted = shape.items();
  if (wanted.size() != kAxes + 2) throw shape.misfit(text("{} extents", kAxes + 2));
  for (size_t axis = 0; axis < kAxes; ++axis) {
    Value* steps = call("Sub", {call.extent(x, static_cast<int64_t>(axis) + 2), call.ints({1})});
    Value* whole = call("Add", {call("Mul", {steps, call.ints({window.stride(axis)})}),
                                call.ints({window.reach(axis, window.kernel_shape[axis]).value()})});
    const Argument& extent = wanted[axis + (is_channels_last ? 1 : 2)];
    const int64_t total = extent.is_constant() && extent.integer() == -1
                              ? implied_padding(call, window, mode, axis)
                              : Argument(call, call("Sub", {whole, extent.vector()}), "the padding").integer();
    if (mode == "same") window.pads[axis] = std::max<int64_t>(total, 0) / 2;
    const int64_t trailing = checked_add(total, -window.pads[axis]);
    window.pads[kAxes + axis] = std::max<int64_t>(trailing, 0);
    conv.output_padding.push_back(checked_mul(std::min<int64_t>(trailing, 0), -1));
  }
  Value* weights = channels_first(call, call[1].tensor(x->dtype()), is_channels_last);
  return restored(call, call.builder().add(conv, {x, weights}), is_channels_last);
}

size_t filter_axes(const Call& call) {
  const size_t rank = call[1].tensor()->rank();
  return rank > 2 ? rank - 2 : throw call[1].misfit("a filter");
}

// The convolutions of `mint` take the input, the weights, the bias, the strides and the padding, and then differ.
template <class Convolution>
Operand convolve_of_mint(const Call& call, Convolution conv, const Argument& dilations, const Argument& groups) {
  Value* weights = call[1].tensor(call[0].tensor()->dtype());
  Value* bias = call[2] ? call[2].tensor(weights->dtype()) : nullptr;
  const size_t axes = filter_axes(call);
  conv.window.strides = per_axis(call[3], axes);
  conv.window.pads = on_both_sides(call[4], axes);
  conv.window.dilations = per_axis(dilations, axes);
  conv.group = groups.integer(1);
  return with_batch_axis(call, axes, [&](Value* x) { return call.builder().add(conv, {x, weights, bias}); });
}

ConvTranspose with_output_padding(const Call& call, const Argument& amounts) {
  ConvTranspose conv;
  conv.output_padding = amounts_per_axis(amounts, filter_axes(call));
  return conv;
}

Operand convolve_forwards(const Call& call) { return convolve_of_mint(call, Conv(), call[5], call[6]); }

Operand convolve_backwards(const Call& call) {
  return convolve_of_mint(call, with_output_padding(call, call[5]), call[7], call[6]);
}

Operand convolve_either_way(const Call& call) {
  if (!call[6].flag()) return convolve_of_mint(call, Conv(), call[5], call[8]);
  return convolve_of_mint(call, with_output_padding(call, call[7]), call[5], call[8]);
}

// The windows of an image, as [N, C, kernel height, windows down, kernel width, windows across].
Value* windows_of(const Call& call, const Window& window, Value* x) {
  if (window.is_same()) throw NotKnown();
  if (!window.pads.empty()) x = call("Pad", {x, call.ints(window.pads), nullptr, call.ints({2, 3})});
  for (const size_t axis : {1, 0}) {
    const auto image_axis = static_cast<int64_t>(axis) + 2;
    const int64_t reach = window.reach(axis, window.kernel_shape[axis]).value();
    Value* end = call("Sub", {call.reshape(call.extent(x, image_axis), {}), call.integer(reach - 1)});
    Value* starts = call("Range", {call.integer(0), end, call.integer(window.stride(axis))});
    Value* taps = call("Range", {call.integer(0), call.integer(reach), call.integer(window.dilation(axis))});
    x = call("Gather", {x, call("Add", {call.unsqueeze(taps, {1}), starts})}, {{"axis", image_axis}});
  }
  return x;
}

// As [N, C, taps, windows].
Value* columns_of(const Call& call, Value* x) {
  Window window;
  window.kernel_shape = per_axis(call.option(1, "ksizes"), 2);
  window.dilations = per_axis(call.option(2, "dilations"), 2);
  window.pads = on_both_sides(call.option(3, "pads"), 2);
  window.strides = per_axis(call.option(4, "strides"), 2);
  return call.reshape(call.transpose(windows_of(call, window, x), {0, 1, 2, 4, 3, 5}),
                      {0, 0, checked_mul(window.kernel_shape[0], window.kernel_shape[1]), -1});
}

Operand unfold(const Call& call) {
  return with_batch_axis(call, 2, [&](Value* x) {
    Value* columns = columns_of(call, x);
    return call.reshape_to(columns, {call.extent(x, 0), call("Mul", {call.extent(x, 1), call.extent(columns, 2)}),
                                     call.extent(columns, 3)});
  });
}

// It sums columns of [N, C, taps, windows] back into an image.
Operand fold(const Call& call) {
  Value* columns = call[0].tensor();
  columns = call.reshape_to(columns, {call.extent(columns, 0), call.ints({-1}), call.extent(columns, 3)});
  return call("Col2Im", {columns, call[1].vector(), call.ints(per_axis(call.attribute("kernel_size"), 2))},
              {{"dilations", per_axis(call.attribute("dilation"), 2)},
               {"pads", on_both_sides(call.attribute("padding"), 2)},
               {"strides", per_axis(call.attribute("stride"), 2)}});
}

// The channels of the result go through the taps, and within each tap through the input's channels.
Operand extract_patches(const Call& call) {
  Value* x = call[0].tensor();
  Window window;
  window.kernel_shape = per_axis(call[1], 2);
  window.strides = per_axis(call[2], 2);
  window.dilations = per_axis(call[3], 2);
  set_padding(call, window, pad_mode(call[4]), *x);
  Value* patches = call.transpose(windows_of(call, window, x), {0, 2, 4, 1, 3, 5});
  Value* taps = call.ints({checked_mul(window.kernel_shape[0], window.kernel_shape[1])});
  return call.reshape_to(patches,
                         {call.extent(x, 0), call("Mul", {taps, call.extent(x, 1)}), call.extents(patches, 4, 6)});
}

}  // namespace

Primitives convolution_primitives() {
  return {
      {"Col2Im", {fold}},
      {"Conv1DExt", {convolve_forwards}},
      {"Conv2D", {convolve<2>}},
      {"Conv2DBackpropInput", {convolve_transposed<2>}},
      {"Conv2DExt", {convolve_forwards}},
      {"Conv2DTranspose", {convolve_transposed<2>}},
      {"Conv3D", {convolve<3>}},
      {"Conv3DExt", {convolve_forwards}},
      {"Conv3DTranspose", {convolve_transposed<3>}},
      {"ConvTranspose2D", {convolve_backwards}},
      {"Convolution", {convolve_either_way}},
      {"ExtractImagePatches", {extract_patches}},
      {"Im2Col", {[](const Call& call) -> Operand { return columns_of(call, call[0].tensor()); }}},
      {"Im2ColExt", {unfold}},
  };
}

}  // namespace fractile::mindir
