#include "kernels/vector/elementwise.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/vector/routines.hpp"

namespace fractile::kernels {
namespace {

// The tiles of all values together stay in the first-level cache.
constexpr int64_t kScratchFloats = 5120;
constexpr int64_t kMaxTileFloats = 1024;

using StepKind = ElementwiseProgram::Step::Kind;

double step_ns_per_vector(const ElementwiseProgram::Step& step) {
  using enum Activation::Kind;
  if (step.kind == StepKind::kFunction) return vector_routines().element_functions[step.function].ns_per_vector;
  if (step.kind != StepKind::kActivation) return step.is_bool ? 1 : 0;
  const Activation::Kind kind = step.activation.kind;
  const bool is_exponential = kind == kSigmoid || kind == kTanh || kind == kSilu || kind >= kGelu;
  return is_exponential ? ElementFunction::kExponentialNs : ElementFunction::kSimpleNs;
}

}  // namespace

const ElementFunction* find_element_function(std::string_view name) {
  const std::span<const ElementFunction> functions = vector_routines().element_functions;
  const auto found = std::ranges::find(functions, name, &ElementFunction::name);
  return found != functions.end() ? &*found : nullptr;
}

int ElementwiseProgram::append(const Step& step) {
  steps_.push_back(step);
  return static_cast<int>(steps_.size()) - 1;
}

int ElementwiseProgram::input(bool is_bool) {
  return append({.kind = StepKind::kInput, .operands = {inputs_++}, .is_bool = is_bool});
}

int ElementwiseProgram::constant(float value) { return append({.kind = StepKind::kConstant, .constant = value}); }

int ElementwiseProgram::apply(std::string_view function, const std::vector<int>& operands) {
  const ElementFunction* row = find_element_function(function);
  FRACTILE_ASSERT(row != nullptr && operands.size() == row->arity);
  FRACTILE_ASSERT(std::ranges::min(operands) >= 0 && std::ranges::max(operands) < std::ssize(steps_));
  Step step{StepKind::kFunction, static_cast<size_t>(row - vector_routines().element_functions.data())};
  std::ranges::copy(operands, step.operands.begin());
  return append(step);
}

int ElementwiseProgram::activate(const Activation& activation, int x) {
  return append({.kind = StepKind::kActivation, .operands = {x}, .activation = activation});
}

int ElementwiseProgram::power(int x, float exponent) {
  if (exponent == 1) return activate({}, x);
  if (exponent == 2) return apply("Mul", {x, x});
  if (exponent == 3) return apply("Mul", {power(x, 2), x});
  if (exponent == 4) return power(power(x, 2), 2);
  if (exponent == -1) return apply("Reciprocal", {x});
  if (exponent == -2) return power(power(x, -1), 2);
  if (exponent != 0.5F) return apply("Pow", {x, constant(exponent)});
  // Unlike a square root, a power takes -0 to 0 and -Inf to Inf.
  const int negative_infinity = apply("Equal", {x, constant(-INFINITY)});
  return apply("Where", {negative_infinity, constant(INFINITY), apply("Abs", {apply("Sqrt", {x})})});
}

bool ElementwiseProgram::keeps_zero() const {
  std::vector<float> results(steps_.size());
  std::vector<const float*> values;
  for (const float& result : results) values.push_back(&result);
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (steps_[i].kind != StepKind::kInput) vector_routines().evaluate_step(steps_[i], values.data(), &results[i], 1);
  }
  return results.back() == 0 && !std::signbit(results.back());
}

// Every step sees dense operands. An input that is not dense over the tile is first copied to a buffer, which the
// next tiles reuse for as long as they start at the same address: a broadcast operand costs next to nothing.
class Elementwise::TileRunner {
 public:
  TileRunner(const Elementwise& kernel, const void* const* inputs, void* output)
      : kernel_(kernel), inputs_(inputs), output_(output), row_axis_(kernel.shape_.size() - 2) {
    std::fill_n(buffered_.begin(), kernel.steps_.size(), Buffered{nullptr, 0});
  }

  void run(int64_t begin, int64_t end) {
    Shape tile = kernel_.tile_grid_;
    int64_t rest = begin;
    for (size_t axis = tile.size(); axis-- > 0; rest /= kernel_.tile_grid_[axis]) {
      tile[axis] = rest % kernel_.tile_grid_[axis];
    }
    for (int64_t i = begin; i < end; ++i, next_index(tile, kernel_.tile_grid_)) run_tile(tile);
  }

 private:
  struct Buffered {
    const void* source;
    int64_t count;
  };

  void run_tile(const Shape& tile) {
    corner_ = tile;
    corner_[row_axis_] *= kernel_.tile_rows_;
    corner_.back() *= kernel_.tile_columns_;
    rows_ = std::min(kernel_.tile_rows_, kernel_.shape_[row_axis_] - corner_[row_axis_]);
    columns_ = std::min(kernel_.tile_columns_, kernel_.shape_.back() - corner_.back());

    const Shape& output_strides = kernel_.strides_.back();
    const int64_t offset = offset_of(corner_, output_strides);
    const size_t last = kernel_.steps_.size() - 1;
    for (size_t i = 0; i < last; ++i) values_[i] = evaluate(i, buffer(i));
    const auto write = [&](CopyRoutine copy, auto* output) {
      copy(evaluate(last, buffer(last)), {columns_, 1}, output + offset, tile_strides(output_strides), rows_, columns_);
    };
    if (kernel_.narrow_ != nullptr) {
      write(kernel_.narrow_, static_cast<std::uint8_t*>(output_));
    } else if (is_dense_tile(output_strides)) {
      evaluate(last, static_cast<float*>(output_) + offset);
    } else {
      write(kernel_.copy_, static_cast<float*>(output_));
    }
  }

  const float* evaluate(size_t position, float* result) {
    const ElementwiseProgram::Step& step = kernel_.steps_[position];
    if (step.kind == StepKind::kInput) {
      const Shape& strides = kernel_.strides_[step.operands[0]];
      const void* source = static_cast<const std::byte*>(inputs_[step.operands[0]]) +
                           offset_of(corner_, strides) * (step.is_bool ? 1 : sizeof(float));
      if (!step.is_bool && is_dense_tile(strides)) return static_cast<const float*>(source);
      const CopyRoutine copy = step.is_bool ? kernel_.widen_ : kernel_.copy_;
      if (needs_refill(position, source)) copy(source, tile_strides(strides), result, {columns_, 1}, rows_, columns_);
    } else if (step.kind != StepKind::kConstant || needs_refill(position, nullptr)) {
      kernel_.routine_(step, values_.data(), result, rows_ * columns_);
    }
    return result;
  }

  bool needs_refill(size_t position, const void* source) {
    if (buffered_[position].source == source && buffered_[position].count >= rows_ * columns_) return false;
    buffered_[position] = {source, rows_ * columns_};
    return true;
  }

  TileStrides tile_strides(const Shape& strides) const { return {strides[row_axis_], strides.back()}; }
  bool is_dense_tile(const Shape& strides) const {
    return strides.back() == 1 && (rows_ == 1 || strides[row_axis_] == columns_);
  }
  float* buffer(size_t position) {
    return &scratch_[position * round_up(kernel_.tile_rows_ * kernel_.tile_columns_, kLineFloats)];
  }

  alignas(kAlignment) std::array<float, kScratchFloats> scratch_;
  const Elementwise& kernel_;
  const void* const* inputs_;
  void* output_;
  size_t row_axis_;
  Shape corner_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  // One more than a program's steps, for the copy that the constructor may append.
  std::array<const float*, ElementwiseProgram::kMaxSteps + 1> values_;
  std::array<Buffered, ElementwiseProgram::kMaxSteps + 1> buffered_;
};

Elementwise::Elementwise(const ElementwiseProblem& problem, Threads threads)
    : steps_(problem.program.steps()),
      threads_(threads.for_work(estimate_ns(problem))),
      routine_(vector_routines().evaluate_step),
      copy_(vector_routines().copy_rows),
      widen_(vector_routines().widen_rows),
      narrow_(problem.bool_output ? vector_routines().make_records : nullptr),
      strides_(problem.input_strides.size() + 1) {
  FRACTILE_ASSERT(!steps_.empty() && steps_.size() <= ElementwiseProgram::kMaxSteps);
  FRACTILE_ASSERT(std::ssize(problem.input_strides) == problem.program.inputs());
  if (steps_.back().kind == StepKind::kInput || steps_.back().kind == StepKind::kConstant) {
    steps_.push_back({.kind = StepKind::kActivation, .operands = {static_cast<int>(steps_.size()) - 1}});
  }

  for (size_t axis = 0; axis < problem.shape.size(); ++axis) add_axis(problem, axis);
  while (shape_.size() < 2) {
    shape_.insert(0, 1);
    for (Shape& strides : strides_) strides.insert(0, 1);
  }

  choose_row_axis();

  const size_t row_axis = shape_.size() - 2;
  const int64_t tile_floats = std::min(kMaxTileFloats, kScratchFloats / std::ssize(steps_) / kLineFloats * kLineFloats);
  tile_columns_ = std::clamp<int64_t>(shape_.back(), 1, tile_floats);
  tile_rows_ = tile_floats / tile_columns_;
  tile_grid_ = shape_;
  tile_grid_[row_axis] = ceil_div(shape_[row_axis], tile_rows_);
  tile_grid_.back() = ceil_div(shape_.back(), tile_columns_);

  if (problem.padding && problem.shape.product() > 0) {
    const auto [block_axis, used_lanes] = *problem.padding;
    padding_strides_ = problem.output_strides;
    padding_offset_ = (problem.shape[block_axis] - 1) * padding_strides_[block_axis] + used_lanes;
    padding_shape_ = problem.shape;
    padding_shape_[block_axis] = 1;
    padding_shape_.back() -= used_lanes;
    FRACTILE_ASSERT(padding_strides_.back() == 1 && padding_shape_.back() >= 0);
  }
}

// Merges the axis into the previous one if every operand steps through both as through one.
void Elementwise::add_axis(const ElementwiseProblem& problem, size_t axis) {
  const int64_t extent = problem.shape[axis];
  if (extent == 1) return;
  const auto stride = [&](size_t operand) {
    return (operand < problem.input_strides.size() ? problem.input_strides[operand] : problem.output_strides)[axis];
  };
  bool merges = !shape_.empty();
  for (size_t i = 0; merges && i < strides_.size(); ++i) merges = strides_[i].back() == stride(i) * extent;
  if (!merges) {
    shape_.push_back(1);
    for (Shape& strides : strides_) strides.push_back(0);
  }
  shape_.back() *= extent;
  for (size_t i = 0; i < strides_.size(); ++i) strides_[i].back() = stride(i);
}

// Where the last two axes would make tiny tiles, the longest other axis supplies the rows.
void Elementwise::choose_row_axis() {
  constexpr int64_t kLeastTileFloats = 128;
  const size_t row_axis = shape_.size() - 2;
  if (shape_.product(row_axis) >= kLeastTileFloats) return;
  const size_t longest = std::max_element(shape_.begin(), shape_.end() - 1) - shape_.begin();
  if (shape_[longest] < 2 * shape_[row_axis]) return;
  std::swap(shape_[longest], shape_[row_axis]);
  for (Shape& strides : strides_) std::swap(strides[longest], strides[row_axis]);
}

double Elementwise::estimate_ns(const ElementwiseProblem& problem) {
  const auto size = static_cast<double>(problem.shape.product());
  double floats = size;
  for (const Shape& strides : problem.input_strides) {
    double distinct = 1;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (strides[axis] != 0) distinct *= static_cast<double>(problem.shape[axis]);
    }
    floats += distinct;
  }
  double vector_ns = 0;
  for (const ElementwiseProgram::Step& step : problem.program.steps()) vector_ns += step_ns_per_vector(step);
  return streaming_ns(floats, vector_ns * size / float_lanes());
}

void Elementwise::run(const void* const* inputs, void* output) const {
  if (tile_grid_.product() == 0) return;
  threads_.run_ranges(tile_grid_.product(), 1,
                      [&](int64_t begin, int64_t end, int) { TileRunner(*this, inputs, output).run(begin, end); });
  zero_padding(static_cast<float*>(output));
}

void Elementwise::zero_padding(float* output) const {
  if (padding_shape_.product() == 0) return;
  const float zero = 0;
  const size_t row_axis = padding_shape_.size() - 2;
  const Shape planes = padding_shape_.slice(0, row_axis);
  Shape plane = Shape::filled(row_axis, 0);
  do {
    copy_(&zero, {0, 0}, output + padding_offset_ + offset_of(plane, padding_strides_), {padding_strides_[row_axis], 1},
          padding_shape_[row_axis], padding_shape_.back());
  } while (next_index(plane, planes));
}

}  // namespace fractile::kernels
