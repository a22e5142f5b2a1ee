#pragma once

#include <array>

#include "tools/compare/reference.hpp"

namespace fractile {

// A tensor in a few hundred bytes, from which its distance to another of the same size can be estimated.
class Sketch {
 public:
  Sketch() = default;
  explicit Sketch(const TensorView& tensor);

  // 0 for equal tensors and about 1 for unrelated ones, however far their means are from zero.
  double distance_to(const Sketch& other) const;

 private:
  // Each element, less the mean, is added to one of these with a random sign. That keeps L2 distances.
  std::array<float, 128> sums_{};
  double mean_ = 0;
  double variance_ = 0;
};

// The quantised codes that a tensor holds.
struct Codes {
  DType dtype;
  double scale;
  double zero_point;

  Tensor decode(const Tensor& codes) const;
  Tensor encode(const Tensor& floats) const;
  bool has_negatives() const { return zero_point > lowest_value(dtype); }
};

// What a step does, from the least likely to be at fault to the most.
enum class Work { kNone, kArithmetic, kProduct };

// An input of a model, or a tensor that it names. Of one that a loop makes many times, the first.
struct Surveyed {
  std::string name;
  std::string node;         // Empty for an input.
  std::string op;           // Of the step that makes it, which may be the last of several for one node.
  std::string main_op;      // Of the step among those that does the work.
  Work work = Work::kNone;  // Of that step.
  std::vector<std::string> origins;
  DType dtype = DType::kUndefined;
  Shape shape;
  std::optional<Codes> codes;
  Sketch sketch;                 // Of the floats that its codes stand for, if it has any.
  std::optional<Sketch> turned;  // Of the same with the last axis second, in case it holds the channels.
  size_t times = 1;
  bool is_result = false;  // The model returns it, or something that no later tensor stands for.
  std::vector<size_t> inputs;
  std::vector<size_t> readers;

  bool is_input() const { return op.empty(); }
  bool is_real() const { return codes || is_float(dtype); }
};

// How two tensors of two models lie, where one of the models keeps its channels last.
enum class Turn { kNone, kFirstIsChannelsLast, kSecondIsChannelsLast };

Turn turn_between(const Surveyed& first, const Surveyed& second);
double distance_between(const Surveyed& first, const Surveyed& second);
// Gives the second tensor the order of the first.
Tensor turned_to_first(const Tensor& second, Turn turn);

// What one run shows of a model: enough to find its tensors in another, in memory that does not grow with their size.
struct ModelSurvey {
  std::vector<Surveyed> tensors;  // Each comes after its inputs.
  std::map<std::string, size_t> by_name;
  std::map<std::string, size_t> by_output;
  NamedData outputs;

  const Codes* codes_of(const std::string& name) const;
  // Visits the tensors that `start` comes from, and goes on behind those for which `visit` is true.
  void walk_back(size_t start, FunctionRef<bool(size_t)> visit) const;
};

ModelSurvey survey(const ModelRun& run, RunControl control);

}  // namespace fractile
