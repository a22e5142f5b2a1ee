// Convolutions, pools and resampling.
#include <algorithm>

#include "frontends/mindir/primitives/primitives.hpp"
#include "ops/nn/conv.hpp"
#include "ops/nn/pool.hpp"

namespace fractile::mindir {
namespace {

using List = std::vector<int64_t>;

// One value for each spatial axis. MindSpore also gives one for all of them, or leads them by those of N and C.
List per_axis(const Argument& argument, size_t axes, bool is_channels_last = false) {
  List values = argument ? argument.integers() : List{1};
  if (values.size() == 1) values.resize(axes, values[0]);
  // In NHWC, some primitives put the 1 for C last, and others leave it second.
  if (values.size() == axes + 2 && is_channels_last && values[1] != 1) values.pop_back();
  if (values.size() < axes || values.size() > axes + 2) throw argument.misfit(text("{} integers", axes));
  values.erase(values.begin(), values.end() - static_cast<int64_t>(axes));
  require_window_list("window", values, axes, 1);
  return values;
}

// From a pair for each axis to all leading amounts, and then all trailing ones.
List leading_first(const Argument& argument, size_t axes) {
  List pairs = argument.integers();
  if (pairs.size() == 1) pairs.resize(2 * axes, pairs[0]);
  if (pairs.size() != 2 * axes) throw argument.misfit(text("{} integers", 2 * axes));
  List pads(2 * axes);
  for (size_t i = 0; i < pairs.size(); ++i) pads[i % 2 * axes + i / 2] = pairs[i];
  require_window_list("pad", pads, 2 * axes, 0);
  return pads;
}

std::string_view pad_mode(const Argument& mode) { return mode ? mode.word({"pad", "same", "valid"}) : "valid"; }

// "same" becomes amounts where the extents decide them, since more passes and kernels take those.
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

Window filter_window(const Call& call, bool is_channels_last) {
  Window window;
  window.kernel_shape = per_axis(call.attribute("kernel_size"), 2);
  window.strides = per_axis(call.attribute("stride"), 2, is_channels_last);
  window.dilations = per_axis(call.attribute("dilation"), 2, is_channels_last);
  return window;
}

Operand convolve(const Call& call) {
  const bool is_channels_last = call.attribute("format").is_channels_last();
  Value* x = channels_first(call, call[0].tensor(), is_channels_last);
  Conv conv;
  conv.window = filter_window(call, is_channels_last);
  conv.group = call.attribute("group").integer(1);
  set_padding(call, conv.window, pad_mode(call.attribute("pad_mode")), *x);
  Value* weights = channels_first(call, call[1].tensor(x->dtype()), is_channels_last);
  return restored(call, call.builder().add(conv, {x, weights}), is_channels_last);
}

// The third input is the shape of the result, which decides what is cut from its ends or added to them.
Operand convolve_transposed(const Call& call) {
  const bool is_channels_last = call.attribute("format").is_channels_last();
  Value* x = channels_first(call, call[0].tensor(), is_channels_last);
  ConvTranspose conv;
  Window& window = conv.window = filter_window(call, is_channels_last);
  conv.group = call.attribute("group").integer(1);
  const std::string_view mode = pad_mode(call.attribute("pad_mode"));
  window.pads = mode == "pad" ? leading_first(call.attribute("pad"), 2) : List(4);
  const std::vector<Argument> wanted = call.option(2, "input_sizes").items();
  if (wanted.size() != 4) throw call[2].misfit("four extents");
  for (size_t axis = 0; axis < 2; ++axis) {
    Value* steps = call("Sub", {call.extent(x, static_cast<int64_t>(axis) + 2), call.ints({1})});
    Value* whole = call("Add", {call("Mul", {steps, call.ints({window.stride(axis)})}),
                                call.ints({window.reach(axis, window.kernel_shape[axis]).value()})});
    Value* surplus = call("Sub", {whole, wanted[axis + (is_channels_last ? 1 : 2)].vector()});
    const int64_t total = Argument(call, surplus, "the padding").integer();
    if (mode == "same") window.pads[axis] = std::max<int64_t>(total, 0) / 2;
    const int64_t trailing = checked_add(total, -window.pads[axis]);
    window.pads[2 + axis] = std::max<int64_t>(trailing, 0);
    conv.output_padding.push_back(checked_mul(std::min<int64_t>(trailing, 0), -1));
  }
  Value* weights = channels_first(call, call[1].tensor(x->dtype()), is_channels_last);
  return restored(call, call.builder().add(conv, {x, weights}), is_channels_last);
}

Pool pool_of(Pool::Kind kind) {
  Pool pool;
  pool.kind = kind;
  return pool;
}

template <Pool::Kind kKind>
Operand pool_image(const Call& call) {
  const bool is_channels_last = call.option(4, "format").is_channels_last();
  Value* x = channels_first(call, call[0].tensor(), is_channels_last);
  Pool pool = pool_of(kKind);
  pool.window.kernel_shape = per_axis(call.option(1, "kernel_size"), 2, is_channels_last);
  pool.window.strides = per_axis(call.option(2, "strides"), 2, is_channels_last);
  set_padding(call, pool.window, pad_mode(call.option(3, "pad_mode")), *x);
  return restored(call, call.builder().add(pool, {x}), is_channels_last);
}

// MindSpore pads a 2-D pool by making it a 3-D one of depth 1. The fast kernels and their layouts are for the 2-D form.
Value* pool_volume(const Call& call, Pool pool, Value* x) {
  Window& window = pool.window;
  const bool is_flat = x->fact.shape && x->rank() == 5 && x->shape()[2] == 1 && window.kernel_shape[0] == 1 &&
                       window.pad_begin(0) == 0 && window.pad_end(0) == 0;
  if (!is_flat) return call.builder().add(pool, {x});
  if (!window.pads.empty()) window.pads.erase(window.pads.begin() + 3);
  for (List* list : {&window.kernel_shape, &window.strides, &window.dilations, &window.pads}) {
    if (!list->empty()) list->erase(list->begin());
  }
  return call.unsqueeze(call.builder().add(pool, {call("Squeeze", {x, call.ints({2})})}), {2});
}

// The positions come from a node of their own, which goes if nothing reads them. They count within a channel.
Operand max_pool_with_positions(const Call& call) {
  Value* x = call[0].tensor();
  Pool pool = pool_of(Pool::Kind::kMax);
  pool.window.kernel_shape = per_axis(call.attribute("ksize"), 3);
  pool.window.strides = per_axis(call.attribute("strides"), 3);
  pool.window.dilations = per_axis(call.attribute("dilation"), 3);
  pool.window.ceil_mode = call.attribute("ceil_mode").flag();
  const List pads = call.attribute("pads").integers();
  pool.window.pads = pads.size() == 1 ? List(3, pads[0]) : pads;
  pool.window.pads.resize(3);
  pool.window.pads.insert(pool.window.pads.end(), {pool.window.pads[0], pool.window.pads[1], pool.window.pads[2]});
  Value* positions = call.builder().add_multi(std::make_shared<Pool>(pool), {x}, 2)[1];
  positions = call("Mod", {positions, call("ReduceProd", {call.extents(x, 2, 5)})});
  return Values{pool_volume(call, pool, x), call.cast(positions, call.attribute("argmax_type").dtype(DType::kInt64))};
}

Operand average_volume(const Call& call) {
  Value* x = call[0].tensor();
  Pool pool = pool_of(Pool::Kind::kAverage);
  Window& window = pool.window;
  window.kernel_shape = per_axis(call.attribute("kernel_size"), 3);
  window.strides = per_axis(call.attribute("strides"), 3);
  window.ceil_mode = call.attribute("ceil_mode").flag();
  set_padding(call, window, pad_mode(call.attribute("pad_mode")), *x);
  const int64_t divisor = call.attribute("divisor_override").integer(0);
  if (divisor != 0 && window.ceil_mode) throw unsupported("divisor_override is not supported with ceil_mode");
  pool.count_include_pad = divisor != 0 || call.attribute("count_include_pad").flag(true);
  double factor = divisor != 0 ? 1 / static_cast<double>(divisor) : 1;
  for (const int64_t extent : window.kernel_shape) factor *= divisor != 0 ? static_cast<double>(extent) : 1;
  return call.times(pool_volume(call, pool, x), factor);
}

template <bool kIsLinear>
Operand resize(const Call& call) {
  const bool aligns_corners = call.option(2, "align_corners").flag();
  const bool has_half_pixels = call.option(3, "half_pixel_centers").flag();
  const std::string coordinates = aligns_corners ? "align_corners" : has_half_pixels ? "half_pixel" : "asymmetric";
  return call("Resize", {call[0].tensor(), nullptr, nullptr, call.option(1, "size").vector()},
              {{"mode", std::string(kIsLinear ? "linear" : "nearest")},
               {"coordinate_transformation_mode", coordinates},
               {"nearest_mode", std::string(aligns_corners || has_half_pixels ? "round_prefer_ceil" : "floor")},
               {"axes", List{2, 3}}});
}

Operand sample_grid(const Call& call) {
  const bool is_nearest = call.option(2, "interpolation_mode").word({"bilinear", "nearest"}) == "nearest";
  return call("GridSample", {call[0].tensor(), call[1].tensor()},
              {{"mode", std::string(is_nearest ? "nearest" : "linear")},
               {"padding_mode", std::string(call.option(3, "padding_mode").word({"zeros", "border", "reflection"}))},
               {"align_corners", call.option(4, "align_corners").integer(0)}});
}

}  // namespace

Primitives window_primitives() {
  return {
      {"AvgPool", {pool_image<Pool::Kind::kAverage>}},
      {"AvgPool3D", {average_volume}},
      {"Conv2D", {convolve}},
      {"Conv2DBackpropInput", {convolve_transposed}},
      {"Conv2DTranspose", {convolve_transposed}},
      {"GridSampler2D", {sample_grid}},
      {"MaxPool", {pool_image<Pool::Kind::kMax>}},
      {"MaxPool3DWithArgmax", {max_pool_with_positions}},
      {"ResizeBilinearV2", {resize<true>}},
      {"ResizeNearestNeighbor", {resize<false>}},
      {"ResizeNearestNeighborV2", {resize<false>}},
  };
}

}  // namespace fractile::mindir
