#include "base/convert_elements.hpp"
#include "base/text.hpp"
#include "kernels/each_form.hpp"
#include "kernels/gemm/low_precision/float_layer.hpp"
#include "kernels/numbers.hpp"

namespace fractile::kernels::numbers {
namespace {

using Floats = std::vector<float>;

constexpr Encoding kBFloat16{Encoding::Scheme::kBFloat16, DType::kBFloat16, 1};
constexpr Encoding kRotated{Encoding::Scheme::kRotated, DType::kInt8, 1};

// A is m by k, and B is n by k.
struct Matrices {
  Matrices(int64_t m, int64_t n, int64_t k, Random& random) : m(m), n(n), k(k), a(m * k), b(n * k) {
    for (Floats* matrix : {&a, &b}) std::ranges::generate(*matrix, [&] { return random.value(); });
  }

  EncodedWeight encoded(const Encoding& encoding) const { return encode_weight(make_tensor({n, k}, b), encoding); }

  Floats multiply(const Encoding& encoding) const {
    const ConvProblem problem = as_pointwise(m, n, k);
    const PanelForm form(encoding, problem);
    const auto packed = allocate_pages(float_layer_filter_bytes(form));
    pack_float_layer_filter(form, encoded(encoding), packed.get());
    const FloatLayer conv(encoding, problem, 1, Threads(2));
    const Buffer workspace(static_cast<int64_t>(conv.workspace_bytes() / sizeof(float)));
    const Buffer c(m * n);
    conv.run({.input = a.data(), .filter = reinterpret_cast<float*>(packed.get()), .output = c.data()},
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
};

Matrices rounded_to_bfloat16(Matrices x) {
  for (Floats* matrix : {&x.a, &x.b}) {
    std::vector<std::uint16_t> halves(matrix->size());
    convert(DType::kFloat32, matrix->data(), DType::kBFloat16, halves.data(), std::ssize(halves));
    convert(DType::kBFloat16, halves.data(), DType::kFloat32, matrix->data(), std::ssize(halves));
  }
  return x;
}

// Rotates a block, rounds it to 255 levels, and multiplies it by `gain`.
void round_block(std::span<float> block, float gain) {
  for (int64_t distance = 1; distance < rotation_size(std::ssize(block)); distance *= 2) {
    for (int64_t i = 0; i < std::ssize(block); ++i) {
      if ((i & distance) != 0) continue;
      std::tie(block[i], block[i + distance]) =
          std::pair(block[i] + block[i + distance], block[i] - block[i + distance]);
    }
  }
  float peak = 1e-30F;
  for (const float x : block) peak = std::max(peak, std::abs(x));
  for (float& x : block) x = std::nearbyint(x * (127 / peak)) * (peak / 127) * gain;
}

Matrices rounded_to_int8(const Matrices& x) {
  const PanelForm form(kRotated, as_pointwise(x.m, x.n, x.k));
  const Floats factors = to_vector<float>(x.encoded(kRotated).factors);
  const auto rounded = [&](const Floats& matrix, bool is_weights) {
    Floats padded(matrix.size() / x.k * form.depth);
    for (int64_t i = 0; i < std::ssize(matrix); ++i) {
      padded[i / x.k * form.depth + i % x.k] = matrix[i] * (is_weights ? 1 / factors[i % x.k] : factors[i % x.k]);
    }
    for (int64_t i = 0, size = 0; i < std::ssize(padded); i += size) {
      size = std::min(kScaleBlock, form.depth - i % form.depth);
      round_block(std::span(padded).subspan(i, size), is_weights ? 1.0F / rotation_size(size) : 1);
    }
    return padded;
  };
  Matrices result = x;
  result.k = form.depth;
  result.a = rounded(x.a, false);
  result.b = rounded(x.b, true);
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
    const std::vector<double> in_int8 = rounded_to_int8(x).product();
    on_each_form([&] {
      EXPECT_LT(relative_error(x.multiply(kBFloat16), in_bfloat16), 1e-6);
      EXPECT_LT(relative_error(x.multiply(kRotated), in_int8), 1e-6);
    });
  }
}

TEST(Narrow, EveryFormEncodesWeightsAlike) {
  Random random;
  const Matrices x(1, 70, 200, random);
  for (const Encoding& encoding : {kBFloat16, kRotated}) {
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
    for (const Encoding& encoding : {kBFloat16, kRotated}) {
      const Floats c = x.multiply(encoding);
      for (int64_t i = 0; i < x.m * x.n; ++i) {
        EXPECT_EQ(std::isfinite(c[i]), i / x.n != 1 && i / x.n != 2 && i % x.n != 7) << i;
      }
    }
  });
}

}  // namespace
}  // namespace fractile::kernels::numbers
