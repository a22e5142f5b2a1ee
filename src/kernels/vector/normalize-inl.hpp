// The arithmetic of LayerNorm and ChannelNorm.
#include <cmath>

#include "kernels/vector/normalize.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// Variances are taken in a second pass, about the mean: the mean square less the squared mean would cancel.
HWY_INLINE Floats squared_distance(Floats x, Floats mean) { return hn::Mul(hn::Sub(x, mean), hn::Sub(x, mean)); }

HWY_FLATTEN HWY_NOINLINE float row_mean(const float* row, int64_t size) {
  return fold_row<Sum>(row, size) / static_cast<float>(size);
}

HWY_FLATTEN HWY_NOINLINE float row_variance(const float* row, int64_t size, float mean) {
  const auto term = [&](int64_t i, Part part) HWY_ATTR { return squared_distance(part.read(row + i), splat(mean)); };
  return fold_run<Sum>(size, term) / static_cast<float>(size);
}

// A row's statistics are one long chain of dependent operations, so several rows go through each stage together.
constexpr int64_t kRowsInFlight = 4;

HWY_FLATTEN void layer_norm(const LayerNormProblem& problem, const NormOperands& operands, int64_t begin, int64_t end) {
  const int64_t size = problem.columns;
  const float* scale = operands.scale;
  const float* bias = operands.bias;
  for (; begin < end; begin += kRowsInFlight) {
    const int64_t rows = std::min(kRowsInFlight, end - begin);
    const float* input = operands.input + begin * size;
    float* output = operands.output + begin * size;
    float means[kRowsInFlight];
    float factors[kRowsInFlight];
    bool are_usable[kRowsInFlight];
    for (int64_t r = 0; r < rows; ++r) means[r] = problem.subtract_mean ? row_mean(input + r * size, size) : 0;
    for (int64_t r = 0; r < rows; ++r) {
      const float variance = row_variance(input + r * size, size, means[r]);
      factors[r] = 1 / std::sqrt(variance + problem.epsilon);
      are_usable[r] = suits_float32(means[r], variance, problem.epsilon);
    }
    if (operands.means != nullptr) std::copy_n(means, rows, operands.means + begin);
    if (operands.inverse_deviations != nullptr) std::copy_n(factors, rows, operands.inverse_deviations + begin);
    for (int64_t r = 0; r < rows; ++r, input += size, output += size) {
      if (!are_usable[r]) {
        layer_norm_precisely(problem, operands, begin + r);
        continue;
      }
      const Floats mean = splat(means[r]);
      const Floats factor = splat(factors[r]);
      for_vectors(size, [&](int64_t i, Part part) HWY_ATTR {
        const Floats normal = hn::Mul(hn::Sub(part.read(input + i), mean), factor);
        part.write(hn::MulAdd(normal, scale ? part.read(scale + i) : splat(1), bias ? part.read(bias + i) : zeros()),
                   output + i);
      });
    }
  }
}

HWY_FLATTEN void lp_norm(const LpNormProblem& problem, const float* input, float* output, int64_t begin, int64_t end) {
  constexpr int64_t kBandColumns = 512;
  const LpNormProblem p = problem;
  const auto term = [&](Floats x) HWY_ATTR { return p.squares ? hn::Mul(x, x) : hn::Abs(x); };
  const auto is_usable = [](float sum) { return sum > 1e-30F && sum < 1e30F; };  // No term overflowed or vanished.
  for (; p.inner == 1 && begin < end; ++begin) {
    const float* x = input + begin * p.axis;
    float* y = output + begin * p.axis;
    const float sum = fold_run<Sum>(p.axis, [&](int64_t i, Part part) HWY_ATTR { return term(part.read(x + i)); });
    const Floats factor = splat(1 / (p.squares ? std::sqrt(sum) : sum));
    for_vectors(p.axis, [&](int64_t i, Part part) HWY_ATTR { part.write(hn::Mul(part.read(x + i), factor), y + i); });
    if (!is_usable(sum)) lp_norm_precisely(p, x, y);
  }
  for (int64_t columns = 0; begin < end; begin += columns) {
    const int64_t column = begin % p.inner;
    columns = std::min({kBandColumns, p.inner - column, end - begin});
    const float* x = input + (begin - column) * p.axis + column;
    float* y = output + (x - input);
    HWY_ALIGN float sums[kBandColumns];
    HWY_ALIGN float factors[kBandColumns];
    for_vectors(columns, [&](int64_t i, Part part) HWY_ATTR {
      const Floats sum =
          fold_terms<Sum>(p.axis, [&](int64_t row) HWY_ATTR { return term(part.read(x + row * p.inner + i)); });
      store(sum, sums + i);
      store(hn::Div(splat(1), p.squares ? hn::Sqrt(sum) : sum), factors + i);
    });
    for (int64_t at = 0; at < p.axis * p.inner; at += p.inner)
      for_vectors(columns, [&](int64_t i, Part part)
                               HWY_ATTR { part.write(hn::Mul(part.read(x + at + i), load(factors + i)), y + at + i); });
    for (int64_t i = 0; i < columns; ++i) {
      if (!is_usable(sums[i])) lp_norm_precisely(p, x + i, y + i);
    }
  }
}

// These two take a strip: one plane of `image.block` channels.
HWY_FLATTEN void measure_strip(const Image& image, const float* input, float* /*output*/,
                               const ChannelNorm::Moments& moments) {
  const int64_t pixels = image.pixels();
  if (image.is_planar()) {
    *moments.mean = row_mean(input, pixels);
    *moments.spread = row_variance(input, pixels, *moments.mean);
    return;
  }
  const Floats count = splat(static_cast<float>(pixels));
  for_vectors(image.block, [&](int64_t c, Part part) HWY_ATTR {
    const Floats mean = hn::Div(fold_columns<Sum>(input + c, part, pixels, image.pixel_stride), count);
    const Floats squares = fold_terms<Sum>(pixels, [&](int64_t pixel) HWY_ATTR {
      return squared_distance(part.read(input + c + pixel * image.pixel_stride), mean);
    });
    part.write(mean, moments.mean + c);
    part.write(hn::Div(squares, count), moments.spread + c);
  });
}

HWY_FLATTEN void normalize_strip(const Image& image, const float* input, float* output,
                                 const ChannelNorm::Moments& moments) {
  const auto normalize = [&](int64_t i, Part part, Floats mean, Floats factor, Floats bias) HWY_ATTR {
    part.write(hn::MulAdd(hn::Sub(part.read(input + i), mean), factor, bias), output + i);
  };
  if (image.is_planar()) {
    const Floats mean = splat(*moments.mean);
    const Floats factor = splat(*moments.spread);
    const Floats bias = splat(*moments.bias);
    for_vectors(image.pixels(), [&](int64_t i, Part part) HWY_ATTR { normalize(i, part, mean, factor, bias); });
    return;
  }
  const int64_t stride = image.pixel_stride;
  const int64_t end = image.pixels() * stride;
  for_vectors(image.block, [&](int64_t c, Part part) HWY_ATTR {
    const Floats mean = part.read(moments.mean + c);
    const Floats factor = part.read(moments.spread + c);
    const Floats bias = part.read(moments.bias + c);
    for (int64_t i = 0; i < end; i += stride) normalize(i + c, part, mean, factor, bias);
  });
}

}  // namespace
FRACTILE_END_TARGET
