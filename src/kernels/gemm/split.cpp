#include "kernels/gemm/split.hpp"

#include <numeric>

#include "kernels/cpu/machine.hpp"
#include "kernels/gemm/paired.hpp"

namespace fractile::kernels {
namespace {

constexpr double kFloatBytes = sizeof(float);

double paired_product_ns(int64_t m, int64_t n, int64_t k, int64_t finishing_operations) {
  const PairedKernels& kernels = paired_kernels();
  const int64_t vectors = round_up(n, kernels.panel_columns()) / kernels.lanes;
  const double per_vector = static_cast<double>(round_up(k, kernels.lanes)) * cost::kPairedTermOperations +
                            static_cast<double>(cost::kPairedStoreOperations + finishing_operations);
  const int64_t preparing = cost::kPairedRowOperations + ceil_div(k, kernels.lanes) * cost::kPairedInputOperations;
  return static_cast<double>(round_up(m, PairedKernels::kTileRows)) *
         (static_cast<double>(vectors) * per_vector + static_cast<double>(preparing)) * operation_ns();
}

// The time of the busiest thread.
double estimate_ns(const Workload& work, const Split& split) {
  const int64_t panel = split.panel_columns;
  const int64_t rows = ceil_div(work.m / work.row_grain, split.row_blocks) * work.row_grain;
  const int64_t columns = std::min(work.n, ceil_div(ceil_div(work.n, panel), split.column_blocks) * panel);
  const auto tasks = static_cast<double>(ceil_div(work.count * split.tasks(), split.threads.count()));

  const double b_bytes = kFloatBytes * static_cast<double>(columns * work.k);
  const double a_bytes = kFloatBytes * work.row_floats * static_cast<double>(rows);
  const double c_bytes = kFloatBytes * static_cast<double>(rows * columns);
  const auto arithmetic_ns = work.is_paired ? paired_product_ns : product_ns;
  double compute_ns = tasks * (cost::kProductTaskNs + arithmetic_ns(rows, columns, work.k, work.finishing_operations) +
                               work.row_setup_ns * static_cast<double>(rows));
  double memory_ns = machine().traffic_ns(tasks * (a_bytes + c_bytes));
  if (work.distinct_b != 0) {
    const auto distinct = static_cast<double>(ceil_div(work.distinct_b * split.column_blocks, split.threads.count()));
    const bool stays = b_bytes < cost::kResidentL2Share * static_cast<double>(machine().l2_bytes);
    memory_ns += b_bytes * (distinct * work.b_share * Machine::kMemoryNsPerByte +
                            (stays ? 0 : tasks - distinct) * Machine::kL3NsPerByte);
  } else {
    compute_ns += tasks * copy_ns(b_bytes);
  }
  // Rows that another core wrote come through L3, and little hides that wait.
  if (split.column_blocks > 1) compute_ns += tasks * a_bytes * Machine::kL3NsPerByte * cost::kUnhiddenL3Share;
  return Machine::kCallNs + (split.threads.count() > 1 ? Machine::kForkNs : 0) + overlapped_ns(compute_ns, memory_ns);
}

// Cores seldom run equally fast, so a thread's share is cut further, in ways that cost nothing but more tasks.
Split refined(const Workload& work, Split split) {
  constexpr double kShortestTaskNs = 15'000;
  constexpr double kMostTasksPerThread = 16;
  constexpr int64_t kFewestRows = 96;
  const auto wanted = static_cast<int64_t>(std::min(split.estimate_ns / kShortestTaskNs, kMostTasksPerThread));
  const int64_t factor = std::max<int64_t>(1, wanted * split.threads.count() / (work.count * split.tasks()));
  const auto b_bytes = static_cast<int64_t>(sizeof(float)) * work.k * work.n / split.column_blocks;
  int64_t row_factor = 1;
  if (work.distinct_b != 0 && 4 * b_bytes <= machine().l2_bytes) {
    const int64_t most_blocks = work.m / std::max(kFewestRows, work.row_grain);
    row_factor = std::clamp<int64_t>(most_blocks / split.row_blocks, 1, factor);
  }
  split.row_blocks *= row_factor;
  split.slices = std::min(factor / row_factor, ceil_div(work.n, split.panel_columns) / split.column_blocks);
  return split;
}

}  // namespace

Split::Task Split::task(int64_t index) const {
  const int64_t block = index / slices;
  const int64_t slice = index % slices;
  const int64_t row_block = block % row_blocks;
  const Range all = part_of(n, column_blocks, block / row_blocks % column_blocks, panel_columns);
  const Range part = part_of(all.size(), slices, slice, panel_columns);
  Task task{block, row_block, {all.begin + part.begin, all.begin + part.end}};
  if (row_block + 1 < row_blocks) task.next_column = all.begin;
  if (slice + 1 < slices) task.next_column = task.columns.end;
  return task;
}

Range part_of(int64_t size, int64_t parts, int64_t index, int64_t grain) {
  const int64_t grains = ceil_div(size, grain);
  return {grains * index / parts * grain, std::min(size, grains * (index + 1) / parts * grain)};
}

int activation_operations(const Activation& activation) {
  using enum Activation::Kind;
  const Activation::Kind kind = activation.kind;
  if (kind == kNone) return 0;
  if (kind == kRelu || kind == kClip) return cost::kClampOperations;
  const bool is_piecewise = kind == kLeakyRelu || kind == kHardSigmoid || kind == kHardSwish;
  return is_piecewise ? cost::kPiecewiseOperations : cost::kExponentialOperations;
}

double product_ns(int64_t m, int64_t n, int64_t k, int64_t finishing_operations) {
  const ProductKernels& kernels = product_kernels();
  const int64_t vectors = ceil_div(n, kernels.lanes);
  const int64_t passes = std::max<int64_t>(1, ceil_div(k, kernels.block_depth));
  const double slowdown = vectors == 1 ? cost::kOneVectorSlowdown : 1 / cost::kProductEfficiency;
  const auto per_vector = static_cast<double>(k + passes * cost::kStoreOperations + finishing_operations);
  return static_cast<double>(m * vectors) * per_vector * slowdown * operation_ns();
}

int64_t rows_in_cache(int64_t row_floats) {
  constexpr int64_t kFewest = 24;
  constexpr int64_t kMost = 512;  // Keeps a block of C in cache too, and leaves tasks to balance.
  return std::clamp(machine().l2_bytes * 2 / 5 / std::max<int64_t>(1, row_floats * sizeof(float)), kFewest, kMost);
}

Split split_products(const Workload& work, Threads threads) {
  if (work.count == 0 || work.m == 0 || work.n == 0) return {.estimate_ns = Machine::kCallNs};
  const int64_t grains = work.m / work.row_grain;
  Split best{.row_blocks = ceil_div(grains, std::max<int64_t>(1, work.most_rows / work.row_grain)),
             .column_blocks = 1,
             .n = work.n,
             .panel_columns = work.is_paired ? paired_kernels().panel_columns() : product_kernels().panel_columns};
  best.estimate_ns = estimate_ns(work, best);
  threads = threads.for_work(best.estimate_ns);
  if (threads.count() == 1) return best;

  const int64_t fewest_row_blocks = best.row_blocks;
  const int64_t panels = ceil_div(work.n, best.panel_columns);
  for (int64_t column_blocks = 1; column_blocks <= std::min<int64_t>(panels, threads.count()); ++column_blocks) {
    // As many blocks of rows as give every thread the same number of tasks.
    const int64_t multiple = threads.count() / std::gcd<int64_t>(threads.count(), work.count * column_blocks);
    Split split{threads,           std::min(grains, round_up(fewest_row_blocks, multiple)), column_blocks, 1, work.n,
                best.panel_columns};
    split.estimate_ns = estimate_ns(work, split);
    if (split.estimate_ns < best.estimate_ns) best = split;
  }
  return best.threads.count() > 1 ? refined(work, best) : best;
}

}  // namespace fractile::kernels
