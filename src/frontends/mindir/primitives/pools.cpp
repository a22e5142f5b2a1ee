// Pools.
#include <algorithm>

#include "frontends/mindir/primitives/windows.hpp"
#include "ops/nn/pool.hpp"

namespace fractile::mindir {
namespace {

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
  pool.window.kernel_shape = per_axis(call.option(1, "kernel_size"), 2);
  pool.window.strides = per_axis(call.option(2, "strides"), 2);
  set_padding(call, pool.window, pad_mode(call.option(3, "pad_mode")), *x);
  return restored(call, call.builder().add(pool, {x}), is_channels_last);
}

// MindSpore pads a 2-D pool by making it a 3-D one of depth 1. The fast kernels and their layouts are for the 2-D form.
Value* pool_volume(const Call& call, Pool pool, Value* x) {
  Window& window = pool.window;
  const bool is_flat = x->fact.shape && x->rank() == 5 && window.kernel_shape.size() == 3 && x->shape()[2] == 1 &&
                       window.kernel_shape[0] == 1 && window.pad_begin(0) == 0 && window.pad_end(0) == 0;
  if (!is_flat) return call.builder().add(pool, {x});
  if (!window.pads.empty()) window.pads.erase(window.pads.begin() + 3);
  for (List* list : {&window.kernel_shape, &window.strides, &window.dilations, &window.pads}) {
    if (!list->empty()) list->erase(list->begin());
  }
  return call.unsqueeze(call.builder().add(pool, {call("Squeeze", {x, call.ints({2})})}), {2});
}

template <size_t kAxes>
Pool padded_max_pool(const Call& call) {
  Pool pool = pool_of(Pool::Kind::kMax);
  pool.window.kernel_shape = per_axis(call.option(1, kAxes == 3 ? "ksize" : "kernel_size"), kAxes);
  const Argument strides = call.option(2, "strides");
  pool.window.strides = strides ? per_axis(strides, kAxes) : pool.window.kernel_shape;
  pool.window.pads = on_both_sides(call.option(3, "pads"), kAxes);
  pool.window.dilations = per_axis(call.option(4, "dilation"), kAxes);
  pool.window.ceil_mode = call.option(5, "ceil_mode").flag();
  return pool;
}

// The positions come from a node of their own, which goes if nothing reads them. They count within a channel.
template <size_t kAxes>
Operand max_pool_with_positions(const Call& call) {
  Value* x = call[0].tensor();
  const Pool pool = padded_max_pool<kAxes>(call);
  Value* positions = call.builder().add_multi(std::make_shared<Pool>(pool), {x}, 2)[1];
  positions = call("Mod", {positions, call("ReduceProd", {call.extents(x, 2, kAxes + 2)})});
  return Values{pool_volume(call, pool, x), positions};
}

Operand max_pool_with_mask(const Call& call) {
  return Operands{call.builder().add(padded_max_pool<2>(call), {call[0].tensor()}), for_training()};
}

// The positions count within a channel, where each takes one element.
Operand unpool(const Call& call) {
  call.attribute("format").word({"NCHW"});
  Value* x = call[0].tensor();
  const List given = call.attribute("output_shape").integers();
  Value* kernel = call.ints(per_axis(call.attribute("ksize"), 2));
  Value* strides = call.ints(per_axis(call.attribute("strides"), 2));
  Value* pads = call.ints(amounts_per_axis(call.attribute("pads"), 2));
  Value* reach = call("Add", {call("Mul", {call("Sub", {call.extents(x, 2, 4), call.ints({1})}), strides}), kernel});
  Value* image =
      given.empty() ? call("Sub", {reach, call("Add", {pads, pads})}) : call.slice(call.ints(given), 0, 2, 4);
  Value* pixels = call("Mul", {call.slice(image, 0, 0, 1), call.slice(image, 0, 1, 2)});
  Value* planes = call.filled(call.concat({call.extents(x, 0, 2), pixels}, 0), call.like(x, 0));
  planes = call("ScatterElements", {planes, call.reshape(call[1].tensor(), {0, 0, -1}), call.reshape(x, {0, 0, -1})},
                {{"axis", 2}});
  return call.reshape_to(planes, {call.extents(x, 0, 2), image});
}

Pool volume_pool(const Call& call, Pool::Kind kind) {
  Pool pool = pool_of(kind);
  pool.window.kernel_shape = per_axis(call.attribute("kernel_size"), 3);
  pool.window.strides = per_axis(call.attribute("strides"), 3);
  pool.window.ceil_mode = call.attribute("ceil_mode").flag();
  set_padding(call, pool.window, pad_mode(call.attribute("pad_mode")), *call[0].tensor());
  return pool;
}

// A divisor other than 0 replaces the number of taps.
Value* averaged(const Call& call, Pool pool, Value* x, bool counts_padding, int64_t divisor) {
  if (divisor != 0 && pool.window.ceil_mode) throw unsupported("divisor_override is not supported with ceil_mode");
  pool.count_include_pad = divisor != 0 || counts_padding;
  double factor = divisor != 0 ? 1 / static_cast<double>(divisor) : 1;
  for (const int64_t extent : pool.window.kernel_shape) factor *= divisor != 0 ? static_cast<double>(extent) : 1;
  return call.times(pool_volume(call, pool, x), factor);
}

Operand average_volume(const Call& call) {
  return averaged(call, volume_pool(call, Pool::Kind::kAverage), call[0].tensor(),
                  call.attribute("count_include_pad").flag(true), call.attribute("divisor_override").integer(0));
}

Operand max_of_volume(const Call& call) {
  return pool_volume(call, volume_pool(call, Pool::Kind::kMax), call[0].tensor());
}

template <size_t kAxes>
Operand average_of_mint(const Call& call) {
  Pool pool = pool_of(Pool::Kind::kAverage);
  pool.window.kernel_shape = per_axis(call[1], kAxes);
  pool.window.strides = call[2] ? per_axis(call[2], kAxes) : pool.window.kernel_shape;
  pool.window.pads = on_both_sides(call[3], kAxes);
  pool.window.ceil_mode = call[4].flag();
  return with_batch_axis(call, kAxes,
                         [&](Value* x) { return averaged(call, pool, x, call[5].flag(true), call[6].integer(0)); });
}

// Window i of `count` along an axis of n elements reaches from ⌊i·n/count⌋ to ⌈(i+1)·n/count⌉, so their lengths differ.
// Each is gathered at the greatest length, with its last element repeated. `axis` counts from the end.
Value* adaptively_pooled(const Call& call, Pool::Kind kind, Value* x, int64_t axis, int64_t count) {
  Value* one = call.integer(1);
  Value* windows = call.integer(count);
  Value* extent = call.reshape(call.extent(x, axis), {});
  const auto rounded_up = [&](Value* n) { return call("Div", {call("Add", {n, call.integer(count - 1)}), windows}); };
  Value* multiples = call("Mul", {call.unsqueeze(call("Range", {call.integer(0), windows, one}), {1}), extent});
  Value* starts = call("Div", {multiples, windows});
  Value* ends = rounded_up(call("Add", {multiples, extent}));
  Value* taps = call("Add", {starts, call("Range", {call.integer(0), call("Add", {rounded_up(extent), one}), one})});
  x = call("Gather", {x, call("Min", {taps, call("Sub", {ends, one})})}, {{"axis", axis}});
  if (kind == Pool::Kind::kMax) return call("ReduceMax", {x, call.ints({axis})}, {{"keepdims", 0}});
  const auto aligned = [&](Value* table, List shape) {
    shape.insert(shape.end(), -1 - axis, 1);
    return call.reshape(table, shape);
  };
  x = call("Where", {aligned(call("Less", {taps, ends}), {count, -1}), x, call.like(x, 0)});
  return call("Div", {call("ReduceSum", {x, call.ints({axis})}, {{"keepdims", 0}}),
                      call.cast(aligned(call("Sub", {ends, starts}), {count}), x->dtype())});
}

// An extent of -1 in the result keeps the input's. Windows of one length make an ordinary pool.
Value* adaptive_pool(const Call& call, Pool::Kind kind, size_t axes, Value* x) {
  const Argument size = call.option(1, "output_size");
  List counts = size.integers();
  if (counts.size() == 1) counts.resize(axes, counts[0]);
  if (counts.size() != axes || std::ranges::any_of(counts, [](int64_t count) { return count < 1 && count != -1; }))
    throw size.misfit(text("{} extents", axes));
  if (x->rank() != axes + 2) throw call[0].misfit(text("of rank {}", axes + 2));
  if (counts == List(axes, 1)) return call(kind == Pool::Kind::kMax ? "GlobalMaxPool" : "GlobalAveragePool", {x});
  Pool pool = pool_of(kind);
  pool.window.kernel_shape.assign(axes, 1);
  for (size_t axis = 0; axis < axes; ++axis) {
    const Dim extent = x->shape()[axis + 2];
    if (counts[axis] == -1) continue;
    if (extent.is_constant() && extent.value() % counts[axis] == 0)
      pool.window.kernel_shape[axis] = extent.value() / counts[axis];
    else
      x = adaptively_pooled(call, kind, x, static_cast<int64_t>(axis) - std::ssize(counts), counts[axis]);
  }
  pool.window.strides = pool.window.kernel_shape;
  return pool.window.kernel_shape == List(axes, 1) ? x : call.builder().add(pool, {x});
}

template <size_t kAxes>
Operand adaptive_average(const Call& call) {
  return with_batch_axis(call, kAxes, [&](Value* x) { return adaptive_pool(call, Pool::Kind::kAverage, kAxes, x); });
}

Operand adaptive_max(const Call& call) {
  return Operands{
      with_batch_axis(call, 2, [&](Value* x) { return adaptive_pool(call, Pool::Kind::kMax, 2, x); }),
      Operand::with_text(Operand::Kind::kUnusable, "the positions of an adaptive pool, which are not supported")};
}

}  // namespace

Primitives pool_primitives() {
  return {
      {"AdaptiveAvgPool1D", {adaptive_average<1>}},
      {"AdaptiveAvgPool2D", {adaptive_average<2>}},
      {"AdaptiveAvgPool2DExt", {adaptive_average<2>}},
      {"AdaptiveAvgPool3D", {adaptive_average<3>}},
      {"AdaptiveMaxPool2D", {adaptive_max}},
      {"AvgPool", {pool_image<Pool::Kind::kAverage>}},
      {"AvgPool1D", {average_of_mint<1>}},
      {"AvgPool2D", {average_of_mint<2>}},
      {"AvgPool3D", {average_volume}},
      {"MaxPool", {pool_image<Pool::Kind::kMax>}},
      {"MaxPool3D", {max_of_volume}},
      {"MaxPool3DWithArgmax", {max_pool_with_positions<3>}},
      {"MaxPoolWithArgmaxV2", {max_pool_with_positions<2>}},
      {"MaxPoolWithIndices", {max_pool_with_positions<2>}},
      {"MaxPoolWithMask", {max_pool_with_mask}},
      {"MaxUnpool2D", {unpool}},
  };
}

}  // namespace fractile::mindir
