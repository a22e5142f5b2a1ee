// Operators on tensors and matrices that converters take from the com.microsoft domain where ONNX has, or had, none.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/nn/conv.hpp"
#include "ops/operands.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

// The distance from each row of A to each row of B.
struct CDist : Composite<"com.microsoft.CDist", 2, 2> {
  enum class Metric { kSquared, kEuclidean };
  Metric metric = Metric::kSquared;

  void attributes(AttributeVisitor& visit) override { visit("metric", metric, {"sqeuclidean", "euclidean"}); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* a = make.input(0, 2);
    Value* b = make.input(1, 2);
    const auto norms = [&](Value* x, int keepdims) {
      return make("ReduceSumSquare", {x, make.ints({1})}, {{"keepdims", keepdims}});
    };
    Value* partial = make("Gemm", {a, b, norms(b, 0)}, {{"alpha", -2.0F}, {"transB", 1}});
    // Rounding can take a square just below zero.
    Value* squares = make("Relu", {make.plus(partial, norms(a, 1))});
    return {metric == Metric::kEuclidean ? make("Sqrt", {squares}) : squares};
  }
};

// Of each matrix. One that is singular gives Inf or NaN.
struct Inverse : Named<"com.microsoft.Inverse"> {
  void infer(Inference& facts) const override {
    require_float(facts, 0);
    const Dims& x = facts.shape(0);
    if (x.size() < 2 || differ(x.back(), x[x.size() - 2]))
      throw invalid_model("the input must hold square matrices, but is {}", facts.fact(0));
    facts.set(0, facts.dtype(0), x);
  }

  // Gauss-Jordan elimination in place, with partial pivoting.
  static void invert(double* matrix, std::span<int64_t> pivots) {
    const int64_t n = std::ssize(pivots);
    for (int64_t k = 0; k < n; ++k) {
      pivots[k] = k;
      for (int64_t i = k + 1; i < n; ++i) {
        if (std::abs(matrix[i * n + k]) > std::abs(matrix[pivots[k] * n + k])) pivots[k] = i;
      }
      double* top = matrix + k * n;
      if (pivots[k] != k) std::swap_ranges(top, top + n, matrix + pivots[k] * n);
      const double scale = 1 / std::exchange(top[k], 1);
      for (int64_t j = 0; j < n; ++j) top[j] *= scale;
      for (double* row = matrix; row < matrix + n * n; row += n) {
        if (row == top) continue;
        const double factor = std::exchange(row[k], 0);
        for (int64_t j = 0; j < n; ++j) row[j] -= factor * top[j];
      }
    }
    for (double* row = matrix; row < matrix + n * n; row += n) {
      for (int64_t k = n - 1; k >= 0; --k) std::swap(row[k], row[pivots[k]]);
    }
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    const auto y = tensors.write<double>(0);
    if (y.empty()) return;
    const auto pivots = tensors.scratch<int64_t>(x.shape.back());
    convert(x.dtype, x.data, DType::kFloat64, y.data(), x.size());
    for (size_t first = 0; first < y.size(); first += pivots.size() * pivots.size()) invert(&y[first], pivots);
  }
};

// Windows along one axis. Their elements are a new last axis.
struct UnfoldTensor : Composite<"com.microsoft.UnfoldTensor", 1, 1> {
  int64_t dim = -1;
  int64_t size = 0;
  int64_t step = 1;

  void attributes(AttributeVisitor& visit) override {
    visit("dim", dim);
    visit.required("size", size);
    visit("step", step);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    if (size < 1 || step < 1) throw invalid_model("the size {} and the step {} must be positive", size, step);
    Value* x = inputs[0];
    const auto axis = static_cast<int64_t>(resolve_axis(dim, x->rank()));
    // There is always a first window, so the Gather refuses one that is longer than the axis.
    Value* slack = make("Max", {make("Sub", {make.extent(x, axis), make.integer(size)}), make.integer(0)});
    const auto range = [&](Value* end, int64_t delta) {
      return make("Range", {make.integer(0), end, make.integer(delta)});
    };
    Value* starts = range(make("Squeeze", {make.plus(slack, make.integer(1))}), step);
    Value* indices = make.plus(make.unsqueeze(starts, {1}), range(make.integer(size), 1));
    std::vector<int64_t> order(x->rank() + 1);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
    return {make.transpose(make("Gather", {x, indices}, {{"axis", axis}}), order)};
  }
};

// The cheapest path through a matrix of costs, from its first element to its last, as [2, steps].
struct DynamicTimeWarping : Named<"com.microsoft.DynamicTimeWarping"> {
  Traits traits() const override { return {.kind = Traits::Kind::kDynamic}; }

  void infer(Inference& facts) const override {
    facts.set(0, DType::kInt32, {2, Dim::unknown()});
    if (!facts.fact(0).is_tensor()) throw invalid_model("input 0 must be a tensor, but is {}", facts.fact(0));
    require_float(facts, 0);
  }

  void reference(Evaluation& tensors) const override {
    enum class Move : std::uint8_t { kBoth, kDown, kRight };
    const Shape& shape = tensors.input(0).shape;
    if (shape.size() != 2 && (shape.size() != 3 || shape[0] != 1))
      throw invalid_model("the costs must be one matrix, but have the shape {}", shape);
    const auto costs = tensors.read<float>(0);
    const int64_t columns = costs.empty() ? 0 : shape.back();
    const int64_t rows = costs.empty() ? 0 : shape[shape.size() - 2];
    std::vector<Move> moves(costs.size());
    std::vector<float> totals(columns + 1, HUGE_VALF);  // Of the row before, after a column of Inf.
    for (int64_t i = 0; i < rows; ++i) {
      float diagonal = i == 0 ? 0 : HUGE_VALF;
      for (int64_t j = 0; j < columns; ++j) {
        const float above = totals[j + 1];
        const float left = totals[j];
        // Whisper's rule for ties.
        const Move move = diagonal < above && diagonal < left ? Move::kBoth
                          : above < diagonal && above < left  ? Move::kDown
                                                              : Move::kRight;
        moves[i * columns + j] = move;
        totals[j + 1] = costs[i * columns + j] + (move == Move::kBoth ? diagonal : move == Move::kDown ? above : left);
        diagonal = above;
      }
    }
    std::vector<std::pair<int64_t, int64_t>> path;
    for (int64_t i = rows - 1, j = columns - 1; i >= 0 && j >= 0;) {
      path.emplace_back(i, j);
      const Move move = moves[i * columns + j];
      if (move != Move::kRight) --i;
      if (move != Move::kDown) --j;
    }
    auto* y = static_cast<std::int32_t*>(tensors.allocate(0, DType::kInt32, {2, std::ssize(path)}).data);
    for (size_t step = 0; step < path.size(); ++step) {
      y[step] = static_cast<std::int32_t>(path[path.size() - 1 - step].first);
      y[path.size() + step] = static_cast<std::int32_t>(path[path.size() - 1 - step].second);
    }
  }
};

struct ConvTransposeWithDynamicPads : Composite<"com.microsoft.ConvTransposeWithDynamicPads", 2, 4> {
  ConvTranspose conv;

  void attributes(AttributeVisitor& visit) override { conv.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* y = builder.add(conv, {inputs[0], inputs[1], make.input(3)});
    Value* pads = make.input(2, 1);
    if (pads == nullptr || conv.window.auto_pad != Window::AutoPad::kNotSet) return {y};
    std::vector<int64_t> axes(y->rank() - 2);
    std::iota(axes.begin(), axes.end(), 2);
    return {make("Pad", {y, make("Neg", {pads}), nullptr, make.ints(axes)})};
  }
};

}  // namespace

void register_microsoft_tensors_ops(OpRegistry& registry) {
  registry.add<CDist, Inverse, UnfoldTensor, DynamicTimeWarping, ConvTransposeWithDynamicPads>();
}

}  // namespace fractile
