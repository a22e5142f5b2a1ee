#include <numeric>

#include "base/convert_elements.hpp"
#include "kernels/attention/cached.hpp"
#include "kernels/expected.hpp"

namespace fractile::kernels::numbers {
namespace {

using Row = std::vector<double>;

CachedAttentionProblem random_problem(Random& random) {
  CachedAttentionProblem p{.batch = random.pick({1, 1, 2}), .kv_heads = random.between(1, 3)};
  p.heads = p.kv_heads * random.pick({1, 2, 3, 5});
  p.new_keys = p.queries = random.pick({1, 1, 1, 2, 3, 4, 7, 17, 35});
  p.head_size = random.pick({2, 7, 8, 16, 24, 64});
  p.value_size = random.pick({1, 8, 16, 21, 64, 80});
  p.cache_dtype = random.chance(3) ? DType::kFloat16 : DType::kFloat32;
  const auto strides = [&](int64_t heads, int64_t size) {
    return HeadStrides{p.queries * heads * size, size, heads * size};
  };
  p.query = strides(p.heads, p.head_size);
  p.key = strides(p.kv_heads, p.head_size);
  p.value = strides(p.kv_heads, p.value_size);
  p.scale = random.chance(2) ? 0.25F : 2;
  p.softcap = random.chance(4) ? 1.5F : 0;
  p.window = random.chance(2) ? random.pick({1, 5, 40, 150}) : 0;
  p.is_causal = p.window > 0 || !random.chance(4);
  p.slides = p.window > 0 && random.chance(2);
  p.rotary_pairs = random.pick({0, 1, p.head_size / 2});
  p.is_interleaved = random.chance(2);
  return p;
}

// The keys or the values of a conversation: every row that was ever added, and the cache that the kernel keeps.
struct History {
  History(const CachedAttentionProblem& problem, int64_t row_size, int64_t rows)
      : p(problem), size(row_size), capacity(rows), all(p.batch * p.kv_heads) {}

  // Its unused rows are NaN, in float16 too.
  std::vector<std::byte> empty_cache() const {
    return std::vector<std::byte>(all.size() * capacity * size * size_of(p.cache_dtype), std::byte{0xFF});
  }
  void add(int64_t head, const Row& row) {
    std::vector<float> floats(row.begin(), row.end());
    std::vector<std::byte> stored(size * sizeof(float));
    convert(DType::kFloat32, floats.data(), p.cache_dtype, stored.data(), size);
    convert(p.cache_dtype, stored.data(), DType::kFloat64, all[head].emplace_back(size).data(), size);
  }

  const CachedAttentionProblem& p;
  int64_t size;
  int64_t capacity;
  std::vector<std::vector<Row>> all;
  std::vector<std::byte> cache = empty_cache();
};

// In float32, so that a key rounds to the same float16.
Row rotated(const CachedAttentionProblem& p, const CachedAttentionOperands& io, const float* head, int64_t position) {
  Row row(head, head + p.head_size);
  for (int64_t i = 0; i < p.rotary_pairs; ++i) {
    const int64_t x = p.is_interleaved ? 2 * i : i;
    const int64_t y = p.is_interleaved ? x + 1 : x + p.rotary_pairs;
    const auto times = [&](int64_t at, const float* table) {
      const volatile float product = head[at] * table[position * p.rotary_pairs + i];
      return product;
    };
    row[x] = times(x, io.cosines) - times(y, io.sines);
    row[y] = times(x, io.sines) + times(y, io.cosines);
  }
  return row;
}

void attend(const CachedAttentionProblem& p, const CachedAttentionOperands& io, const History& keys,
            const History& values, int64_t index, Expected& expected) {
  const int64_t head = index % p.heads;
  const int64_t token = index / p.heads % p.queries;
  const int64_t sample = index / p.heads / p.queries;
  const int64_t kv_head = sample * p.kv_heads + head / (p.heads / p.kv_heads);
  const int64_t position = io.starts[sample] + token;
  const Row query = rotated(p, io, io.query + index * p.head_size, position);
  double total = io.sinks != nullptr ? std::exp(double{io.sinks[head]}) : 0;
  Row sums(p.value_size);
  const int64_t end = p.is_causal ? position + 1 : io.lengths[sample];
  for (int64_t k = p.window > 0 ? std::max<int64_t>(end - p.window, 0) : 0; k < end; ++k) {
    double score = p.scale * std::inner_product(query.begin(), query.end(), keys.all[kv_head][k].begin(), 0.0);
    if (p.softcap > 0) score = p.softcap * std::tanh(score / p.softcap);
    const double weight = std::exp(score + (io.bias != nullptr ? io.bias[token * io.bias_strides.row + k] : 0));
    total += weight;
    for (int64_t i = 0; i < p.value_size; ++i) sums[i] += weight * values.all[kv_head][k][i];
  }
  for (int64_t i = 0; i < p.value_size; ++i) expected[index * p.value_size + i] = sums[i] / total;
}

// A long prompt, whose results are not checked, and then steps over the cache that the kernel itself left.
TEST(CachedAttention, StepsMatchThePlainFormula) {
  constexpr int64_t kSteps = 3;
  run_trials(80, [](Random& random, Threads threads) {
    const CachedAttentionProblem p = random_problem(random);
    const int64_t prompt = random.pick({0, 1, 15, 95, 200, 420});
    const int64_t longest = prompt + kSteps * p.queries;
    const int64_t capacity = (p.slides ? p.window : longest) + random.pick({0, 1, 9});
    History keys(p, p.head_size, capacity);
    History values(p, p.value_size, capacity);
    const Buffer angles(2 * longest * p.rotary_pairs, random);
    const Buffer bias(p.queries * longest, random);
    const Buffer sinks(p.heads, random);
    std::vector<int64_t> starts(p.batch);
    std::vector<int64_t> lengths(p.batch);

    for (int64_t step = prompt > 0 ? -1 : 0; step < kSteps; ++step) {
      CachedAttentionProblem now = p;
      if (step < 0) {
        now.new_keys = now.queries = prompt;
        for (HeadStrides* strides : {&now.query, &now.key, &now.value}) strides->batch = prompt * strides->row;
      }
      starts = lengths;
      // The prompts after the first are padded.
      for (int64_t b = 0; b < p.batch; ++b) lengths[b] += step < 0 && b > 0 ? random.between(1, prompt) : now.queries;
      const Buffer query(p.batch * now.query.batch, random);
      const Buffer key(p.batch * now.key.batch, random);
      const Buffer value(p.batch * now.value.batch, random);
      const Buffer output(p.batch * now.queries * p.heads * p.value_size);
      const bool is_in_place = random.chance(2);
      std::vector<std::byte> present[] = {keys.empty_cache(), values.empty_cache()};
      const CachedAttentionOperands io{.query = query.data(),
                                       .key = key.data(),
                                       .value = value.data(),
                                       .output = output.data(),
                                       .past_key = keys.cache.data(),
                                       .past_value = values.cache.data(),
                                       .past_capacity = capacity,
                                       .present_key = (is_in_place ? keys.cache : present[0]).data(),
                                       .present_value = (is_in_place ? values.cache : present[1]).data(),
                                       .present_capacity = capacity,
                                       .starts = starts.data(),
                                       .lengths = lengths.data(),
                                       .cosines = angles.data(),
                                       .sines = angles.data() + angles.size() / 2,
                                       .angle_rows = longest,
                                       .bias = step >= 0 && random.chance(3) ? bias.data() : nullptr,
                                       .bias_strides = {.row = longest},
                                       .bias_columns = longest,
                                       .sinks = random.chance(3) ? sinks.data() : nullptr};
      const CachedAttention kernel(now, threads);
      kernel.run(io, Buffer(ceil_div(static_cast<int64_t>(kernel.workspace_bytes()), sizeof(float))).data());
      if (!is_in_place) {
        keys.cache = present[0];
        values.cache = present[1];
      }

      for (int64_t head = 0; head < p.batch * p.kv_heads; ++head) {
        const int64_t b = head / p.kv_heads;
        for (int64_t token = 0; token < lengths[b] - starts[b]; ++token) {
          const int64_t row = (b * now.queries + token) * p.kv_heads + head % p.kv_heads;
          keys.add(head, rotated(p, io, key.data() + row * p.head_size, starts[b] + token));
          values.add(head, Row(value.data() + row * p.value_size, value.data() + (row + 1) * p.value_size));
        }
      }
      if (step < 0) continue;
      Expected expected(output.size());
      for (int64_t i = 0; i < p.batch * p.queries * p.heads; ++i) attend(p, io, keys, values, i, expected);
      EXPECT_TRUE(expected.matches(output, 5e-6)) << "in step " << step;
    }
  });
}

}  // namespace
}  // namespace fractile::kernels::numbers
