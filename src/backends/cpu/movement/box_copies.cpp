#include "backends/cpu/movement/box_copies.hpp"

#include <algorithm>
#include <utility>

namespace fractile::cpu {
namespace {

constexpr size_t kChannelAxis = 1;

// Of the logical axes. That of a blocked channel axis leads from block to block.
Shape axis_strides(const Operand& operand) {
  if (operand.layout.is_plain()) return operand.strides;
  Shape strides = dense_strides(operand.layout.physical_shape(operand.shape));
  strides.pop_back();
  if (operand.layout == Layout::channels_last()) strides.insert(kChannelAxis, 1);
  return strides;
}

int64_t padding_channels(const Operand& operand) {
  const int64_t block = operand.layout.c0();
  return block == 1 ? 0 : round_up(operand.shape[kChannelAxis], block) - operand.shape[kChannelAxis];
}

bool reaches_padding(const Operand& operand, const Shape& origin, const Shape& extents) {
  return padding_channels(operand) > 0 && origin[kChannelAxis] + extents[kChannelAxis] == operand.shape[kChannelAxis];
}

}  // namespace

// Where the elements of a box lie in one tensor. If `block` is not 1, `offset` and `strides` leave the channels out.
struct BoxCopies::Walk {
  // One element, over and over.
  explicit Walk(size_t rank) : strides(Shape::filled(rank, 0)) {}

  Walk(const Operand& operand, const Shape& origin, const Shape& steps)
      : strides(axis_strides(operand)), block(operand.layout.c0()) {
    if (block > 1) {
      block_stride = std::exchange(strides[kChannelAxis], 0);
      first_channel = origin[kChannelAxis];
      channel_step = steps.empty() ? 1 : steps[kChannelAxis];
    }
    offset = offset_of(origin, strides);
    for (size_t axis = 0; axis < steps.size(); ++axis) strides[axis] *= steps[axis];
  }

  // Of the box's i-th channel.
  int64_t channel_offset(int64_t i) const {
    if (block == 1) return i * strides[kChannelAxis];
    const int64_t channel = first_channel + i * channel_step;
    return channel / block * block_stride + channel % block;
  }
  int64_t channel_gap(int64_t i) const { return channel_offset(i + 1) - channel_offset(i); }
  int64_t period_stride(int64_t period) const {
    return block == 1 ? period * strides[kChannelAxis] : channel_step * block_stride;
  }

  Shape strides;
  int64_t offset = 0;
  int64_t block = 1;
  int64_t block_stride = 0;
  int64_t first_channel = 0;
  int64_t channel_step = 0;
};

void BoxCopies::add(Source::Kind kind, size_t source, const Walk& from, size_t output, const Walk& to,
                    const Shape& extents) {
  const auto element_bytes = static_cast<int64_t>(size_of(arguments_.outputs[output].dtype));
  const auto add_box = [&](const Shape& shape, const Shape& from_strides, const Shape& to_strides, int64_t from_offset,
                           int64_t to_offset) {
    boxes_.push_back({kernels::StridedCopy(shape, element_bytes, from_strides, to_strides, arguments_.threads), kind,
                      source, output, (from.offset + from_offset) * element_bytes,
                      (to.offset + to_offset) * element_bytes});
  };
  const int64_t period = std::max(from.block, to.block);
  if (period == 1) return add_box(extents, from.strides, to.strides, 0, 0);

  // The pattern of channels repeats after one block. Within it, each run that both sides space evenly is a box.
  const int64_t channels = extents[kChannelAxis];
  const int64_t pattern = std::min(period, channels);
  for (int64_t first = 0, end = 1; first < pattern; first = end++) {
    const auto continues = [&](const Walk& walk) {
      return walk.channel_gap(end - 1) == walk.channel_gap(first) && std::abs(walk.channel_gap(first)) < period;
    };
    while (end < pattern && end != channels % period && continues(from) && continues(to)) ++end;
    const auto with_channels = [](Shape shape, int64_t periods, int64_t run) {
      shape[kChannelAxis] = periods;
      shape.push_back(run);
      return shape;
    };
    const auto strides_of = [&](const Walk& walk) {
      return with_channels(walk.strides, walk.period_stride(period), end - first > 1 ? walk.channel_gap(first) : 0);
    };
    add_box(with_channels(extents, ceil_div(channels - first, period), end - first), strides_of(from), strides_of(to),
            from.channel_offset(first), to.channel_offset(first));
  }
}

void BoxCopies::zero_padding(size_t output, Shape origin, Shape extents) {
  const Operand& to = arguments_.outputs[output];
  if (!reaches_padding(to, origin, extents)) return;
  origin[kChannelAxis] = to.shape[kChannelAxis];
  extents[kChannelAxis] = padding_channels(to);
  add(Source::Kind::kZero, 0, Walk(extents.size()), output, Walk(to, origin, {}), extents);
}

void BoxCopies::copy(const Source& source, size_t output, const Shape& origin, const Shape& extents) {
  if (extents.product() == 0) return;
  const Operand& from = (source.kind == Source::Kind::kInput ? arguments_.inputs : arguments_.outputs)[source.index];
  const Operand& to = arguments_.outputs[output];
  const Walk reading(from, source.origin, source.steps);
  // Where the paddings line up, whole blocks are copied.
  const bool takes_padding = reading.channel_step == 1 && reaches_padding(to, origin, extents) &&
                             reaches_padding(from, source.origin, extents) &&
                             padding_channels(from) == padding_channels(to);
  Shape copied = extents;
  if (takes_padding) copied[kChannelAxis] += padding_channels(to);
  add(source.kind, source.index, reading, output, Walk(to, origin, {}), copied);
  if (!takes_padding) zero_padding(output, origin, extents);
}

void BoxCopies::fill(size_t input, size_t output, const Shape& origin, const Shape& extents) {
  if (extents.product() == 0) return;
  add(arguments_.has(input) ? Source::Kind::kInput : Source::Kind::kZero, input, Walk(extents.size()), output,
      Walk(arguments_.outputs[output], origin, {}), extents);
  zero_padding(output, origin, extents);
}

Task BoxCopies::task() && {
  return {[boxes = std::move(boxes_)](const Launch& launch) {
    static constexpr std::uint64_t kZero = 0;
    for (const Box& box : boxes) {
      const void* tensor = box.source_kind == Source::Kind::kInput    ? launch.inputs[box.source]
                           : box.source_kind == Source::Kind::kOutput ? launch.outputs[box.source]
                                                                      : static_cast<const void*>(&kZero);
      const std::byte* from = static_cast<const std::byte*>(tensor) + box.source_offset_bytes;
      std::byte* to = launch.output<std::byte>(box.output) + box.output_offset_bytes;
      if (from != to) box.copy.run(from, to);
    }
  }};
}

double stored_bytes(const Operand& operand) {
  return static_cast<double>(operand.layout.physical_shape(operand.shape).product() * size_of(operand.dtype));
}

}  // namespace fractile::cpu
