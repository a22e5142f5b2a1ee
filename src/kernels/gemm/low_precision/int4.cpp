#include "kernels/gemm/low_precision/int4.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>

#include "base/platform/memory.hpp"
#include "kernels/gemm/low_precision/balance.hpp"
#include "kernels/gemm/low_precision/feedback.hpp"

#define HWY_TARGET_INCLUDE "kernels/gemm/low_precision/int4.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"
#include "kernels/gemm/low_precision/records.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// The scales that a block tries take its greatest element to these codes, of -8 to 7. Beyond them it is clipped, which
// leaves finer steps for the others. The positive ones mirror the codes, and so round the others differently.
constexpr int kAtOnce = 8;
constexpr float kPeakCodes[][kAtOnce] = {{-8, -7.25F, -7.5F, -7.75F, -8.25F, -8.5F, -8.75F, -9},
                                         {-7, -7.375F, -7.625F, -7.875F, -8.125F, -8.375F, 7, 7.375F}};

HWY_INLINE Floats nearest_code(Floats x) {
  const Floats clipped = hn::Min(hn::Max(x, splat(-8)), splat(7));
  return hn::Sub(hn::Add(clipped, splat(kRoundingOffset)), splat(kRoundingOffset));
}

// One block of channels of one vector of outputs. Its rows are `stride` floats apart.
struct Block {
  int64_t size;
  int64_t stride;
  float* weights;  // With feedback, they are replaced by their errors.
  float* targets;  // The weights, plus what the errors of later blocks carry to them. This overwrites them.
  // The block's corner of the arrays of a Feedback, whose rows are `depth` long, or null.
  const float* carries;
  const float* costs;
  int64_t depth;

  // The element of the greatest magnitude, or NaN. That of a block of zeros still has a reciprocal.
  Floats peak() const {
    Words greatest = as_words(splat(1e-30F));
    Floats highest = zeros();
    for (int64_t c = 0; c < size; ++c) {
      const Floats x = load(targets + c * stride);
      greatest = hn::Max(greatest, as_words(hn::Abs(x)));
      highest = hn::Max(highest, x);
    }
    return hn::IfThenElse(hn::Eq(highest, as_floats(greatest)), highest, hn::Neg(as_floats(greatest)));
  }

  // Gives the loss of rounding with each scale, in squared steps.
  void try_plainly(const Floats (&reciprocals)[kAtOnce], Floats (&losses)[kAtOnce]) const {
    Floats sums[kAtOnce];
    FRACTILE_UNROLL for (Floats& sum : sums) sum = zeros();
    for (int64_t c = 0; c < size; ++c) {
      FRACTILE_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        const Floats x = hn::Mul(load(targets + c * stride), reciprocals[i]);
        const Floats miss = hn::Sub(x, nearest_code(x));
        sums[i] = hn::Add(sums[i], hn::Mul(miss, miss));
      }
    }
    FRACTILE_UNROLL for (int i = 0; i < kAtOnce; ++i) losses[i] = sums[i];
  }

  void try_with_feedback(const Floats (&scales)[kAtOnce], const Floats (&reciprocals)[kAtOnce],
                         Floats (&losses)[kAtOnce], Floats (&errors)[kInt4Block][kAtOnce]) const {
    for (Floats& loss : losses) loss = zeros();
    for (int64_t c = size - 1; c >= 0; --c) {
      Floats sums[kAtOnce];
      FRACTILE_UNROLL for (Floats& sum : sums) sum = load(targets + c * stride);
      for (int64_t later = size - 1; later > c; --later) {
        const Floats carry = splat(carries[c * depth + later]);
        FRACTILE_UNROLL for (int i = 0; i < kAtOnce; ++i) sums[i] = hn::MulAdd(carry, errors[later][i], sums[i]);
      }
      FRACTILE_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        const Floats x = hn::Mul(sums[i], reciprocals[i]);
        const Floats code = nearest_code(x);
        const Floats miss = hn::Sub(x, code);
        losses[i] = hn::MulAdd(hn::Mul(miss, miss), splat(costs[c]), losses[i]);
        errors[c][i] = hn::NegMulAdd(code, scales[i], load(weights + c * stride));
      }
    }
  }

  // Gives the scale with the least loss, and leaves in `targets` numbers that round to its codes.
  Floats search() const {
    const Floats top = peak();
    Floats best = hn::Neg(top);  // It stays if no loss is a number, and makes the block's products not finite.
    Floats least = splat(std::numeric_limits<float>::infinity());
    Floats errors[kInt4Block][kAtOnce];
    Floats best_errors[kInt4Block];
    for (int64_t c = 0; carries != nullptr && c < size; ++c) best_errors[c] = zeros();
    for (const auto& peak_codes : kPeakCodes) {
      Floats scales[kAtOnce], reciprocals[kAtOnce], losses[kAtOnce];
      for (int i = 0; i < kAtOnce; ++i) {
        scales[i] = round_to_bfloat16(hn::Mul(top, splat(1 / peak_codes[i])));
        reciprocals[i] = hn::Div(splat(1), scales[i]);
      }
      carries != nullptr ? try_with_feedback(scales, reciprocals, losses, errors) : try_plainly(reciprocals, losses);
      for (int i = 0; i < kAtOnce; ++i) {
        const Floats step = hn::Div(scales[i], top);  // The square of the scale itself could overflow.
        const Floats loss = hn::Mul(losses[i], hn::Mul(step, step));
        const auto is_better = hn::Lt(loss, least);
        least = hn::IfThenElse(is_better, loss, least);
        best = hn::IfThenElse(is_better, scales[i], best);
        for (int64_t c = 0; carries != nullptr && c < size; ++c)
          best_errors[c] = hn::IfThenElse(is_better, errors[c][i], best_errors[c]);
      }
    }
    for (int64_t c = 0; carries != nullptr && c < size; ++c) {
      store(hn::Sub(load(weights + c * stride), best_errors[c]), targets + c * stride);
      store(best_errors[c], weights + c * stride);
    }
    return round_to_bfloat16(best);
  }

  // Writes the codes and scales of the first `outputs` lanes, to arrays whose rows have `blocks` blocks.
  void round(int64_t outputs, int64_t blocks, std::byte* codes, std::uint16_t* scales) const {
    const Floats scale = search();
    const Floats reciprocal = hn::Div(splat(1), scale);
    HWY_ALIGN std::uint32_t lanes[kLanes];
    for (int64_t c = 0; c < size; c += 8) {
      Words word = hn::Zero(kWords);
      for (int f = 0; f < 8; ++f) {
        const Floats x = hn::IfThenElseZero(hn::IsFinite(scale), hn::Mul(load(targets + (c + f) * stride), reciprocal));
        word = hn::Or(word, hn::ShiftLeftSame(hn::Add(hn::NearestInt(nearest_code(x)), splat_integer(8)), 4 * f));
      }
      store_at(word, lanes);
      for (int64_t j = 0; j < outputs; ++j) std::memcpy(codes + (j * blocks * size + c) / 2, &lanes[j], 4);
    }
    store_at(scale, lanes);
    for (int64_t j = 0; j < outputs; ++j) scales[j * blocks] = lanes[j] >> 16;
  }
};

// Takes a panel of weights, [depth][width], to the rotated channels.
void rotate_panel(const PanelForm& form, const float* factors, int64_t width, float* panel) {
  for (int64_t first = 0; first < form.depth; first += kScaleBlock) {
    const int64_t size = std::min(kScaleBlock, form.depth - first);
    for (int64_t c = first; c < first + size; ++c) {
      const Floats factor = splat(1 / factors[c] / static_cast<float>(rotation_size(size)));
      for (float* at = panel + c * width; at < panel + (c + 1) * width; at += kLanes)
        store(c < form.channels ? hn::Mul(load(at), factor) : zeros(), at);
    }
    record_routines().rotate_columns(panel + first * width, size, width);
  }
}

// Rounds one tap of some outputs, from the last block to the first.
void round_panel(const PanelForm& form, Range outputs, int64_t tap, const Feedback* feedback, float* panel,
                 const EncodedWeight& to) {
  const int64_t width = round_up(outputs.size(), kLanes);
  const int64_t blocks = form.taps * form.depth / form.block;
  rotate_panel(form, static_cast<const float*>(to.factors.data()), width, panel);
  HWY_ALIGN float targets[kInt4Block * ProductKernels::kMostPanelColumns];
  for (int64_t end = form.depth, first = end - form.block; end > 0; end = first, first -= form.block) {
    std::copy(panel + first * width, panel + end * width, targets);
    const float* carries = feedback != nullptr ? &feedback->carries[first * form.depth + first] : nullptr;
    if (feedback != nullptr && end < form.depth) {
      // The rows after the block hold their errors by now, in the layout of a packed panel.
      product_kernels().multiply(
          {.m = form.block,
           .n = width,
           .k = form.depth - end,
           .a = carries + form.block,
           .a_stride = form.depth,
           .b = panel + end * width,
           .output = {.c = targets, .c_strides = {width}, .addend = targets, .addend_strides = {width}}});
    }
    for (int64_t j = 0; j < width; j += kLanes) {
      const int64_t index = (outputs.begin + j) * blocks + (tap * form.depth + first) / form.block;
      const Block block{form.block,  width,   panel + first * width + j,
                        targets + j, carries, feedback != nullptr ? &feedback->costs[first] : nullptr,
                        form.depth};
      block.round(std::min<int64_t>(kLanes, outputs.size() - j), blocks,
                  view_of(to.elements).bytes() + index * form.block / 2,
                  static_cast<std::uint16_t*>(view_of(to.scales).data) + index);
    }
  }
}

}  // namespace

auto target_panel_rounder() { return round_panel; }

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

EncodedWeight round_to_int4(const PanelForm& form, const float* weights, WeightOrder order,
                            const SecondMoments* inputs) {
  const std::optional<Feedback> feedback =
      inputs != nullptr ? feedback_for(*inputs, squared_norms(form, weights, order), form.depth) : std::nullopt;
  const int64_t blocks = form.taps * form.depth / form.block;
  EncodedWeight encoded{
      .elements = temporary_zeros(DType::kUInt8, {form.columns, blocks, form.block / 2}),
      .scales = zeros(DType::kBFloat16, {form.columns, blocks}),
      .factors = make_tensor({form.depth}, feedback ? feedback->factors : balance_by_guess(form, weights, order))};
  const ProductKernels& products = product_kernels();
  const auto round_panel = FRACTILE_DISPATCH(target_panel_rounder)();
  const WeightStrides strides(form, order);
  const std::shared_ptr<std::byte> memory = allocate(form.depth * products.panel_columns * sizeof(float));
  auto* panel = reinterpret_cast<float*>(memory.get());
  for (int64_t first = 0; first < form.columns; first += products.panel_columns) {
    const Range outputs{first, std::min(form.columns, first + products.panel_columns)};
    for (int64_t tap = 0; tap < form.taps; ++tap) {
      products.pack({weights + first * strides.output + tap, strides.channel, strides.output}, form.channels,
                    outputs.size(), panel);
      round_panel(form, outputs, tap, feedback ? &*feedback : nullptr, panel, encoded);
    }
  }
  return encoded;
}

}  // namespace fractile::kernels
#endif
