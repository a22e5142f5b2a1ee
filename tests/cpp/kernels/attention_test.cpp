#include "kernels/attention/attention.hpp"

#include <cfloat>

#include "kernels/expected.hpp"

namespace fractile::kernels::numbers {
namespace {

int64_t at(const HeadStrides& s, int64_t batch, int64_t head, int64_t row, int64_t column) {
  return batch * s.batch + head * s.head + row * s.row + column * s.column;
}

HeadStrides random_strides(Random& random, int64_t heads, int64_t rows, int64_t columns) {
  const int64_t matrix = rows * columns;
  return random.chance(2) ? HeadStrides{heads * matrix, matrix, columns}
                          : HeadStrides{heads * matrix, columns, heads * columns};
}

AttentionProblem random_problem(Random& random) {
  AttentionProblem p{.batch = random.pick({1, 1, 2}), .kv_heads = random.between(1, 2)};
  p.heads = p.kv_heads * random.between(1, 2);
  p.queries = random.chance(3) ? random.between(1, 2) : size_near_an_edge(random);
  if (random.chance(20)) p.queries = random.between(230, 270);
  p.keys = size_near_an_edge(random) + random.pick({0, 0, 64, 128});
  p.head_size = random.pick({0, 1, 3, 4, 8, 9, 16, 21});
  p.value_size = random.pick({0, 1, 3, 4, 7, 8, 9, 16, 21});
  p.scale = random.chance(2) ? 0.25F : 3;
  p.query = random_strides(random, p.heads, p.queries, p.head_size);
  p.key = random_strides(random, p.kv_heads, p.keys, p.head_size);
  if (random.chance(3)) p.key = {p.key.batch, p.keys * p.head_size, 1, p.keys};
  p.value = random_strides(random, p.kv_heads, p.keys, p.value_size);
  p.output = random_strides(random, p.heads, p.queries, p.value_size + 1);
  p.has_mask = !random.chance(3);
  p.mask = {p.heads * p.queries * p.keys, p.queries * p.keys, p.keys, 1};
  p.has_fill = random.chance(2);
  p.fill = p.mask;
  for (HeadStrides* strides : {&p.mask, &p.fill}) {
    for (int64_t* stride : {&strides->batch, &strides->head, &strides->row, &strides->column}) {
      if (random.chance(4)) *stride = 0;
    }
  }
  p.zero_nan_weights = random.chance(3);
  p.zero_masked_rows = !p.zero_nan_weights && !p.has_fill && random.chance(2);
  return p;
}

// Hides the keys before or after a boundary, which may move with the query.
void hide_keys(const AttentionProblem& p, const Buffer& mask, Random& random, bool fills = false) {
  const float hidden = random.chance(2) ? -INFINITY : fills && random.chance(2) ? -2 : -FLT_MAX;
  const int64_t boundary = random.pick({0, 5, 64, 70});
  const int64_t slope = random.between(0, 1);
  const bool hides_early_keys = random.chance(3);
  const bool biased = !fills && random.chance(3);
  for (int64_t i = 0; i < mask.size(); ++i) {
    const bool early = i % p.keys < boundary + slope * (i / p.keys % p.queries);
    mask.data()[i] = early == hides_early_keys ? hidden : biased ? mask.data()[i] : 0;
  }
}

void attend(const AttentionProblem& p, const AttentionOperands& x, int64_t b, int64_t h, int64_t q, Expected& output) {
  const int64_t kv = h / (p.heads / p.kv_heads);
  const float* query = x.query + at(p.query, b, h, q, 0);
  std::vector<double> scores(p.keys);
  double peak = -INFINITY;
  bool is_masked = p.has_mask;
  for (int64_t k = 0; k < p.keys; ++k) {
    const float* key = x.key + at(p.key, b, kv, k, 0);
    double score = 0;
    for (int64_t i = 0; i < p.head_size; ++i) score += query[i] * key[i * p.key.column];
    const float filled = p.has_fill ? x.fill[at(p.fill, b, h, q, k)] : 0;
    scores[k] = (filled != 0 ? filled : score * p.scale) + (p.has_mask ? x.mask[at(p.mask, b, h, q, k)] : 0);
    if (scores[k] < -1e30) scores[k] = scores[k] < -1.5 * FLT_MAX ? -INFINITY : -FLT_MAX;
    is_masked = is_masked && x.mask[at(p.mask, b, h, q, k)] == -INFINITY;
    peak = max_or_nan(peak, scores[k]);
  }
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - peak);
  for (double& score : scores) score = p.zero_nan_weights && std::isnan(score / total) ? 0 : score / total;
  const double* weights = scores.data();
  for (int64_t i = 0; i < p.value_size; ++i) {
    const float* value = x.value + at(p.value, b, kv, 0, i);
    double sum = 0;
    for (int64_t k = 0; k < p.keys; ++k) sum += weights[k] * value[k * p.value.row];
    output[at(p.output, b, h, q, i)] = p.zero_masked_rows && (is_masked || peak == -INFINITY) ? 0 : sum;
  }
}

TEST(Attention, MatchesThePlainFormula) {
  run_trials(300, [](Random& random, Threads threads) {
    const AttentionProblem p = random_problem(random);
    const Buffer query(p.batch * p.query.batch, random);
    const Buffer key(p.batch * p.key.batch, random);
    const Buffer value(p.batch * p.value.batch, random);
    const Buffer mask(p.batch * p.heads * p.queries * p.keys, random);
    const Buffer fill(mask.size(), random);
    hide_keys(p, fill, random, /*fills=*/true);
    const Buffer output(p.batch * p.output.batch);
    hide_keys(p, mask, random);
    for (const Buffer* buffer : {&query, &key, &value}) {
      if (random.chance(2)) maybe_poison(*buffer, random);
    }
    const AttentionOperands operands{query.data(), key.data(), value.data(), mask.data(), output.data(), fill.data()};
    const Attention attention(p, threads);
    attention.run(operands, Buffer(attention.workspace_bytes() / sizeof(float)).data());

    Expected expected(output.size());
    for (int64_t i = 0; i < p.batch * p.heads * p.queries; ++i) {
      attend(p, operands, i / p.queries / p.heads, i / p.queries % p.heads, i % p.queries, expected);
    }
    EXPECT_TRUE(expected.matches(output, 5e-6));
  });
}

}  // namespace
}  // namespace fractile::kernels::numbers
