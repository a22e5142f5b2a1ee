#include "kernels/gemm/gemm.hpp"

#include "base/text.hpp"
#include "kernels/numbers.hpp"

namespace fractile::kernels::numbers {
namespace {

// A batch of matrices with gaps between their rows, sometimes transposed.
struct Matrices {
  Matrices(int64_t batch, int64_t rows, int64_t columns, bool may_broadcast, Random& random) {
    const int64_t gap = random.pick({0, 3});
    operand = random.chance(4) ? GemmOperand{1, rows + gap} : GemmOperand{columns + gap, 1};
    const int64_t floats = (rows + gap) * (columns + gap);
    operand.batch_strides = {may_broadcast && random.chance(3) ? 0 : floats};
    size = batch * floats;
  }
  int64_t at(int64_t index, int64_t row, int64_t column) const {
    return index * operand.batch_strides[0] + row * operand.row_stride + column * operand.column_stride;
  }
  GemmOperand operand;
  int64_t size;
};

void check_gemm(int64_t batch, int64_t m, int64_t n, int64_t k, Random& random, bool is_paired = false) {
  SCOPED_TRACE(text("batch {}, m {}, n {}, k {}", batch, m, n, k));
  const Matrices a_form(batch, m, k, true, random);
  const Matrices b_form(batch, k, n, true, random);
  const Matrices c_form(batch, m, n, false, random);
  const Buffer a(a_form.size, random), b(b_form.size, random), bias(n, random), residual(c_form.size, random);
  const Buffer c(c_form.size);
  const Threads threads(static_cast<int>(random.between(1, 3)));
  GemmProblem problem{m,
                      n,
                      k,
                      {batch},
                      is_paired || random.chance(2),
                      a_form.operand,
                      b_form.operand,
                      c_form.operand,
                      c_form.operand,
                      random.chance(2) ? 1 : 0.5F,
                      random.activation(),
                      is_paired};
  GemmArguments arguments{a.data(), b.data(), random.chance(2) ? bias.data() : nullptr,
                          random.chance(2) ? residual.data() : nullptr, c.data()};
  const bool in_place = arguments.residual != nullptr && random.chance(2);
  if (in_place) arguments.residual = std::copy_n(residual.data(), c.size(), c.data()) - c.size();

  const int64_t packed_floats =
      is_paired ? paired_kernels().packed_floats(k, n) : product_kernels().packed_floats(k, n);
  const auto pack = is_paired ? paired_kernels().pack : product_kernels().pack;
  const Buffer packed(batch * packed_floats);
  if (problem.packed_b) {
    for (int64_t index = 0; index < batch; ++index) {
      pack({b.data() + b_form.at(index, 0, 0), problem.b.row_stride, problem.b.column_stride}, k, n,
           packed.data() + index * packed_floats);
    }
    problem.b.batch_strides = {packed_floats};
    arguments.b = packed.data();
  }
  const Gemm gemm(problem, threads);
  gemm.run(arguments, Buffer(gemm.workspace_bytes() / sizeof(float)).data());

  for (int64_t element = 0; element < batch * m * n; ++element) {
    const int64_t index = element / (m * n), i = element / n % m, j = element % n;
    const float* row = a.data() + a_form.at(index, i, 0);
    const float* column = b.data() + b_form.at(index, 0, j);
    double sum = 0;
    for (int64_t l = 0; l < k; ++l)
      sum += row[l * a_form.operand.column_stride] * column[l * b_form.operand.row_stride];
    sum = sum * problem.alpha + (arguments.bias ? bias.data()[j] : 0);
    if (arguments.residual) sum += residual.data()[c_form.at(index, i, j)];
    ASSERT_NEAR(c.data()[c_form.at(index, i, j)], activate(problem.activation, sum), sum_tolerance(k)) << element;
  }
  const auto written = std::count_if(c.data(), c.data() + c.size(), [](float value) { return !std::isnan(value); });
  EXPECT_EQ(written, in_place ? c.size() : batch * m * n);
}

TEST(Gemm, EveryTileShape) {
  on_each_isa([] {
    Random random;
    const int lanes = float_lanes();
    for (int64_t m : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 17}) {
      for (int64_t vectors = 1; vectors <= 5; ++vectors) {
        for (int64_t n : {vectors * lanes - 1, vectors * lanes}) check_gemm(1, m, n, random.between(1, 19), random);
      }
    }
  });
}

TEST(Gemm, BlocksBatchesAndThreads) {
  on_each_isa([] {
    Random random;
    const int64_t depth = product_kernels().block_depth;
    for (int trial = 0; trial < 6; ++trial) {
      check_gemm(1, random.between(1, 14), random.between(60, 200), random.pick({depth, depth + 1, 2 * depth + 7}),
                 random);
      check_gemm(1, random.between(500, 700), random.between(1, 70), random.between(1, 20), random);
      check_gemm(1, random.between(20, 40), random.between(600, 700), random.between(150, 200), random);
      check_gemm(random.between(2, 5), random.between(1, 30), random.between(1, 140), random.between(16, 40), random);
    }
  });
}

TEST(Gemm, EmptyExtents) {
  on_each_isa([] {
    Random random;
    for (int trial = 0; trial < 16; ++trial) {
      check_gemm(trial % 4 == 0 ? 0 : 2, trial % 4 == 1 ? 0 : 7, trial % 4 == 2 ? 0 : 33, trial % 4 == 3 ? 0 : 5,
                 random);
    }
  });
}

TEST(PairedGemm, EdgesOfTilesAndBlocks) {
  on_each_isa([] {
    Random random;
    const int lanes = float_lanes();
    for (int64_t m : {1, 4, 7, 53}) {
      for (int64_t n : {1, lanes, 2 * lanes - 1, 2 * lanes, 5 * lanes + 1})
        check_gemm(random.between(1, 2), m, n, random.pick({1, 5, 16, 37, 64}), random, true);
    }
    check_gemm(1, 9, 70, 1100, random, true);
    check_gemm(1, 1, 21 * lanes + 3, 600, random, true);
    check_gemm(1, 290, 40, 30, random, true);
  });
}

// Dense operands of about unit size, which a test then makes awkward.
struct PairedCase {
  static constexpr int64_t kM = 8, kN = 136, kK = 300;

  PairedCase() {
    std::minstd_rand engine(1);
    std::normal_distribution<float> normal;
    for (std::vector<float>* matrix : {&a, &b}) std::ranges::generate(*matrix, [&] { return normal(engine); });
  }

  std::vector<float> product(int64_t m = kM) const {
    const Buffer packed(paired_kernels().packed_floats(kK, kN));
    paired_kernels().pack({b.data(), kN}, kK, kN, packed.data());
    const Gemm gemm({.m = m, .n = kN, .k = kK, .packed_b = true, .a = {kK}, .c = {kN}, .is_paired = true}, Threads(1));
    std::vector<float> c(m * kN);
    gemm.run({.a = a.data(), .b = packed.data(), .c = c.data()}, Buffer(gemm.workspace_bytes() / sizeof(float)).data());
    return c;
  }

  // Each result's error is measured against its own terms, as that of a direct sum would be.
  void expect_accurate(double tolerance = 5e-7) const {
    const std::vector<float> c = product();
    for (int64_t i = 0; i < kM * kN; ++i) {
      double sum = 0, size = 0;
      for (int64_t l = 0; l < kK; ++l) {
        const double term = double{a[i / kN * kK + l]} * b[l * kN + i % kN];
        sum += term;
        size += std::abs(term);
      }
      ASSERT_TRUE(std::isfinite(sum) ? std::abs(c[i] - sum) <= tolerance * size
                                     : c[i] == sum || (std::isnan(sum) && std::isnan(c[i])))
          << "row " << i / kN << ", column " << i % kN << " is " << c[i] << ", not " << sum;
    }
  }

  std::vector<float> a = std::vector<float>(kM * kK);
  std::vector<float> b = std::vector<float>(kK * kN);
};

TEST(PairedGemm, RowsColumnsAndTermsOfAnySize) {
  on_each_isa([] {
    PairedCase p;
    const auto size = [](int64_t index) { return std::pow(10.0F, static_cast<float>(index * 7 % 17 - 8)); };
    for (int64_t i = 0; i < std::ssize(p.a); ++i) p.a[i] *= size(i / p.kK) * size(i % p.kK);
    for (int64_t i = 0; i < std::ssize(p.b); ++i) p.b[i] *= size(i % p.kN) / size(i / p.kN);
    p.expect_accurate();
  });
}

TEST(PairedGemm, OutliersStayBehindWeightsOfZero) {
  on_each_isa([] {
    // One weight, a few of a column, a whole row, and half of each column.
    for (const auto& [rows, columns] : {std::pair{1, 1}, {9, 1}, {9, 40}, {150, 20}}) {
      PairedCase p;
      for (int64_t l = 0; l < rows; ++l) {
        std::fill_n(&p.b[l * p.kN], columns, 0.0F);
        p.a[p.kK + l] = 1e20F;
      }
      p.expect_accurate();
    }
  });
}

TEST(PairedGemm, ARowGetsTheSameBitsWhateverItsNeighboursHold) {
  on_each_isa([] {
    const std::vector<float> alone = PairedCase().product(1);
    for (float awkward : {NAN, INFINITY, 1e36F}) {
      PairedCase p;
      p.a[p.kK + 1] = p.a[3 * p.kK] = awkward;
      p.expect_accurate(2e-6);
      const std::vector<float> c = p.product();
      EXPECT_TRUE(std::equal(alone.begin(), alone.end(), c.begin()));
      EXPECT_TRUE(std::equal(c.begin() + 4 * p.kN, c.end(), PairedCase().product().begin() + 4 * p.kN));
    }
  });
}

TEST(PairedGemm, ExactSumsStayExact) {
  on_each_isa([] {
    PairedCase picks;
    std::ranges::fill(picks.a, 0.0F);
    for (int64_t row = 1; row < picks.kM; ++row) picks.a[row * picks.kK + 37 * row] = 1;
    picks.expect_accurate(0);

    PairedCase integers;
    for (float& x : integers.a) x = std::round(x * 3000);
    for (float& x : integers.b) x = std::floor(x * 10) + 0.5F;
    integers.expect_accurate(0);
  });
}

TEST(PairedGemm, WeightsThatAreNotFinite) {
  on_each_isa([] {
    PairedCase p;
    p.b[3] = INFINITY;
    p.b[p.kN + 4] = NAN;
    p.expect_accurate();
  });
}

TEST(Gemm, ActivationsMatchTheirFormulasAndKeepNaN) {
  std::vector<float> inputs = {NAN, INFINITY, -INFINITY, 1e12F, -1e12F, 1e-20F};
  for (float x = -100; x < 100; x += 0.0371F) inputs.push_back(x);
  const auto m = static_cast<int64_t>(inputs.size());
  on_each_isa([&] {
    const int64_t n = float_lanes();
    const std::vector<float> ones(n, 1);
    const Buffer c(m * n);
    for (int kind = 0; kind <= static_cast<int>(Activation::Kind::kGeluTanh); ++kind) {
      const Activation activation{static_cast<Activation::Kind>(kind), 0.25F, 0.75F};
      const Gemm gemm({.m = m, .n = n, .k = 1, .a = {1}, .b = {n}, .c = {n}, .activation = activation}, Threads(1));
      gemm.run({.a = inputs.data(), .b = ones.data(), .c = c.data()}, Buffer(gemm.workspace_bytes()).data());
      for (int64_t i = 0; i < m; ++i) {
        const double expected = activate(activation, inputs[i]);
        const float actual = c.data()[i * n];
        ASSERT_TRUE(actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
                    std::abs(actual - expected) <= 1e-6 * std::max(0.2, std::abs(expected)))
            << "activation " << kind << " of " << inputs[i] << " is " << actual << ", not " << expected;
      }
    }
  });
}

}  // namespace
}  // namespace fractile::kernels::numbers
