#include "kernels/gemm/gemm.hpp"

#include <algorithm>

#include "kernels/conv/window.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {
namespace {

template <class T>
void advance(T*& pointer, const GemmOperand& operand, size_t axis, int64_t index) {
  if (pointer != nullptr && !operand.batch_strides.empty()) pointer += index * operand.batch_strides[axis];
}

int64_t row_grain(const GemmProblem& problem) { return problem.is_paired ? PairedKernels::kTileRows : 1; }

}  // namespace

Gemm::Gemm(const GemmProblem& problem, Threads threads)
    : problem_(problem), kernels_(&product_kernels()), paired_(problem.is_paired ? &paired_kernels() : nullptr) {
  const int64_t k = problem.k;
  const bool copies_a = problem.a.column_stride != 1;
  const int64_t depth = k == 0 ? 0 : ceil_div(k, ceil_div(k, kernels_->block_depth));
  split_ = split_products(
      {.count = problem.batch.product(),
       .m = problem.m,
       .n = problem.n,
       .k = k,
       // Rows that spill into L3 are read slowly enough.
       .most_rows = problem.is_paired ? paired_rows_at_once(k) : rows_in_cache(depth / 2),
       .distinct_b = problem.packed_b ? 1 : 0,
       .row_floats = static_cast<double>(k),
       .row_setup_ns = copies_a ? cost::kGatheredElementCycles * Machine::kCycleNs * static_cast<double>(k) : 0,
       .finishing_operations = activation_operations(problem.activation),
       .is_paired = problem.is_paired},
      threads);
  if (split_.tasks() == 0) return;
  const int64_t rows = round_up(ceil_div(problem.m, split_.row_blocks), row_grain(problem));
  if (copies_a) a_floats_ = round_up(rows * k, kLineFloats);
  if (problem.is_paired) b_floats_ = paired_->scratch_floats(rows, k);
  if (!problem.packed_b) {
    const int64_t panel_bytes = std::max<int64_t>(1, k) * kernels_->panel_columns * sizeof(float);
    columns_packed_at_once_ = std::max<int64_t>(1, machine().l2_bytes / 4 / panel_bytes) * kernels_->panel_columns;
    b_floats_ = round_up(kernels_->packed_floats(k, std::min(problem.n, columns_packed_at_once_)), kLineFloats);
  }
}

void Gemm::run(const GemmArguments& arguments, void* workspace) const {
  const int64_t tasks = split_.tasks();
  PreparedBlocks copied(split_.threads);
  split_.threads.run(problem_.batch.product() * tasks, [&](int64_t index, int worker) {
    const Split::Task task = split_.task(index);
    float* scratch = static_cast<float*>(workspace) + worker * (a_floats_ + b_floats_);
    run_task(arguments_of(arguments, index / tasks), task, copied.claim(worker, task.block), scratch);
  });
}

GemmArguments Gemm::arguments_of(const GemmArguments& arguments, int64_t batch_index) const {
  GemmArguments moved = arguments;
  for (size_t axis = problem_.batch.size(); axis-- > 0; batch_index /= problem_.batch[axis]) {
    const int64_t index = batch_index % problem_.batch[axis];
    advance(moved.a, problem_.a, axis, index);
    advance(moved.b, problem_.b, axis, index);
    advance(moved.c, problem_.c, axis, index);
    advance(moved.residual, problem_.residual, axis, index);
  }
  return moved;
}

void Gemm::run_task(const GemmArguments& arguments, const Split::Task& task, bool is_new_block, float* scratch) const {
  const GemmProblem& p = problem_;
  const Range rows = part_of(p.m, split_.row_blocks, task.row_block, row_grain(p));
  const Range columns = task.columns;
  Product product{
      .m = rows.size(),
      .n = columns.size(),
      .k = p.k,
      .a = arguments.a + rows.begin * p.a.row_stride,
      .a_stride = p.a.row_stride,
      .output = {.c = arguments.c + rows.begin * p.c.row_stride,
                 .c_strides = {.row = p.c.row_stride, .lane = p.c.column_stride},
                 .alpha = p.alpha,
                 .bias = arguments.bias,
                 .addend = arguments.residual ? arguments.residual + rows.begin * p.residual.row_stride : nullptr,
                 .addend_strides = {.row = p.residual.row_stride, .lane = p.residual.column_stride},
                 .activation = p.activation},
      .first_column = columns.begin};
  if (p.a.column_stride != 1) {
    ImageForm form(ImageLayout::kPlain, p.k, 1, product.m);
    form.strides = {p.a.row_stride, kernels_->lanes * p.a.column_stride, p.a.column_stride};
    if (is_new_block) window_copier()(product.a, form, {{0, 1}, {0, product.m}, {0, p.k}}, scratch, 0);
    product.a = scratch;
    product.a_stride = p.k;
  }
  if (!p.packed_b) return pack_and_multiply(product, arguments.b, scratch + a_floats_);
  if (p.is_paired) {
    product.b = arguments.b;
    if (is_new_block) paired_->prepare_rows(product, scratch + a_floats_);
    return paired_->multiply(product, scratch + a_floats_);
  }
  product.b = arguments.b + columns.begin * p.k;
  product.cold_b = true;
  if (task.next_column) product.next_b = arguments.b + *task.next_column * p.k;
  kernels_->multiply(product);
}

void Gemm::pack_and_multiply(Product product, const float* b, float* scratch) const {
  const GemmOperand& strides = problem_.b;
  product.b = scratch;
  for (const int64_t end = product.first_column + product.n; product.first_column < end;) {
    product.n = std::min(columns_packed_at_once_, end - product.first_column);
    kernels_->pack({b + product.first_column * strides.column_stride, strides.row_stride, strides.column_stride},
                   product.k, product.n, scratch);
    kernels_->multiply(product);
    product.first_column += product.n;
  }
}

}  // namespace fractile::kernels
