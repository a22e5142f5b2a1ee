#include "kernels/attention/linear.hpp"

#include <algorithm>

#include "kernels/cpu/machine.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/linear.cpp"
#include "kernels/cpu/each_target-inl.hpp"

FRACTILE_BEGIN_TARGET

constexpr int kStripVectors = 4;
constexpr int64_t kStripColumns = int64_t{kStripVectors} * kLanes;

// One row of a strip. Its lanes past the last column are zero.
struct StripRow {
  Floats parts[kStripVectors];
};

HWY_INLINE StripRow load_row(const float* from, int64_t columns) {
  StripRow row;
  FRACTILE_UNROLL
  for (int64_t j = 0; j < kStripVectors; ++j) {
    const int64_t count = std::min<int64_t>(columns - j * kLanes, kLanes);
    row.parts[j] = count > 0 ? load_first(from + j * kLanes, count) : zeros();
  }
  return row;
}

HWY_INLINE void store_row(const StripRow& row, float factor, float* to, int64_t columns) {
  FRACTILE_UNROLL
  for (int64_t j = 0; j < kStripVectors; ++j) {
    const int64_t count = std::min<int64_t>(columns - j * kLanes, kLanes);
    if (count > 0) store_first(row.parts[j] * splat(factor), to + j * kLanes, count);
  }
}

// The sum of the strip's rows, each times its weight. Even and odd rows have their own sums, to hide the latency.
HWY_INLINE StripRow read_strip(const float* strip, const float* weights, int64_t rows) {
  Floats sums[2 * kStripVectors];
  FRACTILE_UNROLL
  for (Floats& sum : sums) sum = zeros();
  for (int64_t i = 0; i + 1 < rows; i += 2, strip += 2 * kStripColumns) {
    FRACTILE_UNROLL
    for (int64_t j = 0; j < 2 * kStripVectors; ++j)
      sums[j] = hn::MulAdd(splat(weights[i + j / kStripVectors]), load(strip + j * kLanes), sums[j]);
  }
  StripRow total;
  FRACTILE_UNROLL
  for (int64_t j = 0; j < kStripVectors; ++j) {
    const Floats pairs = sums[j] + sums[kStripVectors + j];
    total.parts[j] = rows % 2 == 0 ? pairs : hn::MulAdd(splat(weights[rows - 1]), load(strip + j * kLanes), pairs);
  }
  return total;
}

// Decays the strip, adds key * update^T, and gives what the query reads of the result.
HWY_INLINE StripRow write_strip(float* strip, const float* factors, const float* key, const StripRow& update,
                                const float* query, int64_t rows) {
  Floats sums[kStripVectors] = {zeros(), zeros(), zeros(), zeros()};
  for (int64_t i = 0; i < rows; ++i, strip += kStripColumns) {
    const Floats factor = splat(factors[i]);
    const Floats written = splat(key[i]);
    const Floats read = splat(query[i]);
    FRACTILE_UNROLL
    for (int64_t j = 0; j < kStripVectors; ++j) {
      const Floats element = hn::MulAdd(written, update.parts[j], factor * load(strip + j * kLanes));
      store(element, strip + j * kLanes);
      sums[j] = hn::MulAdd(read, element, sums[j]);
    }
  }
  return {{sums[0], sums[1], sums[2], sums[3]}};
}

void run_strip(const LinearAttentionProblem& p, const LinearAttentionOperands& at, int64_t state, int64_t column,
               float* scratch) {
  const int64_t rows = p.key_size;
  const int64_t columns = p.value_size - column;
  float* strip = scratch;
  float* factors = strip + rows * kStripColumns;
  float* decayed_key = factors + round_up(rows, kLanes);
  const auto state_row = [&](int64_t i) { return (state * rows + i) * p.value_size + column; };
  for (int64_t i = 0; i < rows; ++i) {
    const StripRow row = at.past != nullptr ? load_row(at.past + state_row(i), columns) : load_row(nullptr, 0);
    store_row(row, 1, strip + i * kStripColumns, kStripColumns);
  }
  const int64_t readers = p.output_heads / p.state_heads;
  const int64_t first_token = state / p.state_heads * p.tokens;
  for (int64_t token = first_token; token < first_token + p.tokens; ++token) {
    const int64_t slot = token * p.state_heads + state % p.state_heads;
    const float* key = at.key + slot / (p.state_heads / p.key_heads) * rows;
    Floats factor = at.decay != nullptr && !p.decays_each_row ? exp(splat(at.decay[slot])) : splat(1);
    for (int64_t i = 0; i < rows; i += kLanes) {
      const int64_t count = std::min<int64_t>(rows - i, kLanes);
      if (p.decays_each_row) factor = exp(load_first(at.decay + slot * rows + i, count));
      store(factor, factors + i);
      store(factor * load_first(key + i, count), decayed_key + i);
    }
    StripRow update = load_row(at.value + slot * p.value_size + column, columns);
    if (at.beta != nullptr) {
      const StripRow held = read_strip(strip, decayed_key, rows);
      const Floats beta = splat(at.beta[p.shares_beta ? token : slot]);
      FRACTILE_UNROLL
      for (int j = 0; j < kStripVectors; ++j) update.parts[j] = beta * (update.parts[j] - held.parts[j]);
    }
    for (int64_t reader = slot * readers; reader < (slot + 1) * readers; ++reader) {
      const float* query = at.query + reader / (p.output_heads / p.query_heads) * rows;
      const StripRow result = reader == slot * readers ? write_strip(strip, factors, key, update, query, rows)
                                                       : read_strip(strip, query, rows);
      store_row(result, p.scale, at.output + reader * p.value_size + column, columns);
    }
  }
  for (int64_t i = 0; at.present != nullptr && i < rows; ++i)
    store_row(load_row(strip + i * kStripColumns, kStripColumns), 1, at.present + state_row(i), columns);
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

LinearAttention::LinearAttention(const LinearAttentionProblem& problem, Threads threads)
    : problem_(problem),
      threads_(threads.for_work(estimate_ns(problem))),
      routine_(FRACTILE_DISPATCH(run_strip)),
      strip_columns_(int64_t{HWY_NAMESPACE::kStripVectors} * float_lanes()),
      scratch_floats_(round_up(problem.key_size, kLineFloats) * (strip_columns_ + 2)) {}

double LinearAttention::estimate_ns(const LinearAttentionProblem& p) {
  // Each vector of a state is read twice and written once for a token, and is copied in and out.
  const double vectors = static_cast<double>(p.batch * p.state_heads) * static_cast<double>(p.key_size) *
                         static_cast<double>(ceil_div(p.value_size, float_lanes()));
  return vectors * 3 * static_cast<double>(p.tokens + 2) * Machine::kFmaNs;
}

size_t LinearAttention::workspace_bytes() const { return threads_.count() * scratch_floats_ * sizeof(float); }

void LinearAttention::run(const LinearAttentionOperands& operands, void* workspace) const {
  const int64_t strips = ceil_div(problem_.value_size, strip_columns_);
  threads_.run(problem_.batch * problem_.state_heads * strips, [&](int64_t task, int worker) {
    routine_(problem_, operands, task / strips, task % strips * strip_columns_,
             static_cast<float*>(workspace) + worker * scratch_floats_);
  });
}

}  // namespace fractile::kernels
#endif
