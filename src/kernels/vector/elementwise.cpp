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

// A program that ends in an input or a constant gets a step that copies it.
std::vector<ElementwiseProgram::Step> steps_to_run(const ElementwiseProgram& program) {
  std::vector<ElementwiseProgram::Step> steps = program.steps();
  FRACTILE_ASSERT(!steps.empty() && steps.size() <= ElementwiseProgram::kMaxSteps);
  if (steps.back().kind == StepKind::kInput || steps.back().kind == StepKind::kConstant)
    steps.push_back({.kind = StepKind::kActivation, .operands = {static_cast<int>(steps.size()) - 1}});
  return steps;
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

// Every step sees dense operands. An input that is not dense over the tile is first copied to a buffer.
class Elementwise::TileRunner {
 public:
  TileRunner(const Elementwise& kernel, const void* const* inputs, void* output)
      : kernel_(kernel), tiling_(kernel.tiling_), inputs_(inputs), output_(output) {
    std::fill_n(buffered_.begin(), kernel.steps_.size(), BufferedTile{nullptr, 0});
  }

  void run(const Tiling::Tile& tile) {
    const int64_t offset = tiling_.offset(tile, tiling_.output());
    const size_t last = kernel_.steps_.size() - 1;
    for (size_t i = 0; i < last; ++i) values_[i] = evaluate(tile, i, buffer(i));
    const auto write = [&](CopyRoutine copy, auto* output) {
      copy(evaluate(tile, last, buffer(last)), {tile.columns, 1}, output + offset, tiling_.strides(tiling_.output()),
           tile.rows, tile.columns);
    };
    if (kernel_.narrow_ != nullptr) {
      write(kernel_.narrow_, static_cast<std::uint8_t*>(output_));
    } else if (tiling_.is_dense(tile, tiling_.output())) {
      evaluate(tile, last, static_cast<float*>(output_) + offset);
    } else {
      write(kernel_.copy_, static_cast<float*>(output_));
    }
  }

 private:
  const float* evaluate(const Tiling::Tile& tile, size_t position, float* result) {
    const ElementwiseProgram::Step& step = kernel_.steps_[position];
    if (step.kind == StepKind::kInput) {
      const size_t input = step.operands[0];
      const void* source = static_cast<const std::byte*>(inputs_[input]) +
                           tiling_.offset(tile, input) * (step.is_bool ? 1 : sizeof(float));
      if (!step.is_bool && tiling_.is_dense(tile, input)) return static_cast<const float*>(source);
      const CopyRoutine copy = step.is_bool ? kernel_.widen_ : kernel_.copy_;
      if (buffered_[position].needs_refill(source, tile.size()))
        copy(source, tiling_.strides(input), result, {tile.columns, 1}, tile.rows, tile.columns);
    } else if (step.kind != StepKind::kConstant || buffered_[position].needs_refill(nullptr, tile.size())) {
      kernel_.routine_(step, values_.data(), result, tile.size());
    }
    return result;
  }

  float* buffer(size_t position) { return &scratch_[position * round_up(tiling_.largest_size(), kLineFloats)]; }

  alignas(kAlignment) std::array<float, kScratchFloats> scratch_;
  const Elementwise& kernel_;
  const Tiling& tiling_;
  const void* const* inputs_;
  void* output_;
  // One more than a program's steps, for the copy that steps_to_run() may append.
  std::array<const float*, ElementwiseProgram::kMaxSteps + 1> values_;
  std::array<BufferedTile, ElementwiseProgram::kMaxSteps + 1> buffered_;
};

Elementwise::Elementwise(const ElementwiseProblem& problem, Threads threads)
    : steps_(steps_to_run(problem.program)),
      threads_(threads.for_work(estimate_ns(problem))),
      routine_(vector_routines().evaluate_step),
      copy_(vector_routines().copy_rows),
      widen_(vector_routines().widen_rows),
      narrow_(problem.bool_output ? vector_routines().make_records : nullptr),
      tiling_(problem.shape, problem.input_strides, problem.output_strides,
              std::min(kMaxTileFloats, kScratchFloats / std::ssize(steps_) / kLineFloats * kLineFloats)) {
  FRACTILE_ASSERT(std::ssize(problem.input_strides) == problem.program.inputs());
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
  if (tiling_.count() == 0) return;
  threads_.run_ranges(tiling_.count(), 1, [&](int64_t begin, int64_t end, int) {
    TileRunner runner(*this, inputs, output);
    tiling_.for_each(begin, end, [&](const Tiling::Tile& tile) { runner.run(tile); });
  });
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
