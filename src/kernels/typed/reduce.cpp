#include "kernels/typed/reduce.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "kernels/vector/short_rows.hpp"

namespace fractile::kernels {
namespace {

constexpr int64_t kBlockBytes = 8192;
constexpr int64_t kLineBytes = 64;

TypedLoops fold_loops(Reduction::Fold fold, DType dtype) {
  using enum Reduction::Fold;
  return typed_loops(fold == kMax ? "Max" : fold == kMin ? "Min" : fold == kProduct ? "Mul" : "Add", dtype);
}

bool sums_exponentials(const Reduction& reduction) { return reduction.fold == Reduction::Fold::kLogSumExp; }

// These two give no name for a step that changes nothing.
std::string_view term_function(const Reduction& reduction) {
  using enum Reduction::Term;
  if (sums_exponentials(reduction)) return "Exp";
  return reduction.term == kSquare ? "Mul" : reduction.term == kMagnitude ? "Abs" : "";
}

std::string_view finish_function(const Reduction& reduction) {
  using enum Reduction::Finish;
  if (sums_exponentials(reduction) || reduction.finish == kLog) return "Log";
  return reduction.finish == kMean ? "Div" : reduction.finish == kRoot ? "Sqrt" : "";
}

// With the peak taken out, for a line whose plain sum overflows or loses digits.
double careful_log_sum_exp(const double* x, int64_t length, int64_t stride) {
  double peak = x[0];
  for (int64_t i = 1; i < length; ++i) peak = x[i * stride] > peak || std::isnan(x[i * stride]) ? x[i * stride] : peak;
  if (!std::isfinite(peak)) return peak;
  double sum = 0;
  for (int64_t i = 0; i < length; ++i) sum += std::exp(x[i * stride] - peak);
  return peak + std::log(sum);
}

// Calls body(the first line, its first element, count) on runs of neighbouring lines.
template <class Body>
void for_line_runs(const ReduceProblem& p, Threads threads, int64_t longest, const Body& body) {
  const int64_t grain = p.inner == 1 ? 1 : std::min(p.inner, kLineBytes);
  threads.run_ranges(p.outer * p.inner, grain, [&](int64_t begin, int64_t end, int) {
    while (begin < end) {
      const int64_t column = begin % p.inner;
      const int64_t count = std::min({longest, end - begin, p.inner == 1 ? longest : p.inner - column});
      body(begin, (begin - column) * p.axis + column, count);
      begin += count;
    }
  });
}

}  // namespace

struct TypedReduce::Block {
  alignas(kAlignment) std::byte bytes[kBlockBytes];
};

TypedReduce::TypedReduce(const TypedReduceProblem& problem, Threads threads)
    : problem_(problem),
      input_bytes_(static_cast<int64_t>(size_of(problem.input))),
      total_bytes_(static_cast<int64_t>(size_of(problem.totals))),
      block_length_(kBlockBytes / total_bytes_),
      widen_(problem.input, problem.totals, Overflow::kInfinity),
      narrow_(problem.totals, problem.output, Overflow::kInfinity),
      term_(typed_loops(term_function(problem.reduction), problem.totals)),
      fold_(fold_loops(problem.reduction.fold, problem.totals)),
      finish_(typed_loops(finish_function(problem.reduction), problem.totals)),
      threads_(threads.for_work(Reduce::estimate_ns(problem))) {}

bool TypedReduce::takes(const Reduction& reduction, DType totals) {
  const auto has = [&](std::string_view function) {
    return function.empty() || typed_loops(function, totals).map != nullptr;
  };
  return fold_loops(reduction.fold, totals).fold_rows != nullptr && has(term_function(reduction)) &&
         has(finish_function(reduction));
}

const std::byte* TypedReduce::terms(const std::byte* first, int64_t count, Block& buffer) const {
  if (!widen_.is_identity()) widen_.run(std::exchange(first, buffer.bytes), buffer.bytes, count);
  if (term_.map == nullptr) return first;
  apply(term_, first, first, buffer.bytes, count);
  return buffer.bytes;
}

void TypedReduce::combine(std::byte* totals, const std::byte* others, int64_t count) const {
  apply(fold_, totals, others, totals, count);
}

void TypedReduce::reduce_rows(const std::byte* first, int64_t count, Block& totals) const {
  Block buffer;
  const int64_t length = problem_.axis;
  const int64_t together = std::max<int64_t>(block_length_ / length, 1);
  for (int64_t row = 0; row < count; row += together) {
    const int64_t rows = std::min(together, count - row);
    std::byte* total = totals.bytes + row * total_bytes_;
    for (int64_t done = 0; done < length; done += block_length_) {
      alignas(double) std::byte part[sizeof(double)];
      const int64_t stretch = std::min(block_length_, length - done);
      fold_.fold_rows(terms(first + (row * length + done) * input_bytes_, rows * stretch, buffer), rows, stretch,
                      done == 0 ? total : part);
      if (done > 0) combine(total, part, 1);
    }
  }
}

// Short rows that follow each other are taken several at a time, as one long row, whose parts are combined at the end.
void TypedReduce::reduce_columns(const std::byte* top, int64_t columns, Block& totals) const {
  Block buffer;
  const int64_t together =
      columns == problem_.inner ? std::clamp<int64_t>(block_length_ / 4 / columns, 1, problem_.axis) : 1;
  std::memcpy(totals.bytes, terms(top, together * columns, buffer), together * columns * total_bytes_);
  for (int64_t row = together; row < problem_.axis; row += together) {
    const int64_t count = std::min(together, problem_.axis - row) * columns;
    combine(totals.bytes, terms(top + row * problem_.inner * input_bytes_, count, buffer), count);
  }
  for (int64_t parts = together; parts > 1; parts -= parts / 2)
    combine(totals.bytes, totals.bytes + (parts - parts / 2) * columns * total_bytes_, parts / 2 * columns);
}

void TypedReduce::finish(Block& totals, int64_t count, std::byte* output) const {
  Block divisors;
  if (problem_.reduction.finish == Reduction::Finish::kMean) {
    convert(DType::kInt64, &problem_.divisor, problem_.totals, divisors.bytes, 1);
    for (int64_t done = 1; done < count; done *= 2)
      std::memcpy(divisors.bytes + done * total_bytes_, divisors.bytes, std::min(done, count - done) * total_bytes_);
  }
  if (finish_.map != nullptr) apply(finish_, totals.bytes, divisors.bytes, totals.bytes, count);
  narrow_.run(totals.bytes, output, count);
}

void TypedReduce::run(const void* input, void* output) const {
  for_line_runs(problem_, threads_, block_length_, [&](int64_t line, int64_t element, int64_t count) {
    Block totals;
    const std::byte* first = static_cast<const std::byte*>(input) + element * input_bytes_;
    problem_.inner == 1 ? reduce_rows(first, count, totals) : reduce_columns(first, count, totals);
    finish(totals, count, static_cast<std::byte*>(output) + line * size_of(problem_.output));
    for (int64_t i = 0; sums_exponentials(problem_.reduction) && i < count; ++i) {
      constexpr double kLargestLogarithm = 600;
      double& result = static_cast<double*>(output)[line + i];
      if (std::abs(result) < kLargestLogarithm) continue;
      const double* x = static_cast<const double*>(input) + element + i * (problem_.inner == 1 ? problem_.axis : 1);
      result = careful_log_sum_exp(x, problem_.axis, problem_.inner);
    }
  });
}

TypedFind::TypedFind(const ReduceProblem& problem, DType dtype, bool finds_last, Threads threads)
    : problem_(problem),
      element_bytes_(static_cast<int64_t>(size_of(dtype))),
      finds_last_(finds_last),
      loops_(fold_loops(problem.reduction.fold, dtype)),
      threads_(threads.for_work(FindExtreme::estimate_ns(problem))) {
  FRACTILE_ASSERT(problem.inner == 1 || problem.axis < int64_t{1} << 31);
}

void TypedFind::run(const void* input, int64_t* output) const {
  if (problem_.inner == 1 && ShortRows::suits(problem_.outer, problem_.axis)) {
    const ShortRows rows(problem_.axis, element_bytes_);
    return threads_.run_ranges(problem_.outer, ShortRows::kGrain, [&](int64_t begin, int64_t end, int) {
      rows.for_each_block(input, begin, end, [&](int64_t first, int64_t count, const void* columns) {
        loops_.find(columns, count, problem_.axis, count, finds_last_, output + first);
      });
    });
  }
  // Rows are searched once their extremes are known, and should still be in the cache then.
  const int64_t longest = problem_.inner > 1 ? problem_.inner : ceil_div(kBlockBytes, problem_.axis * element_bytes_);
  for_line_runs(problem_, threads_, longest, [&](int64_t line, int64_t element, int64_t count) {
    loops_.find(static_cast<const std::byte*>(input) + element * element_bytes_, count, problem_.axis, problem_.inner,
                finds_last_, output + line);
  });
}

}  // namespace fractile::kernels
