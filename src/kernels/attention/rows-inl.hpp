// Attention for a few queries: together, or one at a time.
#include "kernels/attention/attention.hpp"
#include "kernels/attention/stream-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// Rows are read a column of vectors at a time, which the hardware's prefetcher does not follow.
constexpr int64_t kLeadRows = 32;

// result[r] = dot(vector, row r), for kRows contiguous rows.
template <int kRows>
HWY_INLINE void dot_rows(const float* vector, int64_t size, const float* rows, int64_t stride, float* result) {
  Floats sums[kRows];
  FRACTILE_UNROLL
  for (Floats& sum : sums) sum = zeros();
  for_vectors(size, [&](int64_t i, Part part) HWY_ATTR {
    const Floats x = load(vector + i);
    FRACTILE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      __builtin_prefetch(rows + (r + kLeadRows) * stride + i, 0, 2);
      sums[r] = hn::MulAdd(x, part.read(rows + r * stride + i), sums[r]);
    }
  });
  if constexpr (kRows == kLanes) {
    store(sum_each(sums), result);
  } else {
    static_assert(kRows == 1);
    *result = Sum::of_lanes(sums[0]);
  }
}

// `vector` is padded with zeros to whole vectors.
HWY_FLATTEN void matrix_times_vector(const float* matrix, int64_t stride, int64_t rows, int64_t columns,
                                     const float* vector, float* result) {
  int64_t row = 0;
  for (; row + kLanes <= rows; row += kLanes) {
    dot_rows<kLanes>(vector, columns, matrix + row * stride, stride, result + row);
  }
  for (; row < rows; ++row) dot_rows<1>(vector, columns, matrix + row * stride, stride, result + row);
}

// Adds to `result`.
HWY_FLATTEN HWY_NOINLINE void vector_times_matrix(const float* matrix, int64_t stride, int64_t rows, int64_t columns,
                                                  const float* vector, float* result) {
  constexpr int64_t kBandRows = 16;  // Few enough that memory is read almost in order.
  for (int64_t top = 0; top < rows; top += kBandRows) {
    for_vectors(columns, [&](int64_t i, Part part) HWY_ATTR {
      const Floats band = fold_terms<Sum>(std::min(kBandRows, rows - top), [&](int64_t r) HWY_ATTR {
        __builtin_prefetch(matrix + (top + r + kLeadRows) * stride + i, 0, 2);
        return hn::Mul(splat(vector[top + r]), part.read(matrix + (top + r) * stride + i));
      });
      part.write(hn::Add(part.read(result + i), band), result + i);
    });
  }
}

// One query's row of the fill, or null if it is plain that it replaces nothing.
HWY_FLATTEN const float* fills_of(const AttentionProblem& p, const AttentionOperands& head, int64_t query) {
  if (!p.has_fill) return nullptr;
  const float* fills = head.fill + query * p.fill.row;
  const auto magnitude = [&](int64_t k, Part part) HWY_ATTR { return hn::Abs(part.read(fills + k)); };
  return p.fill.column == 1 && fold_run<Sum>(p.keys, magnitude) == 0 ? nullptr : fills;
}

// Calls body(first, count) for each run of keys whose fill passes `test`, or for all keys if there is no fill.
template <class Test, class Body>
HWY_INLINE void for_key_runs(const AttentionProblem& p, const float* fills, const Test& test, const Body& body) {
  if (fills == nullptr) return body(0, p.keys);
  for (int64_t first = 0, end = 0; first < p.keys; first = ++end) {
    while (end < p.keys && test(fills[end * p.fill.column])) ++end;
    if (end > first) body(first, end - first);
  }
}

HWY_FLATTEN void add_mask(const AttentionProblem& p, const float* mask, float* scores) {
  if (p.mask.column == 1) {
    for_vectors(p.keys, [&](int64_t k, Part part)
                            HWY_ATTR { part.write(hn::Add(part.read(scores + k), part.read(mask + k)), scores + k); });
  } else {
    for (int64_t k = 0; k < p.keys; ++k) scores[k] += mask[k * p.mask.column];
  }
}

// Masks one query's scores and turns them into weights, whose sum it returns.
HWY_FLATTEN HWY_NOINLINE float weigh(const AttentionProblem& p, const AttentionOperands& head, int64_t query,
                                     float* scores) {
  if (p.has_mask) add_mask(p, head.mask + query * p.mask.row, scores);
  const float peak = fold_row<Maximum>(scores, p.keys);
  return peak == -kInfinity ? 0 : exponentiate_row(scores, scores, p.keys, peak);
}

HWY_FLATTEN void write_normalised(const float* sums, int64_t size, float total, float* output) {
  const Floats factor = splat(1 / total);
  for_vectors(size,
              [&](int64_t i, Part part) HWY_ATTR { part.write(hn::Mul(part.read(sums + i), factor), output + i); });
}

int64_t row_scratch_floats(const AttentionProblem& p) { return round_up(p.head_size, kLanes) + p.keys; }

void attend_row(const AttentionProblem& p, const AttentionOperands& head, int64_t query, int64_t /*count*/,
                float* scratch) {
  const int64_t padded_size = round_up(p.head_size, kLanes);
  float* scaled_query = scratch;
  float* scores = scratch + padded_size;
  float* output = head.output + query * p.output.row;
  for (int64_t i = 0; i < padded_size; ++i) {
    scaled_query[i] = i < p.head_size ? p.scale * head.query[query * p.query.row + i * p.query.column] : 0;
  }
  const float* fills = fills_of(p, head, query);
  for (int64_t k = 0; fills != nullptr && k < p.keys; ++k) scores[k] = fills[k * p.fill.column];
  const auto keeps_score = [](float filled) { return filled == 0; };
  for_key_runs(p, fills, keeps_score, [&](int64_t first, int64_t count) HWY_ATTR {
    const float* keys = head.key + first * p.key.row;
    if (p.key.column == 1)
      return matrix_times_vector(keys, p.key.row, count, p.head_size, scaled_query, scores + first);
    fill(scores + first, count, 0);
    vector_times_matrix(keys, p.key.column, p.head_size, count, scaled_query, scores + first);
  });
  const float total = weigh(p, head, query, scores);
  if (!(total > 0)) return write_weightless_row(p, head, query, total);
  fill(output, p.value_size, 0);
  const auto keeps_value = [](float filled) { return filled != -kInfinity; };
  for_key_runs(p, p.zero_masked_rows ? fills : nullptr, keeps_value, [&](int64_t first, int64_t count) HWY_ATTR {
    vector_times_matrix(head.value + first * p.value.row, p.value.row, count, p.value_size, scores + first, output);
  });
  write_normalised(output, p.value_size, total, output);
}

bool has_dense_rows(const AttentionProblem& p) {
  return p.key.column == 1 && (p.keys <= 1 || (p.key.row == p.head_size && p.value.row == p.value_size));
}

// Calls body(block, first row) for each block of a matrix, and fetches ahead. `then` will be read next, if it is dense.
template <class Body>
HWY_INLINE void for_blocks(const Matrix& m, bool is_dense, const float* then, const Body& body) {
  const int64_t step = is_dense ? kBlockKeys : kLeadRows / 2;
  if (!is_dense) prefetch(m, 0, kLeadRows);
  for (int64_t first = 0; first < m.rows; first += step) {
    const int64_t end = std::min(first + step, m.rows);
    const float* rows = m.data + first * m.row_stride;
    if (!is_dense) prefetch(m, first + kLeadRows, step);
    const float* next = !is_dense ? rows : end < m.rows ? m.data + end * m.row_stride : then;
    body(Block<float>{rows, end - first, m.columns, next, m.row_stride}, first);
  }
}

int64_t stream_scratch_floats(const AttentionProblem& p) {
  return p.queries * (round_up(p.keys, kLanes) + p.head_size + p.value_size);
}

void attend_stream(const AttentionProblem& p, const AttentionOperands& head, int64_t first, int64_t count,
                   float* scratch) {
  const int64_t stride = round_up(p.keys, kLanes);
  float* scores = scratch;
  float* queries = scores + count * stride;
  float* sums = queries + count * p.head_size;
  for (int64_t q = 0; q < count; ++q) {
    const float* query = head.query + (first + q) * p.query.row;
    for (int64_t i = 0; i < p.head_size; ++i) queries[q * p.head_size + i] = p.scale * query[i * p.query.column];
  }
  const bool is_dense = has_dense_rows(p);
  for_blocks({head.key, p.keys, p.head_size, p.key.row, 1}, is_dense, head.value,
             [&](const Block<float>& keys, int64_t key)
                 HWY_ATTR { score_keys(keys, queries, count, 1, scores + key, stride); });
  float totals[kMostStreamedQueries];
  for (int64_t q = 0; q < count; ++q) {
    const float* fills = fills_of(p, head, first + q);
    for (int64_t k = 0; fills != nullptr && k < p.keys; ++k) {
      if (fills[k * p.fill.column] != 0) scores[q * stride + k] = fills[k * p.fill.column];
    }
    totals[q] = weigh(p, head, first + q, scores + q * stride);
  }
  fill(sums, count * p.value_size, 0);
  for_blocks({head.value, p.keys, p.value_size, p.value.row, 1}, is_dense, head.value,
             [&](const Block<float>& values, int64_t key)
                 HWY_ATTR { add_values(values, scores + key, stride, count, sums); });
  for (int64_t q = 0; q < count; ++q) {
    float* output = head.output + (first + q) * p.output.row;
    totals[q] > 0 ? write_normalised(sums + q * p.value_size, p.value_size, totals[q], output)
                  : write_weightless_row(p, head, first + q, totals[q]);
  }
}

}  // namespace
FRACTILE_END_TARGET
