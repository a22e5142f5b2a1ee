#include "base/convert_elements.hpp"
#include "base/text.hpp"
#include "kernels/each_form.hpp"
#include "kernels/gemm/low_precision/feedback.hpp"
#include "kernels/gemm/low_precision/float_layer.hpp"
#include "kernels/gemm/low_precision/int4.hpp"
#include "kernels/numbers.hpp"

namespace fractile::kernels::numbers {
namespace {

using Floats = std::vector<float>;

constexpr Encoding kBFloat16{Encoding::Scheme::kBFloat16, DType::kBFloat16, 1};
constexpr Encoding kRotated{Encoding::Scheme::kRotated, DType::kInt8, 1};
constexpr Encoding kInt16{Encoding::Scheme::kRotated, DType::kInt16, 1};
constexpr Encoding kInt7{
    .scheme = Encoding::Scheme::kRotated, .codes = DType::kInt8, .axis = 1, .has_short_sums = true};

constexpr Encoding int4_by_output(int block) {
  Encoding encoding = int4_blocks(block);
  encoding.axis = 1;
  return encoding;
}
constexpr Encoding kInt4 = int4_by_output(kInt4Block);
constexpr Encoding kShortInt4 = int4_by_output(kShortInt4Block);

// A is m by k, and B is n by k.
struct Matrices {
  Matrices(int64_t m, int64_t n, int64_t k, Random& random) : m(m), n(n), k(k), a(m * k), b(n * k) {
    for (Floats* matrix : {&a, &b}) std::ranges::generate(*matrix, [&] { return random.value(); });
  }

  EncodedWeight encoded(const Encoding& encoding) const {
    return encode_weight(make_tensor({n, k}, b), encoding, moments);
  }

  std::shared_ptr<std::byte> packed(const Encoding& encoding) const {
    const PanelForm form = form_of_weights(encoding, {n, k});
    std::shared_ptr<std::byte> memory = allocate_pages(float_layer_filter_bytes(form));
    pack_float_layer_filter(form, encoded(encoding), memory.get());
    return memory;
  }

  Floats multiply(const Encoding& encoding) const {
    const ConvProblem problem = as_pointwise(m, n, k);
    const std::shared_ptr<std::byte> filter = packed(encoding);
    const FloatLayer conv(encoding, problem, 1, Threads(2));
    const Buffer workspace(static_cast<int64_t>(conv.workspace_bytes() / sizeof(float)));
    const Buffer c(m * n);
    conv.run({.input = a.data(), .filter = reinterpret_cast<float*>(filter.get()), .output = c.data()},
             workspace.data());
    return {c.data(), c.data() + c.size()};
  }

  std::vector<double> product() const {
    std::vector<double> c(m * n);
    for (int64_t i = 0; i < m * n * k; ++i) c[i / k] += double{a[i / k / n * k + i % k]} * b[i % (n * k)];
    return c;
  }

  int64_t m, n, k;
  Floats a, b;
  const SecondMoments* moments = nullptr;
};

Matrices rounded_to_bfloat16(Matrices x) {
  for (Floats* matrix : {&x.a, &x.b}) {
    std::vector<std::uint16_t> halves(matrix->size());
    convert(DType::kFloat32, matrix->data(), DType::kBFloat16, halves.data(), std::ssize(halves));
    convert(DType::kBFloat16, halves.data(), DType::kFloat32, matrix->data(), std::ssize(halves));
  }
  return x;
}

void rotate(std::span<float> block) {
  for (int64_t distance = 1; distance < rotation_size(std::ssize(block)); distance *= 2) {
    for (int64_t i = 0; i < std::ssize(block); ++i) {
      if ((i & distance) != 0) continue;
      std::tie(block[i], block[i + distance]) =
          std::pair(block[i] + block[i + distance], block[i] - block[i + distance]);
    }
  }
}

// Rounds a block to the integers up to `largest`, and multiplies it by `gain`.
void round_block(std::span<float> block, float largest, float gain) {
  float peak = 1e-30F;
  for (const float x : block) peak = std::max(peak, std::abs(x));
  for (float& x : block) x = std::nearbyint(x * (largest / peak)) * (peak / largest) * gain;
}

Matrices rounded_to_integers(const Matrices& x, float largest) {
  const PanelForm form(kRotated, as_pointwise(x.m, x.n, x.k));
  const Floats factors = to_vector<float>(x.encoded(kRotated).factors);
  const auto rounded = [&](const Floats& matrix, bool is_weights) {
    Floats padded(matrix.size() / x.k * form.depth);
    for (int64_t i = 0; i < std::ssize(matrix); ++i) {
      padded[i / x.k * form.depth + i % x.k] = matrix[i] * (is_weights ? 1 / factors[i % x.k] : factors[i % x.k]);
    }
    for (int64_t i = 0, size = 0; i < std::ssize(padded); i += size) {
      size = std::min(kScaleBlock, form.depth - i % form.depth);
      rotate(std::span(padded).subspan(i, size));
      round_block(std::span(padded).subspan(i, size), largest, is_weights ? 1.0F / rotation_size(size) : 1);
    }
    return padded;
  };
  Matrices result = x;
  result.k = form.depth;
  result.a = rounded(x.a, false);
  result.b = rounded(x.b, true);
  return result;
}

// The weights are those that the codes stand for.
Matrices rounded_for_int4(const Matrices& x, const Encoding& encoding) {
  const EncodedWeight weight = x.encoded(encoding);
  const Floats factors = to_vector<float>(weight.factors), scales = to_vector<float>(weight.scales);
  const std::vector<std::uint8_t> pairs = to_vector<std::uint8_t>(weight.elements);
  Matrices result = x;
  const int64_t depth = result.k = std::ssize(factors);
  result.a.assign(x.m * depth, 0);
  result.b.resize(x.n * depth);
  for (int64_t i = 0; i < x.m * x.k; ++i) result.a[i / x.k * depth + i % x.k] = x.a[i] * factors[i % x.k];
  for (int64_t i = 0, size = 0; i < x.m * depth; i += size)
    rotate(std::span(result.a).subspan(i, size = std::min(kScaleBlock, depth - i % depth)));
  for (int64_t i = 0; i < x.m * depth; i += encoding.block)
    round_block(std::span(result.a).subspan(i, encoding.block), 127, 1);
  for (int64_t i = 0; i < x.n * depth; ++i)
    result.b[i] = static_cast<float>((pairs[i / 2] >> (i % 2 * 4) & 15) - 8) * scales[i / encoding.block];
  return result;
}

double relative_error(const Floats& actual, const std::vector<double>& expected) {
  double error = 0, norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

TEST(Narrow, EveryFormRoundsAsStated) {
  Random random;
  for (const int64_t k : {1, 3, 16, 31, 33, 64, 96, 127, 128, 129, 192, 300}) {
    const Matrices x(random.pick({1, 5, 7, 17, 23}), random.pick({9, 31, 33, 64, 65, 100}), k, random);
    SCOPED_TRACE(text("{} by {} by {}", x.m, x.k, x.n));
    const std::vector<double> in_bfloat16 = rounded_to_bfloat16(x).product();
    const std::vector<double> in_int8 = rounded_to_integers(x, 127).product();
    const std::vector<double> in_int16 = rounded_to_integers(x, 4095).product();
    on_each_form([&] {
      EXPECT_LT(relative_error(x.multiply(kBFloat16), in_bfloat16), 1e-6);
      EXPECT_LT(relative_error(x.multiply(kRotated), in_int8), 1e-6);
      EXPECT_LT(relative_error(x.multiply(kInt16), in_int16), 1e-6);
    });
  }
}

TEST(Narrow, Int4MultipliesByItsCodes) {
  Random random;
  for (const int64_t k : {16, 33, 96, 100, 192, 576, 1100}) {
    const Matrices x(random.pick({1, 2, 5, 7, 17}), random.pick({9, 33, 65, 150}), k, random);
    for (const Encoding& encoding : {kInt4, kShortInt4}) {
      SCOPED_TRACE(text("{} by {} by {} in blocks of {}", x.m, x.k, x.n, encoding.block));
      const std::vector<double> expected = rounded_for_int4(x, encoding).product();
      on_each_form([&] { EXPECT_LT(relative_error(x.multiply(encoding), expected), 1e-6); });
    }
  }
}

// One or two rows read several panels side by side, and store their sums in runs, of which the last is shorter.
TEST(Narrow, FewRowsGetTheBitsOfMany) {
  Random random;
  Matrices x(9, 1260, 200, random);
  on_each_form([&] {
    for (const Encoding& encoding : {kRotated, kInt4, kShortInt4}) {
      x.m = 9;
      const Floats many = x.multiply(encoding);
      for (x.m = 1; x.m <= 2; ++x.m) EXPECT_EQ(x.multiply(encoding), Floats(many.begin(), many.begin() + x.m * x.n));
    }
  });
}

// Sixteen even steps leave normal numbers an error of 0.107, and a scale that suits each block leaves less. The rows
// span far more than float16 could scale.
TEST(Narrow, EveryFormGivesBackItsWeights) {
  constexpr std::pair<Encoding, double> kErrors[] = {{kBFloat16, 0.002}, {kRotated, 0.008}, {kInt16, 0.0003},
                                                     {kInt7, 0.012},     {kInt4, 0.095},    {kShortInt4, 0.087}};
  Random random;
  Matrices x(1, 41, 250, random);
  const std::vector<double> unscaled(x.b.begin(), x.b.end());
  const auto exponent = [&](int64_t i) { return static_cast<int>(i / x.k % 2 * -70 + 30); };
  for (int64_t i = 0; i < x.n * x.k; ++i) x.b[i] = std::ldexp(x.b[i], exponent(i));
  for (const auto& row : kErrors) {
    on_each_form([&] {
      const std::shared_ptr<std::byte> filter = x.packed(row.first);
      Floats decoded(x.n * x.k);
      for (int64_t j = 0; j < x.n; ++j)
        decode_float_layer_filter(form_of_weights(row.first, {x.n, x.k}), filter.get(), j, 0, &decoded[j * x.k]);
      for (int64_t i = 0; i < x.n * x.k; ++i) decoded[i] = std::ldexp(decoded[i], -exponent(i));
      EXPECT_LT(relative_error(decoded, unscaled), row.second) << to_string(row.first);
    });
  }
}

// Rows of `k` channels. Each channel has some of its own noise, and `shared` times one of a few common signals.
Floats correlated_rows(int64_t m, int64_t k, float shared, Random& random) {
  Floats rows(m * k), signals(13);
  for (int64_t i = 0; i < m * k; ++i) {
    if (i % k == 0) std::ranges::generate(signals, [&] { return random.value(); });
    rows[i] = random.value() + shared * signals[i % k % signals.size()];
  }
  return rows;
}

// On rows that the moments have not seen, relative to plain rounding.
double error_with_feedback(int64_t k, int64_t samples, float shared) {
  Random random;
  Matrices x(32, 200, k, random);
  x.a = correlated_rows(x.m, k, shared, random);
  const std::vector<double> exact = x.product();
  const double plain = relative_error(x.multiply(kInt4), exact);
  SecondMoments moments(k);
  for (const int64_t rows : {samples / 2, samples - samples / 2})
    moments.add(correlated_rows(rows, k, shared, random), Threads(2));
  x.moments = &moments;
  return relative_error(x.multiply(kInt4), exact) / plain;
}

// The noise has a seventeenth of the energy, and only its share of the error must remain.
TEST(Narrow, FeedbackCancelsErrorsAlongWhatInputsShare) {
  on_each_form([&] {
    for (const int64_t k : {100, 320}) EXPECT_LT(error_with_feedback(k, 600, 4), 0.5) << k;
  });
}

TEST(Narrow, FeedbackFromFewSamplesDoesNoHarm) {
  for (const int64_t samples : {1, 3, 20, 200, 600}) {
    // Two roundings of the same quality differ by a percent or two.
    for (const float shared : {0, 4}) EXPECT_LT(error_with_feedback(256, samples, shared), 1.025) << samples;
  }
}

TEST(Narrow, MomentsThatSayNothingLeavePlainRounding) {
  Random random;
  Matrices x(1, 20, 70, random);
  const EncodedWeight plain = x.encoded(kInt4);
  for (const float value : {0.0F, NAN, 1e30F}) {
    SecondMoments moments(x.k);
    moments.add(Floats(2 * x.k, value), Threads());
    x.moments = &moments;
    EXPECT_TRUE(same_bits(x.encoded(kInt4).elements, plain.elements)) << value;
  }
}

// A row times itself gives the largest sum that its norm allows. One lone element is rotated into a block of peaks.
TEST(Narrow, SumsOfEqualRowsDoNotOverflow) {
  Random random;
  for (const int64_t k : {16, 48, 128, 272}) {
    Matrices x(24, 24, k, random);
    for (int64_t i = 0; i < 12 * k; ++i) x.a[i] = i % k <= i / k % 3 ? (i / k % 2 == 0 ? 1.0F : -1.0F) : 0;
    x.b = x.a;
    const std::vector<double> exact = x.product();
    const Floats first = x.multiply(kInt7);
    on_each_form([&] {
      EXPECT_LT(relative_error(x.multiply(kInt16), exact), 1e-3);
      const Floats c = x.multiply(kInt7);
      EXPECT_LT(relative_error(c, {first.begin(), first.end()}), 1e-6);
      for (int64_t i = 0; i < x.m; ++i) EXPECT_NEAR(c[i * x.n + i] / exact[i * x.n + i], 1, 0.04) << k << " " << i;
    });
  }
}

TEST(Narrow, EveryFormEncodesWeightsAlike) {
  Random random;
  const Matrices x(1, 70, 200, random);
  for (const Encoding& encoding : {kBFloat16, kRotated, kInt16, kInt7, kInt4}) {
    const EncodedWeight first = x.encoded(encoding);
    on_each_form([&] {
      const EncodedWeight other = x.encoded(encoding);
      EXPECT_TRUE(same_bits(other.elements, first.elements));
      EXPECT_TRUE(!first.scales || same_bits(other.scales, first.scales));
    });
  }
}

// Plain rounding would leave the other activations of such a row five levels.
TEST(Narrow, Int8SurvivesLargeActivationsThatMeetSmallWeights) {
  Random random;
  Matrices x(16, 64, 384, random);
  for (int64_t i = 0; i < x.m; ++i) x.a[i * x.k + 77] = 60;
  for (int64_t j = 0; j < x.n; ++j) x.b[j * x.k + 77] /= 60;
  EXPECT_LT(relative_error(x.multiply(kRotated), x.product()), 0.012);
}

TEST(Narrow, Int8ScalesFollowEachRow) {
  Random random;
  Matrices x(3, 40, 160, random);
  const Floats before = x.multiply(kRotated);
  for (int64_t c = 0; c < x.k; ++c) {
    x.a[c] *= 0x1p60F;
    x.a[2 * x.k + c] = 0;
  }
  const Floats after = x.multiply(kRotated);
  for (int64_t j = 0; j < x.n; ++j) {
    EXPECT_EQ(after[j], before[j] * 0x1p60F);
    EXPECT_EQ(after[x.n + j], before[x.n + j]);
    EXPECT_EQ(after[2 * x.n + j], 0);
  }
}

TEST(Narrow, NonFiniteValuesReachTheirOwnOutputsOnly) {
  Random random;
  Matrices x(4, 20, 150, random);
  x.a[1 * x.k + 140] = NAN;
  x.a[2 * x.k + 3] = -INFINITY;
  x.b[7 * x.k + 5] = NAN;
  on_each_form([&] {
    for (const Encoding& encoding : {kBFloat16, kRotated, kInt16, kInt7, kInt4}) {
      const Floats c = x.multiply(encoding);
      for (int64_t i = 0; i < x.m * x.n; ++i) {
        EXPECT_EQ(std::isfinite(c[i]), i / x.n != 1 && i / x.n != 2 && i % x.n != 7) << i;
      }
    }
  });
}

}  // namespace
}  // namespace fractile::kernels::numbers
