#include "kernels/split.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/machine.hpp"

namespace fractile::kernels {
namespace {

constexpr double kFloatBytes = sizeof(float);
constexpr double kTaskNs = 60;

// The time of the busiest thread.
double estimate_ns(const Workload& work, const Split& split) {
  const int64_t panel = product_kernels().panel_columns;
  const int64_t rows = ceil_div(work.m / work.row_grain, split.row_blocks) * work.row_grain;
  const int64_t columns = std::min(work.n, ceil_div(ceil_div(work.n, panel), split.column_blocks) * panel);
  const auto tasks = static_cast<double>(ceil_div(work.count * split.blocks(), split.threads.count()));

  const double b_bytes = kFloatBytes * static_cast<double>(columns * work.k);
  const double a_bytes = kFloatBytes * work.row_floats * static_cast<double>(rows);
  const double c_bytes = kFloatBytes * static_cast<double>(rows * columns);
  double compute_ns = tasks * (kTaskNs + product_ns(rows, columns, work.k, work.finishing_operations) +
                               work.row_setup_ns * static_cast<double>(rows));
  double memory_ns = machine().traffic_ns(tasks * (a_bytes + c_bytes));
  if (work.distinct_b != 0) {
    const auto distinct = static_cast<double>(ceil_div(work.distinct_b * split.column_blocks, split.threads.count()));
    const bool stays = 2 * b_bytes < static_cast<double>(machine().l2_bytes);
    memory_ns +=
        b_bytes * (distinct * Machine::kMemoryNsPerByte + (stays ? 0 : tasks - distinct) * Machine::kL3NsPerByte);
  } else {
    compute_ns += tasks * machine().traffic_ns(2 * b_bytes);
  }
  // Rows that another core wrote come through L3, and little hides that wait.
  if (split.column_blocks > 1) compute_ns += tasks * a_bytes * Machine::kL3NsPerByte / 2;
  return Machine::kCallNs + (split.threads.count() > 1 ? Machine::kForkNs : 0) + overlapped_ns(compute_ns, memory_ns);
}

}  // namespace

Range part_of(int64_t size, int64_t parts, int64_t index, int64_t grain) {
  const int64_t grains = ceil_div(size, grain);
  return {grains * index / parts * grain, std::min(size, grains * (index + 1) / parts * grain)};
}

int activation_operations(const Activation& activation) {
  using enum Activation::Kind;
  const Activation::Kind kind = activation.kind;
  if (kind == kNone) return 0;
  if (kind == kRelu || kind == kClip) return 2;
  return kind == kLeakyRelu || kind == kHardSigmoid || kind == kHardSwish ? 8 : 28;
}

double product_ns(int64_t m, int64_t n, int64_t k, int64_t finishing_operations) {
  constexpr double kEfficiency = 0.92;
  constexpr int kStoreOperations = 6;
  const ProductKernels& kernels = product_kernels();
  const int64_t vectors = ceil_div(n, kernels.lanes);
  const int64_t passes = std::max<int64_t>(1, ceil_div(k, kernels.block_depth));
  // A panel of one vector needs a load for each multiply-add.
  const double slowdown = vectors == 1 ? 1.3 : 1 / kEfficiency;
  const auto per_vector = static_cast<double>(k + passes * kStoreOperations + finishing_operations);
  return static_cast<double>(m * vectors) * per_vector * slowdown * Machine::kFmaNs;
}

int64_t rows_in_cache(int64_t row_floats) {
  constexpr int64_t kFewest = 24;
  constexpr int64_t kMost = 512;  // Keeps a block of C in cache too, and leaves tasks to balance.
  return std::clamp(machine().l2_bytes * 2 / 5 / std::max<int64_t>(1, row_floats * sizeof(float)), kFewest, kMost);
}

Split split_products(const Workload& work, Threads threads) {
  if (work.count == 0 || work.m == 0 || work.n == 0) return {.estimate_ns = Machine::kCallNs};
  const int64_t grains = work.m / work.row_grain;
  Split best{.row_blocks = ceil_div(grains, std::max<int64_t>(1, work.most_rows / work.row_grain)), .column_blocks = 1};
  best.estimate_ns = estimate_ns(work, best);
  threads = threads.for_work(best.estimate_ns);
  if (threads.count() == 1) return best;

  const int64_t fewest_row_blocks = best.row_blocks;
  const int64_t panels = ceil_div(work.n, product_kernels().panel_columns);
  for (int64_t column_blocks = 1; column_blocks <= std::min<int64_t>(panels, threads.count()); ++column_blocks) {
    // As many blocks of rows as give every thread the same number of tasks.
    const int64_t multiple = threads.count() / std::gcd<int64_t>(threads.count(), work.count * column_blocks);
    Split split{threads, std::min(grains, round_up(fewest_row_blocks, multiple)), column_blocks};
    split.estimate_ns = estimate_ns(work, split);
    if (split.estimate_ns < best.estimate_ns) best = split;
  }
  return best;
}

}  // namespace fractile::kernels
