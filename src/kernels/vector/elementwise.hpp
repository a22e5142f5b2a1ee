#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/platform/threads.hpp"
#include "base/shape.hpp"
#include "kernels/activation.hpp"
#include "kernels/vector/tiling.hpp"

namespace fractile::kernels {

// A row of the table in elementwise-inl.hpp, which has the vector code of each operator under the operator's name.
// Truth values are floats: comparisons give 1 or 0, and Where takes any other value than 0 as true.
struct ElementFunction {
  // What one vector costs: a few instructions, a division or a root, an exponential, or a longer series.
  static constexpr double kSimpleNs = 0.8, kDivisionNs = 2.5, kExponentialNs = 5, kSeriesNs = 10;
  struct Tile {
    std::array<const float*, 3> operands;  // They are dense.
    float* result;
    int64_t count;
  };
  std::string_view name;
  size_t arity;  // An operator of one input gets its alpha and beta as further operands.
  double ns_per_vector;
  void (*run)(Tile);
};

const ElementFunction* find_element_function(std::string_view name);  // Null if there is none.

// A straight-line program over one element of each input. Each method appends steps and returns the number of the
// resulting value. The last value is the output.
class ElementwiseProgram {
 public:
  static constexpr size_t kMaxSteps = 64;

  struct Step {
    enum class Kind { kInput, kConstant, kActivation, kFunction };
    Kind kind = Kind::kInput;
    size_t function = 0;            // Its row in the table, which is the same for every instruction set.
    std::array<int, 3> operands{};  // For kInput, the first is the input's position.
    float constant = 0;
    Activation activation;
    bool is_bool = false;  // For kInput.
  };

  int input(bool is_bool = false);  // The next one: of floats, or of bytes that are true unless 0.
  int constant(float value);
  int apply(std::string_view function, const std::vector<int>& operands);
  int activate(const Activation& activation, int x);
  int power(int x, float exponent);  // Far faster than Pow for 0.5 and for small whole exponents.

  const std::vector<Step>& steps() const { return steps_; }
  int inputs() const { return inputs_; }
  bool keeps_zero() const;  // Whether the output is zero where all inputs are.

 private:
  int append(const Step& step);

  std::vector<Step> steps_;
  int inputs_ = 0;
};

// The last axis holds a block of channels, and the last block along `block_axis` has only `used_lanes` of them.
struct BlockPadding {
  size_t block_axis = 1;
  int64_t used_lanes = 0;
};

struct ElementwiseProblem {
  ElementwiseProgram program;
  Shape shape;
  std::vector<Shape> input_strides;  // In elements, one per axis of `shape`; 0 broadcasts.
  Shape output_strides;
  std::optional<BlockPadding> padding;  // Left zero in the output, which then holds floats.
  bool bool_output = false;
};

// Runs a program in one pass over memory, a tile at a time. With no step but an input it is a strided copy.
class Elementwise {
 public:
  using Routine = void (*)(const ElementwiseProgram::Step&, const float* const* values, float* result, int64_t count);
  // Between floats and floats, or between dense floats and bytes.
  using CopyRoutine = void (*)(const void* from, TileStrides from_strides, void* to, TileStrides to_strides,
                               int64_t rows, int64_t columns);

  Elementwise(const ElementwiseProblem& problem, Threads threads);
  static double estimate_ns(const ElementwiseProblem& problem);  // On one thread.

  // The output may be an input that has the same strides.
  void run(const void* const* inputs, void* output) const;

 private:
  class TileRunner;

  void zero_padding(float* output) const;

  std::vector<ElementwiseProgram::Step> steps_;
  Threads threads_;
  Routine routine_;
  CopyRoutine copy_;
  CopyRoutine widen_;
  CopyRoutine narrow_;  // Null for an output of floats.
  Tiling tiling_;
  // The output's padding lanes, as a view of it.
  int64_t padding_offset_ = 0;
  Shape padding_shape_{0};
  Shape padding_strides_;
};

}  // namespace fractile::kernels
