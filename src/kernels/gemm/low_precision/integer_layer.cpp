#include "kernels/gemm/low_precision/integer_layer.hpp"

#include <algorithm>
#include <cstring>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile::kernels {
namespace {

using std::int32_t;
using std::uint32_t;  // For sums that may wrap.
using std::uint8_t;

constexpr int kSignOffset = 128;
constexpr int64_t kTermArrays = 3;

// The size of one int32 per column. The packed filter starts with the sums of its columns.
int64_t columns_bytes(const PanelForm& form) { return round_up(form.padded_columns() * sizeof(int32_t), kAlignment); }

template <class T>
void scatter(const T* values, const TileSite& site, const BlockStrides& strides, T* image) {
  const int64_t columns = site.columns.size();
  T* row = image + site.pixels.begin * strides.row + site.columns.begin * strides.lane;
  for (int64_t r = 0; r < site.pixels.size(); ++r, row += strides.row, values += site.width) {
    if (strides.lane == 1) std::memcpy(row, values, columns * sizeof(T));
    for (int64_t j = 0, step = strides.lane; step != 1 && j < columns; ++j) row[j * step] = values[j];
  }
}

}  // namespace

size_t integer_filter_bytes(const PanelForm& form) { return columns_bytes(form) + form.panels_bytes(); }

void pack_integer_filter(const PanelForm& form, const void* codes, bool is_signed, WeightOrder order, void* packed) {
  const WeightStrides strides(form, order);
  const int64_t lanes = float_lanes();
  const uint8_t flip = is_signed ? 0 : kSignOffset;
  const auto read = [&](Range outputs, Range channels, int64_t tap, float* values) {
    uint32_t* sums = static_cast<uint32_t*>(packed) + outputs.begin;
    std::fill_n(values, channels.size() * lanes, 0.0F);
    for (int64_t c = channels.begin; c < channels.end; ++c, values += lanes) {
      const uint8_t* from =
          static_cast<const uint8_t*>(codes) + outputs.begin * strides.output + c * strides.channel + tap;
      for (int64_t j = 0; j < outputs.size(); ++j) {
        const auto code = static_cast<std::int8_t>(from[j * strides.output] ^ flip);
        values[j] = code;
        sums[j] += code;
      }
    }
    return nullptr;
  };
  pack_panels(form, read, static_cast<std::byte*>(packed) + columns_bytes(form));
}

IntegerLayer::IntegerLayer(const IntegerProblem& problem, Threads threads)
    : problem_(problem),
      plan_(kIntegerWeights, problem.conv, threads),
      input_(input_form(plan_.problem())),
      output_(output_form(plan_.problem())) {}

size_t IntegerLayer::workspace_bytes() const {
  return plan_.workspace_bytes() + kTermArrays * columns_bytes(plan_.form()) + plan_.form().record_bytes;
}

ColumnTerms IntegerLayer::column_terms(const IntegerArguments& arguments, int32_t* storage) const {
  const IntegerProblem& p = problem_;
  const PanelForm& form = plan_.form();
  const int64_t stride = columns_bytes(form) / sizeof(int32_t);
  std::memset(storage, 0, kTermArrays * stride * sizeof(int32_t));
  int32_t* zero_points = storage + stride;
  auto* scales = reinterpret_cast<float*>(storage + 2 * stride);

  const uint32_t input_zero =
      arguments.input_coding.zero_point + (arguments.input_coding.is_signed - form.tiles->signed_rows) * kSignOffset;
  const auto* column_sums = static_cast<const uint32_t*>(arguments.filter);
  const auto* bias = p.has_float_epilogue ? nullptr : static_cast<const uint32_t*>(arguments.bias);
  const auto terms = static_cast<uint32_t>(form.taps * form.channels);
  int32_t any_zero_point = 0;
  for (int64_t j = 0; j < form.columns; ++j) {
    const int32_t zero = code_at(arguments.weight_zero_points, p.has_channel_zero_points ? j : 0, p.signed_weights) -
                         (p.signed_weights ? 0 : kSignOffset);
    any_zero_point |= zero_points[j] = zero;
    storage[j] = static_cast<int32_t>((bias != nullptr ? bias[j] : 0) - input_zero * (column_sums[j] - terms * zero));
  }
  for (int64_t j = 0; p.output != DType::kInt32 && j < form.columns; ++j) {
    const float scale = arguments.input_coding.scale * arguments.weight_scales[p.has_channel_scales ? j : 0];
    scales[j] = p.has_float_epilogue ? scale * p.alpha : scale / arguments.output_coding.scale;
  }
  return {storage, any_zero_point != 0 ? zero_points : nullptr, p.output != DType::kInt32 ? scales : nullptr};
}

IntegerLayer::RowSums IntegerLayer::row_sums(const TileSite& site, const MicroTile& tile) const {
  RowSums sums{};
  for (int64_t r = 0; r < site.pixels.size(); ++r) {
    for (const int64_t tap : plan_.tap_offsets_bytes()) {
      uint32_t sum = 0;
      std::memcpy(&sum, tile.rows[r] + tap + plan_.form().words_bytes, sizeof(sum));
      sums[r] += sum;
    }
  }
  return sums;
}

Coding IntegerLayer::output_coding(const IntegerArguments& arguments) const {
  Coding coding = arguments.output_coding;
  if (!problem_.has_float_epilogue) coding.scale = 1;  // The columns' scales include it.
  return coding;
}

std::optional<CodeOutput> IntegerLayer::code_output(const IntegerArguments& arguments) const {
  const Activation& activation = problem_.conv.activation;
  if (size_of(problem_.output) != 1 || !activation.is_clamp() || output_.strides.lane != 1) return std::nullopt;
  return CodeOutput{problem_.has_float_epilogue ? static_cast<const float*>(arguments.bias) : nullptr, activation,
                    output_coding(arguments), static_cast<uint8_t*>(arguments.output), output_.strides.row};
}

Output IntegerLayer::float_output(const IntegerArguments& arguments, const TileSite& site) const {
  const ConvArguments floats{.bias = static_cast<const float*>(arguments.bias),
                             .residual = arguments.residual,
                             .output = static_cast<float*>(arguments.output)};
  return output_at(plan_.problem(), floats, output_.strides, site.image * output_.image_floats);
}

void IntegerLayer::store_codes(const IntegerArguments& arguments, const TileSite& site, float* sums) const {
  constexpr size_t kTileSize = MicroTile::kMostRows * MicroTile::kMostColumns;
  const int64_t size = site.pixels.size() * site.width;
  alignas(kAlignment) std::array<float, kTileSize> values;
  if (problem_.has_float_epilogue) {
    const auto* bias = static_cast<const float*>(arguments.bias);
    if (site.columns.size() < site.width) std::fill_n(values.begin(), size, 0.0F);
    float_routines_->store_output({.c = values.data(),
                                   .c_strides = {.row = site.width},
                                   .bias = bias != nullptr ? bias + site.columns.begin : nullptr,
                                   .activation = problem_.conv.activation},
                                  {0, {0, site.pixels.size()}, {0, site.columns.size()}, site.width}, sums);
    sums = values.data();
  }
  std::array<uint8_t, kTileSize> codes;
  quantize_routines_->quantize(sums, size, output_coding(arguments), codes.data());
  scatter(codes.data(), site, output_.strides,
          static_cast<uint8_t*>(arguments.output) + site.image * output_.image_floats);
}

void IntegerLayer::store(const IntegerArguments& arguments, const TileSite& site, float* sums) const {
  if (problem_.output == DType::kFloat32) {
    float_routines_->store_output(float_output(arguments, site), site, sums);
  } else if (problem_.output == DType::kInt32) {
    scatter(sums, site, output_.strides, static_cast<float*>(arguments.output) + site.image * output_.image_floats);
  } else {
    store_codes(arguments, site, sums);
  }
}

void IntegerLayer::run(const IntegerArguments& arguments, void* workspace) const {
  const PanelForm& form = plan_.form();
  auto* records = static_cast<std::byte*>(workspace);
  std::byte* padding = records + plan_.workspace_bytes() + kTermArrays * columns_bytes(form);
  const ColumnTerms terms = column_terms(arguments, reinterpret_cast<int32_t*>(records + plan_.workspace_bytes()));

  const bool with_sums = terms.zero_points != nullptr;
  const uint8_t flip = arguments.input_coding.is_signed != form.tiles->signed_rows ? kSignOffset : 0;
  const auto zero = static_cast<uint8_t>(arguments.input_coding.zero_point);
  if (plan_.has_padding()) routines_->copy_rows(form, {&zero, 0, 0, 1, flip}, with_sums, padding);
  plan_.fill(records, padding, [&](const PixelRun& run, int) {
    const BlockStrides& strides = input_.strides;
    const uint8_t* first = static_cast<const uint8_t*>(arguments.input) + run.image * input_.image_floats +
                           (run.y * input_.width + run.x) * strides.row;
    routines_->copy_rows(form, {first, strides.row * run.step, strides.lane, run.count, flip}, with_sums, run.records);
  });

  const std::optional<CodeOutput> codes = code_output(arguments);
  plan_.multiply(
      records, static_cast<const std::byte*>(arguments.filter) + columns_bytes(form),
      [&](const TileSite& site) {
        if (problem_.output == DType::kFloat32) float_routines_->prefetch_output(float_output(arguments, site), site);
      },
      [&](const TileSite& site, const MicroTile& tile) {
        const RowSums sums_of_a = with_sums ? row_sums(site, tile) : RowSums();
        if (codes) {
          CodeOutput output = *codes;
          output.image += site.image * output_.image_floats;
          return routines_->store_codes(terms, site, sums_of_a.data(), tile.sums, output);
        }
        routines_->apply_terms(terms, site, sums_of_a.data(), tile.sums);
        store(arguments, site, tile.sums);
      });
}

}  // namespace fractile::kernels
