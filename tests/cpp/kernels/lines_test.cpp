// The kernels that work along one axis: reductions, softmax and layer normalisation.
#include "kernels/expected.hpp"
#include "kernels/vector/normalize.hpp"
#include "kernels/vector/reduce.hpp"
#include "kernels/vector/softmax.hpp"

namespace fractile::kernels::numbers {
namespace {

struct Lines {
  explicit Lines(Random& random)
      : outer(random.pick({0, 1, 2, 5})),
        inner(random.chance(2) ? 1 : size_near_an_edge(random)),
        axis(size_near_an_edge(random) + random.pick({0, 0, 0, 128, inner == 1 ? 17'000 : 0})) {}

  int64_t size() const { return outer * axis * inner; }
  int64_t at(int64_t line, int64_t i) const { return (line / inner * axis + i) * inner + line % inner; }

  int64_t outer;
  int64_t inner;
  int64_t axis;
};

TEST(Reduce, MatchesALoop) {
  run_trials(150, [](Random& random, Threads threads) {
    const Lines lines(random);
    const int64_t choice = random.between(0, 3);
    const Reduction reduction = std::array{Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kMin}[choice];
    const Buffer x(lines.size(), random);
    const Buffer y(lines.outer * lines.inner);
    maybe_poison(x, random);
    Reduce({reduction, lines.outer, lines.axis, lines.inner}, threads).run(x.data(), y.data());

    Expected expected(y.size());
    for (int64_t line = 0; line < y.size(); ++line) {
      double sum = 0;
      double high = -INFINITY;
      double low = INFINITY;
      for (int64_t i = 0; i < lines.axis; ++i) {
        const double value = x.data()[lines.at(line, i)];
        sum += value;
        high = max_or_nan(high, value);
        low = -max_or_nan(-low, -value);
      }
      const double results[] = {sum, sum / static_cast<double>(lines.axis), high, low};
      expected[line] = results[choice];
    }
    EXPECT_TRUE(expected.matches(y, reduction == Reduction::kSum ? 1e-6 * std::sqrt(lines.axis) : 1e-6));
  });
}

TEST(Softmax, MatchesThePlainFormula) {
  run_trials(150, [](Random& random, Threads threads) {
    const Lines lines(random);
    const bool log = random.chance(2);
    const Buffer x(lines.size(), random);
    const Buffer y(lines.size());
    const auto spread = static_cast<float>(random.pick({1, 10, 1000}));
    for (int64_t i = 0; i < x.size(); ++i) x.data()[i] *= spread;
    maybe_poison(x, random);

    Expected expected(y.size());
    for (int64_t line = 0; line < lines.outer * lines.inner; ++line) {
      double peak = -INFINITY;
      double sum = 0;
      for (int64_t i = 0; i < lines.axis; ++i) peak = max_or_nan(peak, x.data()[lines.at(line, i)]);
      for (int64_t i = 0; i < lines.axis; ++i) sum += std::exp(x.data()[lines.at(line, i)] - peak);
      for (int64_t i = 0; i < lines.axis; ++i) {
        const double shifted = x.data()[lines.at(line, i)] - peak;
        expected[lines.at(line, i)] = log ? shifted - std::log(sum) : std::exp(shifted) / sum;
      }
    }
    const Buffer& output = random.chance(2) ? x : y;
    Softmax({lines.outer, lines.axis, lines.inner, log}, threads).run(x.data(), output.data());
    EXPECT_TRUE(expected.matches(output, log ? 1e-6 : 5e-7));
  });
}

TEST(LayerNorm, MatchesThePlainFormulaFarFromZero) {
  run_trials(100, [](Random& random, Threads threads) {
    const LayerNormProblem p{random.pick({0, 1, 3, 4, 5, 41}), size_near_an_edge(random) + random.pick({0, 0, 700}),
                             0.01F, random.chance(2)};
    const Buffer x(p.rows * p.columns, random);
    const Buffer y(x.size());
    const Buffer scale(p.columns, random);
    const Buffer bias(p.columns, random);
    // At 300 a variance taken in one pass would have no correct digit but the first.
    const auto centre = static_cast<float>(random.pick({0, 300}));
    for (int64_t i = 0; i < x.size(); ++i) x.data()[i] += centre;
    maybe_poison(x, random);
    const Buffer& output = random.chance(2) ? x : y;
    const NormOperands operands{x.data(), random.chance(3) ? nullptr : scale.data(),
                                random.chance(3) ? nullptr : bias.data(), output.data()};

    Expected expected(y.size());
    const auto count = static_cast<double>(p.columns);
    for (int64_t start = 0; start < x.size(); start += p.columns) {
      const float* row = x.data() + start;
      double mean = 0;
      double variance = 0;
      for (int64_t i = 0; p.subtract_mean && i < p.columns; ++i) mean += row[i] / count;
      for (int64_t i = 0; i < p.columns; ++i) variance += (row[i] - mean) * (row[i] - mean) / count;
      for (int64_t i = 0; i < p.columns; ++i) {
        expected[start + i] =
            (row[i] - mean) / std::sqrt(variance + p.epsilon) * (operands.scale ? scale.data()[i] : 1) +
            (operands.bias ? bias.data()[i] : 0);
      }
    }
    LayerNorm(p, threads).run(operands);
    EXPECT_TRUE(expected.matches(output, 1e-6 * (1 + centre)));
  });
}

}  // namespace
}  // namespace fractile::kernels::numbers
