#include "kernels/gemm/low_precision/panels.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/gemm/low_precision/balance.hpp"
#include "kernels/gemm/low_precision/int4.hpp"
#include "kernels/gemm/low_precision/records.hpp"

namespace fractile::kernels {
namespace {

constexpr int64_t kMostLanes = 16;
constexpr int64_t kGroup = EncodedWeight::kGroup;

// Visits each vector of outputs, tap by tap and block by block. `values` has zeros from the last channel to `depth`.
void for_each_block(const PanelForm& form,
                    FunctionRef<void(Range outputs, Range channels, int64_t depth, int64_t tap, float* values)> visit) {
  const int64_t lanes = float_lanes();
  alignas(kAlignment) float values[kScaleBlock * kMostLanes];
  for (int64_t column = 0; column < form.columns; column += lanes) {
    for (int64_t tap = 0; tap < form.taps; ++tap) {
      for (int64_t first = 0; first < form.depth; first += kScaleBlock) {
        const int64_t depth = std::min(kScaleBlock, form.depth - first);
        const Range channels{first, std::min(form.channels, first + depth)};
        std::fill(values + channels.size() * lanes, values + depth * lanes, 0.0F);
        visit({column, std::min(form.columns, column + lanes)}, channels, depth, tap, values);
      }
    }
  }
}

// In an array of [groups, taps, rows, kGroup].
std::byte* row_of(const TensorView& array, int64_t output, int64_t tap, int64_t row) {
  const int64_t index = ((output / kGroup * array.shape[1] + tap) * array.shape[2] + row) * kGroup + output % kGroup;
  return array.bytes() + index * size_of(array.dtype);
}

// Among the rows of a panel. `paired` is 1 if its steps come two at a time, and else 0.
int64_t word_index(int64_t step, int64_t width, int64_t column, int64_t paired) {
  return (step & ~paired) * width + (column << paired) + (step & paired);
}

void pack_blocks(const PanelForm& form, const EncodedWeight& weight, std::byte* panels) {
  const int64_t blocks = form.taps * form.depth / form.block;
  const int64_t steps = form.block / form.tiles->group;
  const int64_t paired = form.tiles->pairs_steps ? 1 : 0;
  const int64_t scale_bytes = size_of(form.encoding.scales);
  const int64_t offset_bytes = form.header_bytes - scale_bytes;
  const std::byte* codes = view_of(weight.elements).bytes();
  const std::byte* scales = view_of(weight.scales).bytes();
  const auto* offsets = static_cast<const std::byte*>(weight.offsets.data());
  for (int64_t output = 0; output < form.columns; ++output) {
    const int64_t column = output % form.tiles->panel_columns;
    const int64_t width = form.panel_width(output / form.tiles->panel_columns);
    std::byte* row = panels + form.panel_offset_bytes(output / form.tiles->panel_columns);
    for (int64_t block = 0; block < blocks; ++block, scales += scale_bytes, offsets += offset_bytes) {
      scale_bytes == 4 ? std::memcpy(row + column * 4, scales, 4) : std::memcpy(row + column * 2, scales, 2);
      std::copy_n(offsets, offset_bytes, row + width * scale_bytes + column * offset_bytes);
      row += width * form.header_bytes;
      for (int64_t step = 0; step < steps; ++step, codes += 4)
        std::memcpy(row + word_index(step, width, column, paired) * 4, codes, 4);
      row += steps * width * 4;
    }
  }
}

// The words of one column in one block of a panel.
struct ColumnWords {
  template <class Word, int kFields>
  void unpack(float* values, auto widen) const {
    for (int64_t step = 0; step < channels / kFields; ++step) {
      Word word = 0;
      std::memcpy(&word, rows + word_index(step, width, column, paired) * sizeof word, sizeof word);
      for (int f = 0; f < kFields; ++f) *values++ = widen(word >> (f * sizeof word * 8 / kFields));
    }
  }

  const std::byte* rows;
  int64_t width, column, paired, channels;
};

float from_bfloat16(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

}  // namespace

WeightStrides::WeightStrides(const PanelForm& form, WeightOrder order)
    : output(order == WeightOrder::kByOutput ? form.channels * form.taps : 1),
      channel(order == WeightOrder::kByOutput ? form.taps : form.columns) {}

void pack_panels(const PanelForm& form, ReadWeights read, std::byte* panels) {
  const auto pack_block = record_routines().pack_block;
  PanelCursor cursor{};
  for_each_block(form, [&](Range outputs, Range channels, int64_t depth, int64_t tap, float* values) {
    if (const int64_t panel = outputs.begin / form.tiles->panel_columns; tap == 0 && channels.begin == 0) {
      cursor = {panels + form.panel_offset_bytes(panel), form.panel_width(panel),
                outputs.begin % form.tiles->panel_columns};
    }
    pack_block(form, values, depth, read(outputs, channels, tap, values), cursor);
  });
}

void pack_panels(const PanelForm& form, const EncodedWeight& weight, std::byte* panels) {
  if (form.is(Encoding::Scheme::kBlocks)) return pack_blocks(form, weight, panels);
  const int64_t depth = weight.elements.shape()[2];
  const auto read = [&](Range outputs, Range channels, int64_t tap, float* values) {
    record_routines().widen_block(weight.elements.dtype(),
                                  row_of(view_of(weight.elements), outputs.begin, tap, channels.begin),
                                  std::min(kScaleBlock, depth - channels.begin), values);
    const std::byte* scales =
        weight.scales ? row_of(view_of(weight.scales), outputs.begin, tap, channels.begin / kScaleBlock) : nullptr;
    return reinterpret_cast<const float*>(scales);
  };
  pack_panels(form, read, panels);
}

void unpack_channels(const PanelForm& form, const std::byte* panels, int64_t output, int64_t tap, Range channels,
                     float* values) {
  const Tiles& tiles = *form.tiles;
  const int64_t width = form.panel_width(output / tiles.panel_columns);
  const int64_t column = output % tiles.panel_columns;
  const int64_t block = form.block != 0 ? form.block : kScaleBlock;
  panels += form.panel_offset_bytes(output / tiles.panel_columns) + tap * (form.column_bytes / form.taps) * width;
  for (int64_t first = channels.begin; first < channels.end; first += block, values += block) {
    const std::byte* header =
        panels + (first / block * form.header_bytes + first / tiles.group * tiles.weight_bytes) * width;
    const ColumnWords words{header + form.header_bytes * width, width, column, tiles.pairs_steps ? 1 : 0,
                            std::min(block, channels.end - first)};
    if (form.is(Encoding::Scheme::kBFloat16)) {
      tiles.group == 1 ? words.unpack<std::uint16_t, 1>(values, from_bfloat16)
                       : words.unpack<std::uint32_t, 2>(values, from_bfloat16);
    } else if (form.is(Encoding::Scheme::kBlocks)) {
      std::uint16_t half = 0;
      std::memcpy(&half, header + column * sizeof half, sizeof half);
      words.unpack<std::uint32_t, 8>(values, [scale = from_bfloat16(half)](std::uint32_t bits) {
        return static_cast<float>(static_cast<int>(bits & 15) - 8) * scale;
      });
    } else {
      float scale = 0;
      std::memcpy(&scale, header + (form.header_bytes - sizeof scale) * width + column * sizeof scale, sizeof scale);
      const auto from_byte = [scale](std::uint32_t bits) { return static_cast<std::int8_t>(bits) * scale; };
      const auto from_short = [scale](std::uint32_t bits) { return static_cast<std::int16_t>(bits) * scale; };
      form.encoding.codes == DType::kInt16 ? words.unpack<std::uint32_t, 2>(values, from_short)
      : tiles.group == 2                   ? words.unpack<std::uint16_t, 2>(values, from_byte)
                                           : words.unpack<std::uint32_t, 4>(values, from_byte);
    }
  }
}

PanelForm form_of_weights(const Encoding& encoding, const Shape& shape) {
  ConvProblem problem = as_pointwise(1, shape[1 - encoding.axis], shape[encoding.axis]);
  problem.width.kernel = shape.product(2);
  return {encoding, problem};
}

EncodedWeight encode_weight(const Tensor& weights, const Encoding& encoding, const SecondMoments* inputs) {
  const WeightOrder order = encoding.axis == 0 ? WeightOrder::kByInput : WeightOrder::kByOutput;
  const PanelForm form = form_of_weights(encoding, weights.shape());
  const auto* floats = static_cast<const float*>(weights.data());
  if (encoding.is_rotated) return round_to_int4(form, floats, order, inputs);
  const bool is_rotated = form.is(Encoding::Scheme::kRotated);
  const int64_t groups = ceil_div(form.columns, kGroup);
  const int64_t rows = is_rotated ? form.depth : form.channels;
  EncodedWeight encoded{temporary_zeros(encoding.codes, {groups, form.taps, rows, kGroup})};
  if (is_rotated) {
    encoded.scales = zeros(DType::kFloat32, {groups, form.taps, ceil_div(rows, kScaleBlock), kGroup});
    encoded.factors = make_tensor({rows}, balance_channels(squared_norms(form, floats, order), form.depth));
  }
  const WeightStrides strides(form, order);
  for_each_block(form, [&](Range outputs, Range channels, int64_t depth, int64_t tap, float* values) {
    const float* first = floats + outputs.begin * strides.output + channels.begin * strides.channel + tap;
    product_kernels().pack({first, strides.channel, strides.output}, channels.size(), outputs.size(), values);
    std::byte* elements = row_of(view_of(encoded.elements), outputs.begin, tap, channels.begin);
    if (!is_rotated)
      return record_routines().encode_block(encoding, values, channels.size(), nullptr, elements, nullptr);
    record_routines().encode_block(
        encoding, values, depth, static_cast<const float*>(encoded.factors.data()) + channels.begin, elements,
        reinterpret_cast<float*>(row_of(view_of(encoded.scales), outputs.begin, tap, channels.begin / kScaleBlock)));
  });
  return encoded;
}

}  // namespace fractile::kernels
