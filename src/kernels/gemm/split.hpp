#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "base/platform/threads.hpp"
#include "base/shape.hpp"
#include "kernels/gemm/product.hpp"

// How matrix products are shared between threads, and what they cost.
namespace fractile::kernels {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t size() const { return end - begin; }
};

// Part `index` of `parts` nearly equal ones, cut at multiples of `grain`.
Range part_of(int64_t size, int64_t parts, int64_t index, int64_t grain = 1);

// Vector operations per vector of output that an activation takes.
int activation_operations(const Activation& activation);

// Independent products, each to be cut into blocks of rows by blocks of whole panels.
struct Workload {
  int64_t count = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t most_rows = 0;             // In one block, for the caches' sake.
  int64_t row_grain = 1;             // Blocks are cut at multiples of this.
  int64_t distinct_b = 1;            // How many Bs come from memory. With none, each task packs its part of one.
  double row_floats = 0;             // What a task reads for each of its rows,
  double row_setup_ns = 0;           // and spends on it before multiplying.
  int64_t finishing_operations = 0;  // Per vector of output, beyond storing it.
  double b_share = 1;                // Of B's size, how much comes from memory. The rest is derived from that.
  bool is_paired = false;            // See paired.hpp.
};

// Each block is multiplied in slices of its columns, which are tasks of their own: a thread that is done early then
// takes over some of a slower one's.
struct Split {
  Threads threads{1};
  int64_t row_blocks = 0;
  int64_t column_blocks = 0;
  int64_t slices = 1;
  int64_t n = 0;
  int64_t panel_columns = 0;
  double estimate_ns = 0;

  struct Task {
    int64_t block;  // Counted over all products.
    int64_t row_block;
    Range columns;
    std::optional<int64_t> next_column;  // Where the next task starts, if it has the same B.
  };

  int64_t tasks() const { return row_blocks * column_blocks * slices; }  // Of one product.
  // Slices come first, then blocks of rows, then blocks of columns, then products.
  Task task(int64_t index) const;
};

// The block whose rows each worker holds in its scratch memory, during one run.
class PreparedBlocks {
 public:
  explicit PreparedBlocks(Threads threads) { std::fill_n(blocks_.begin(), threads.count(), -1); }
  // Whether the worker has yet to prepare this block, which it then must.
  bool claim(int worker, int64_t block) { return std::exchange(blocks_[worker], block) != block; }

 private:
  std::array<int64_t, Threads::kMax> blocks_;
};

// The cheapest cut. No tasks if there is no output.
Split split_products(const Workload& workload, Threads threads);

// One thread's time for the arithmetic of an m by n by k product and the storing of its result.
double product_ns(int64_t m, int64_t n, int64_t k, int64_t finishing_operations = 0);

// The rows of A that stay in L2 while panels of B pass by, if each holds `row_floats`.
int64_t rows_in_cache(int64_t row_floats);

}  // namespace fractile::kernels
