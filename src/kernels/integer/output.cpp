#include "kernels/integer/output.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/platform/memory.hpp"
#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/integer/output.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"
#include "kernels/gemm/output-inl.hpp"
#include "kernels/integer/rounding-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// Quantisers write a bias as a whole number of the sums' units. It is then added to them exactly, as QLinearConv does.
void divide_terms(ColumnTerms& terms, int64_t columns, const float* bias, const Coding& output,
                  const Activation& activation) {
  const Bounds bounds(activation);
  const float output_scale = output.scale;
  terms.range = CodeRange(output, bounds.low, bounds.high);
  for (int64_t j = 0; j < columns; j += kLanes) {
    const Floats unit = load(terms.scales + j);
    store(unit / splat(output_scale), terms.scales + j);
    if (bias == nullptr) continue;
    const Floats value = load_first(bias + j, std::min<int64_t>(kLanes, columns - j));
    const Floats units = value / unit;
    const Floats whole = hn::Round(hn::IfThenElseZero(hn::Abs(units) < splat(0x1p24F), units));
    const auto is_whole = hn::Abs(value - whole * unit) <= hn::Abs(value) * splat(0x1p-22F);
    const auto is_exact = hn::And(is_whole, hn::IsFinite(value));
    hn::StoreU(hn::ConvertTo(kWords, hn::IfThenElseZero(is_exact, whole)), kWords, terms.offsets + j);
    store(hn::IfThenZeroElse(is_exact, value / splat(output_scale)), terms.biases + j);
  }
}

void subtract_pixel_terms(const ColumnTerms& terms, const Strip& strip, float* sums) {
  for (int64_t j = 0, count = strip.rows * strip.pixels, width = strip.width; j < width; j += kLanes) {
    const Words zero_points = hn::LoadU(kWords, terms.zero_points + strip.columns.begin + j);
    const std::uint32_t* pixel_sums = strip.pixel_sums;
    for (int64_t i = 0; i < count; ++i) {
      const Words term = hn::Mul(zero_points, splat_integer(static_cast<std::int32_t>(pixel_sums[i])));
      store(as_floats(hn::Sub(as_words(load(sums + i * width + j)), term)), sums + i * width + j);
    }
  }
}

// The terms of four consecutive vectors of a strip, which are those of every four.
struct QuadTerms {
  HWY_INLINE QuadTerms(const ColumnTerms& terms, const Strip& strip) {
    const Words shift = splat_integer(strip.centre - terms.input_zero);
    FRACTILE_UNROLL for (int v = 0; v < 4; ++v) {
      const int64_t j = v * kLanes & (strip.width - 1);
      const int64_t column = strip.columns.begin + j;
      offsets[v] =
          hn::Add(hn::LoadU(kWords, terms.offsets + column), hn::Mul(shift, hn::LoadU(kWords, strip.column_sums + j)));
      scales[v] = load(terms.scales + column);
      biases[v] = load(terms.biases + column);
    }
  }

  HWY_INLINE Words exact(const float* quad, int v) const {
    return hn::Add(as_words(load(quad + v * kLanes)), offsets[v]);
  }

  Words offsets[4];
  Floats scales[4];
  Floats biases[4];
};

void correct(const ColumnTerms& column_terms, const Strip& strip, bool scales, float* sums) {
  const QuadTerms terms(column_terms, strip);
  for (float* const end = sums + strip.rows * strip.pixels * strip.width; sums < end; sums += kByteLanes) {
    FRACTILE_UNROLL for (int v = 0; v < 4; ++v) {
      const Words sum = terms.exact(sums, v);
      store(scales ? hn::ConvertTo(kFloats, sum) * terms.scales[v] : as_floats(sum), sums + v * kLanes);
    }
  }
}

// Gives the codes of each four vectors to `write`.
template <class Write>
HWY_INLINE void requantize_with(const ColumnTerms& column_terms, const Strip& strip, const float* sums, Write write) {
  const QuadTerms terms(column_terms, strip);
  const Rounder round(column_terms.range);
  for (const float* const end = sums + strip.rows * strip.pixels * strip.width; sums < end; sums += kByteLanes) {
    write(round([&](int v) HWY_ATTR {
      return hn::MulAdd(hn::ConvertTo(kFloats, terms.exact(sums, v)), terms.scales[v], terms.biases[v]);
    }));
  }
}

HWY_FLATTEN void requantize(const ColumnTerms& terms, const Strip& strip, const float* sums, std::uint8_t* codes) {
  requantize_with(terms, strip, sums, [&](Bytes quad) HWY_ATTR {
    hn::Store(quad, kBytes, codes);
    codes += kByteLanes;
  });
}

template <int kWidth>
HWY_FLATTEN void requantize_pixels(const ColumnTerms& terms, const Strip& strip, const float* sums, std::uint8_t* image,
                                   CodeBox strides) {
  const int64_t pixels = strip.pixels;
  const int64_t gap = strides.rows - pixels * strides.pixels;
  int64_t offset = 0;
  int64_t rows_left = strip.rows;
  int64_t pixels_left = pixels;
  requantize_with(terms, strip, sums, [&](Bytes quad) HWY_ATTR {
    HWY_ALIGN std::uint8_t codes[kByteLanes];
    hn::Store(quad, kBytes, codes);
    FRACTILE_UNROLL for (int i = 0; i < kByteLanes; i += kWidth) {
      std::memcpy(image + offset, codes + i, kWidth);
      offset += strides.pixels;
      if (HWY_LIKELY(--pixels_left != 0)) continue;
      if (--rows_left == 0) return;
      pixels_left = pixels;
      offset += gap;
    }
  });
}

void requantize_into(const ColumnTerms& terms, const Strip& strip, const float* sums, std::uint8_t* image,
                     const CodeBox& strides) {
  const auto write = strip.width == kLanes       ? requantize_pixels<kLanes>
                     : strip.width == 2 * kLanes ? requantize_pixels<2 * kLanes>
                                                 : requantize_pixels<4 * kLanes>;
  write(terms, strip, sums, image, strides);
}

}  // namespace

const OutputRoutines& target_output_routines() {
  static constexpr OutputRoutines kRoutines{divide_terms, subtract_pixel_terms, correct, requantize, requantize_into};
  return kRoutines;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {
namespace {

using std::int32_t;
using std::uint8_t;

constexpr int64_t kTermArrays = 4;
constexpr int64_t kLineBytes = 64;

// A strip's width may reach past the last channel.
int64_t padded_columns(const ConvProblem& p) { return round_up(p.out_channels, kMostByteLanes) + kMostByteLanes; }

bool has_few_bits(float x, int bits) { return (std::bit_cast<std::uint32_t>(x) & ((1U << (24 - bits)) - 1)) == 0; }

// With short scales the model's own float arithmetic is exact, and its ties are true ones. A factor that has been
// rounded would not keep them.
bool needs_division(const float* scales, int64_t columns, float output_scale) {
  return !has_few_bits(output_scale, 1) &&
         std::all_of(scales, scales + columns, [](float x) { return has_few_bits(x, 8); });
}

CodeBox extents_of(const Strip& strip) { return {strip.rows, strip.pixels, strip.columns.size()}; }
CodeBox dense_strides_of(const Strip& strip) { return {strip.pixels * strip.width, strip.width, 1}; }

}  // namespace

IntegerOutput::IntegerOutput(const IntegerProblem& problem)
    : routines_(&FRACTILE_DISPATCH(target_output_routines)()), problem_(problem), form_(output_form(problem.conv)) {}

double IntegerOutput::estimate_ns() const {
  constexpr int kOperations = 6;  // For each vector.
  constexpr int kSumOperations = 9;
  const ConvProblem& p = problem_.conv;
  const double size = static_cast<double>(p.batch) * static_cast<double>(form_.image_floats);
  const int operations = kOperations + (problem_.sum ? kSumOperations : 0) + activation_operations(p.activation) +
                         (form_.strides.lane != 1 ? cost::kScatteredLaneOperations * float_lanes() : 0);
  return overlapped_ns(size / float_lanes() * operations * operation_ns(),
                       machine().traffic_ns(size * static_cast<double>(size_of(problem_.output))));
}

size_t IntegerOutput::terms_bytes() const { return kTermArrays * padded_columns(problem_.conv) * sizeof(float); }

ColumnTerms IntegerOutput::terms(const IntegerArguments& arguments, void* storage) const {
  const IntegerProblem& p = problem_;
  const int64_t columns = p.conv.out_channels;
  const int64_t stride = padded_columns(p.conv);
  std::memset(storage, 0, terms_bytes());
  auto* integers = static_cast<int32_t*>(storage);
  auto* floats = static_cast<float*>(storage);
  const Coding& input = arguments.input_coding;
  ColumnTerms terms{integers,
                    nullptr,
                    floats + 2 * stride,
                    floats + 3 * stride,
                    input.zero_point + (input.is_signed ? kSignOffset : 0),
                    false,
                    CodeRange()};
  for (int64_t j = 0; !p.symmetric_weights && j < columns; ++j) {
    integers[stride + j] = code_at(arguments.weight_zero_points, p.has_channel_zero_points ? j : 0, p.signed_weights) -
                           (p.signed_weights ? 0 : kSignOffset);
    if (integers[stride + j] != 0) terms.zero_points = integers + stride;
  }
  if (!p.has_float_epilogue && arguments.bias != nullptr) std::memcpy(terms.offsets, arguments.bias, columns * 4);
  if (p.output == DType::kInt32) return terms;

  const float* given = arguments.weight_scales;
  p.has_channel_scales ? std::copy_n(given, columns, terms.scales) : std::fill_n(terms.scales, columns, *given);
  std::transform(terms.scales, terms.scales + columns, terms.scales,
                 [scale = input.scale, alpha = p.alpha](float x) { return scale * x * alpha; });
  if (p.output == DType::kFloat32) return terms;

  const float output_scale = arguments.output_coding.scale;
  terms.gives_quotients =
      !p.has_float_epilogue || (p.conv.activation.is_clamp() && (arguments.residual == nullptr || p.sum) &&
                                is_moderate(output_scale) && !needs_division(terms.scales, columns, output_scale));
  const auto* bias = p.has_float_epilogue ? static_cast<const float*>(arguments.bias) : nullptr;
  if (terms.gives_quotients) routines_->divide_terms(terms, columns, bias, arguments.output_coding, p.conv.activation);
  return terms;
}

int64_t IntegerOutput::offset_of(const Strip& strip) const {
  return strip.image * form_.image_floats + strip.first_pixel * form_.strides.row +
         strip.columns.begin * form_.strides.lane;
}

void IntegerOutput::approach(const IntegerArguments& arguments, const Strip& strip) const {
  const auto fetch = [&](const void* tensor, int64_t element_bytes) {
    const int64_t stride = form_.strides.row * element_bytes;
    // The processor follows short strides by itself.
    if (tensor == nullptr || stride <= 2 * kLineBytes || strip.columns.begin * element_bytes % kLineBytes != 0) return;
    const char* first = static_cast<const char*>(tensor) + offset_of(strip) * element_bytes;
    for (int64_t line = 0; line < strip.columns.size() * element_bytes; line += kLineBytes) {
      for (int64_t i = 0; i < strip.pixels; ++i) __builtin_prefetch(first + i * stride + line, 0, 2);
    }
  };
  fetch(arguments.output, static_cast<int64_t>(size_of(problem_.output)));
  if (arguments.residual != arguments.output)
    fetch(arguments.residual, problem_.sum || problem_.residual_coding ? 1 : 4);
}

void IntegerOutput::gather_residual(const IntegerArguments& arguments, const Strip& strip, uint8_t* codes) const {
  if (strip.columns.size() < strip.width) std::memset(codes, 0, strip.rows * strip.pixels * strip.width);
  code_routines_->copy(extents_of(strip), static_cast<const uint8_t*>(arguments.residual) + offset_of(strip), strides(),
                       codes, dense_strides_of(strip), 0);
}

// The floats go to `dense`, in the form of the sums, or else to the output.
void IntegerOutput::store_floats(const IntegerArguments& arguments, const Strip& strip, float* sums,
                                 float* dense) const {
  const BlockStrides image_strides{.row = form_.strides.row, .lane = form_.strides.lane};
  const BlockStrides strip_strides{.row = strip.width};
  const int64_t row_size = strip.pixels * strip.width;
  alignas(kAlignment) std::array<float, Strip::kMostSums> decoded;
  if (problem_.residual_coding) {
    std::array<uint8_t, Strip::kMostSums> codes;
    gather_residual(arguments, strip, codes.data());
    quantize_routines_->dequantize(codes.data(), strip.rows * row_size, *problem_.residual_coding, decoded.data());
  }
  for (int64_t row = 0; row < strip.rows; ++row) {
    const int64_t offset = offset_of(strip) + row * strides().rows;
    Output output{.c = dense != nullptr ? dense + row * row_size : static_cast<float*>(arguments.output) + offset,
                  .c_strides = dense != nullptr ? strip_strides : image_strides,
                  .addend_strides = problem_.residual_coding ? strip_strides : image_strides,
                  .activation = problem_.conv.activation};
    if (arguments.bias != nullptr) output.bias = static_cast<const float*>(arguments.bias) + strip.columns.begin;
    if (problem_.residual_coding) {
      output.addend = decoded.data() + row * row_size;
    } else if (arguments.residual != nullptr && !problem_.sum) {
      output.addend = static_cast<const float*>(arguments.residual) + offset;
    }
    float_routines_->store_output(output, {0, {0, strip.pixels}, {0, strip.columns.size()}, strip.width},
                                  sums + row * row_size);
  }
}

void IntegerOutput::store_integers(const IntegerArguments& arguments, const Strip& strip, const float* sums) const {
  int32_t* first = static_cast<int32_t*>(arguments.output) + offset_of(strip);
  const CodeBox to = strides();
  if (to.channels == 1) {
    return code_routines_->copy({strip.rows, strip.pixels, 4 * strip.columns.size()},
                                reinterpret_cast<const uint8_t*>(sums),
                                {4 * strip.pixels * strip.width, 4 * strip.width}, reinterpret_cast<uint8_t*>(first),
                                {4 * to.rows, 4 * to.pixels}, 0);
  }
  for (int64_t row = 0, width = strip.width; row < strip.rows; ++row, sums += strip.pixels * width) {
    for (int64_t j = 0; j < strip.columns.size(); ++j) {
      int32_t* plane = first + row * to.rows + j * to.channels;
      for (int64_t i = 0, count = strip.pixels; i < count; ++i) plane[i] = std::bit_cast<int32_t>(sums[i * width + j]);
    }
  }
}

void IntegerOutput::finish(const IntegerArguments& arguments, const ColumnTerms& terms, const Strip& strip,
                           float* sums) const {
  if (strip.pixel_sums != nullptr) routines_->subtract_pixel_terms(terms, strip, sums);
  if (!terms.gives_quotients) routines_->correct(terms, strip, problem_.output != DType::kInt32, sums);
  if (problem_.output == DType::kInt32) return store_integers(arguments, strip, sums);
  if (problem_.output == DType::kFloat32) return store_floats(arguments, strip, sums, nullptr);

  uint8_t* const output = static_cast<uint8_t*>(arguments.output) + offset_of(strip);
  if (terms.gives_quotients && !problem_.sum && strip.columns.size() == strip.width && form_.strides.lane == 1)
    return routines_->requantize_into(terms, strip, sums, output, strides());
  const int64_t size = strip.rows * strip.pixels * strip.width;
  alignas(kAlignment) std::array<uint8_t, Strip::kMostSums> codes;
  if (terms.gives_quotients) {
    routines_->requantize(terms, strip, sums, codes.data());
  } else {
    alignas(kAlignment) std::array<float, Strip::kMostSums> values;
    if (strip.columns.size() < strip.width) std::fill_n(values.begin(), size, 0.0F);
    store_floats(arguments, strip, sums, values.data());
    quantize_routines_->quantize(values.data(), size, arguments.output_coding, codes.data());
  }
  if (problem_.sum) {
    alignas(kAlignment) std::array<uint8_t, Strip::kMostSums> residual;
    gather_residual(arguments, strip, residual.data());
    code_routines_->combine(*problem_.sum, codes.data(), residual.data(), round_up(size, kMostByteLanes), codes.data());
  }
  code_routines_->copy(extents_of(strip), codes.data(), dense_strides_of(strip), output, strides(), 0);
}

}  // namespace fractile::kernels
#endif
