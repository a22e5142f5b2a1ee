#include "kernels/gemm/low_precision/panels.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/gemm/low_precision/records.hpp"

namespace fractile::kernels {
namespace {

constexpr int64_t kMostLanes = 16;
constexpr int64_t kGroup = EncodedWeight::kGroup;

// sums[i] += x[i]^2, from any alignment. The fixed pieces are for the compiler to vectorise.
void add_squares(const float* x, int64_t size, float* __restrict sums) {
  std::array<float, kMostLanes> piece{};
  int64_t i = 0;
  for (; i + kMostLanes <= size; i += kMostLanes) {
    std::memcpy(piece.data(), x + i, sizeof(piece));
    for (int64_t j = 0; j < kMostLanes; ++j) sums[i + j] += piece[j] * piece[j];
  }
  std::memcpy(piece.data(), x + i, (size - i) * sizeof(float));
  for (int64_t j = 0; i + j < size; ++j) sums[i + j] += piece[j] * piece[j];
}

std::vector<float> squared_norms(const PanelForm& form, const float* weights, WeightOrder order) {
  constexpr int64_t kChains = 64;
  std::vector<float> norms(form.channels);
  if (order == WeightOrder::kByInput) {
    for (int64_t c = 0; c < form.channels; ++c) {
      std::array<float, kChains> sums{};
      for (int64_t j = 0; j < form.columns; j += kChains) {
        add_squares(weights + c * form.columns + j, std::min(kChains, form.columns - j), sums.data());
      }
      norms[c] = std::reduce(sums.begin(), sums.end());
    }
    return norms;
  }
  std::vector<float> sums(form.channels * form.taps);
  for (int64_t j = 0; j < form.columns; ++j) add_squares(weights + j * sums.size(), std::ssize(sums), sums.data());
  for (int64_t i = 0; i < std::ssize(sums); ++i) norms[i / form.taps] += sums[i];
  return norms;
}

// One factor per channel, by which activations are multiplied and weights divided. Its magnitude, the square root of
// the norm of the channel's weights, moves rounding error away from where the weights are large, as activations tend to
// be large where they are small. Its sign, a fixed pseudo-random one, keeps the rotation from gathering what the
// channels have in common, such as a Relu's positive mean, into one element.
std::vector<float> balance_channels(const PanelForm& form, const float* weights, WeightOrder order) {
  constexpr float kSmallestFactor = 1.0F / 16;
  const std::vector<float> norms = squared_norms(form, weights, order);
  const bool is_finite = std::ranges::all_of(norms, [](float norm) { return std::isfinite(norm); });
  const float greatest = is_finite ? std::ranges::max(norms) : 0;
  std::vector<float> factors(form.depth);
  std::minstd_rand signs;
  for (int64_t c = 0; c < form.depth; ++c) {
    const float size = c < form.channels && greatest > 0 ? std::sqrt(std::sqrt(norms[c] / greatest)) : 1;
    factors[c] = std::max(size, kSmallestFactor) * ((signs() >> 15) % 2 == 0 ? 1.0F : -1.0F);
  }
  return factors;
}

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

void pack_blocks(const PanelForm& form, const EncodedWeight& weight, std::byte* panels) {
  const int64_t blocks = form.depth / form.block;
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
        std::memcpy(row + ((step & ~paired) * width + (column << paired) + (step & paired)) * 4, codes, 4);
      row += steps * width * 4;
    }
  }
}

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

EncodedWeight encode_weight(const Tensor& weights, const Encoding& encoding) {
  const Shape shape = weights.shape();
  const WeightOrder order = encoding.axis == 0 ? WeightOrder::kByInput : WeightOrder::kByOutput;
  ConvProblem problem = as_pointwise(1, shape[1 - encoding.axis], shape[encoding.axis]);
  problem.width.kernel = shape.product(2);
  const PanelForm form(encoding, problem);
  const auto* floats = static_cast<const float*>(weights.data());
  const bool is_rotated = form.is(Encoding::Scheme::kRotated);
  const int64_t groups = ceil_div(form.columns, kGroup);
  const int64_t rows = is_rotated ? form.depth : form.channels;
  EncodedWeight encoded{temporary_zeros(encoding.codes, {groups, form.taps, rows, kGroup})};
  if (is_rotated) {
    encoded.scales = zeros(DType::kFloat32, {groups, form.taps, ceil_div(rows, kScaleBlock), kGroup});
    encoded.factors = make_tensor({rows}, balance_channels(form, floats, order));
  }
  const WeightStrides strides(form, order);
  for_each_block(form, [&](Range outputs, Range channels, int64_t depth, int64_t tap, float* values) {
    const float* first = floats + outputs.begin * strides.output + channels.begin * strides.channel + tap;
    product_kernels().pack({first, strides.channel, strides.output}, channels.size(), outputs.size(), values);
    std::byte* elements = row_of(view_of(encoded.elements), outputs.begin, tap, channels.begin);
    if (!is_rotated)
      return record_routines().encode_block(encoding.codes, values, channels.size(), nullptr, elements, nullptr);
    record_routines().encode_block(
        encoding.codes, values, depth, static_cast<const float*>(encoded.factors.data()) + channels.begin, elements,
        reinterpret_cast<float*>(row_of(view_of(encoded.scales), outputs.begin, tap, channels.begin / kScaleBlock)));
  });
  return encoded;
}

void decode_channels(const RoundedArrays& weight, int64_t output, int64_t tap, std::span<float> values) {
  const auto row = [&](const TensorView& array, int64_t index) { return row_of(array, output, tap, index); };
  for (int64_t first = 0; first < std::ssize(values); first += kScaleBlock) {
    const int64_t size = std::min(kScaleBlock, weight.elements.shape[2] - first);
    const int64_t wanted = std::min(size, std::ssize(values) - first);
    if (!weight.scales) {
      for (int64_t c = first; c < first + wanted; ++c)
        convert(DType::kBFloat16, row(weight.elements, c), DType::kFloat32, &values[c], 1);
      continue;
    }
    std::array<float, kScaleBlock> block;
    const auto* codes = reinterpret_cast<const std::int8_t*>(row(weight.elements, first));
    for (int64_t c = 0; c < size; ++c) block[c] = codes[c * kGroup];
    // The rotation is its own inverse, but for a factor that the scale holds.
    record_routines().rotate(block.data(), size);
    float scale = 0;
    std::memcpy(&scale, row(weight.scales, first / kScaleBlock), sizeof scale);
    std::memcpy(&values[first], weight.factors.bytes() + first * sizeof(float), wanted * sizeof(float));
    for (int64_t c = 0; c < wanted; ++c) values[first + c] = block[c] * (scale * values[first + c]);
  }
}

}  // namespace fractile::kernels
