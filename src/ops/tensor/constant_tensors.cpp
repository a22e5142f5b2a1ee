// Operators that make a tensor from a few numbers.
#include <cmath>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

struct ConstantOfShape : Named<"ConstantOfShape"> {
  Tensor value = zeros(DType::kFloat32, {1});

  Traits traits() const override { return {.shape_inputs = 0b1}; }
  void attributes(AttributeVisitor& visit) override { visit("value", value); }

  void infer(Inference& facts) const override {
    if (value.size() != 1) throw invalid_model("attribute \"value\" must have one element, but is {}", value);
    facts.set_dtype(0, value.dtype());
    facts.set(0, value.dtype(), listed_shape(facts, 0));
  }

  void reference(Evaluation& tensors) const override { fill_with(tensors.output(0), value.data()); }
};

// Inputs: start, limit, delta.
struct Range : Named<"Range"> {
  Traits traits() const override { return {.min_inputs = 3, .max_inputs = 3, .shape_inputs = 0b111}; }
  // Each element is computed on its own in double, which is at least what any stash_type asks for.
  void attributes(AttributeVisitor& visit) override { visit.ignore("stash_type"); }

  void infer(Inference& facts) const override {
    for (size_t input = 0; input < 3; ++input) {
      require_dtype(facts, input, facts.dtype(0));
      require_element_count(facts, input, 1);
    }
    const std::optional<Dim> count = is_float(facts.dtype(0)) ? float_count(facts) : integer_count(facts);
    facts.set(0, facts.dtype(0), {count ? *count : Dim::unknown()});
  }

  void reference(Evaluation& tensors) const override {
    if (is_float(tensors.input(0).dtype)) return count_up<double>(tensors);
    count_up<int64_t>(tensors);
  }

  template <class T>
  static void count_up(Evaluation& tensors) {
    const T start = tensors.scalar<T>(0);
    const T delta = tensors.scalar<T>(2);
    const auto y = tensors.write<T>(0);
    for (size_t i = 0; i < y.size(); ++i) y[i] = start + static_cast<T>(i) * delta;
  }

  static std::optional<Dim> integer_count(const Inference& facts) {
    const std::optional<Dims> start = known_integers(facts, 0);
    const std::optional<Dims> limit = known_integers(facts, 1);
    const std::optional<Dims> delta = known_integers(facts, 2);
    if (!start || !limit || !delta || !delta->front().is_constant()) return std::nullopt;
    const Dim& step = delta->front();
    if (step == 0) throw invalid_model("the step of a range is zero");
    const Dim distance = limit->front() - start->front();
    return step.value() > 0 ? ceil_div(max(distance, 0), step) : ceil_div(max(0 - distance, 0), 0 - step);
  }

  static std::optional<Dim> float_count(const Inference& facts) {
    if (!facts.fact(0).constant || !facts.fact(1).constant || !facts.fact(2).constant) return std::nullopt;
    const auto scalar = [&](size_t input) { return to_vector<double>(facts.constant(input))[0]; };
    const double count = std::ceil((scalar(1) - scalar(0)) / scalar(2));
    if (!std::isfinite(count)) {
      throw invalid_model("a range from {} to {} in steps of {} has no length", scalar(0), scalar(1), scalar(2));
    }
    if (count > limits::kTensorBytes) throw unsupported("a range of {} elements is past the limit on size", count);
    return static_cast<int64_t>(std::max(count, 0.0));
  }
};

// Inputs: indices, depth, [off, on].
struct OneHot : Named<"OneHot"> {
  int64_t axis = -1;

  Traits traits() const override {
    return {.min_inputs = 3, .max_inputs = 3, .shape_inputs = 0b10, .takes_strings = true};
  }
  void attributes(AttributeVisitor& visit) override { visit("axis", axis); }

  void infer(Inference& facts) const override {
    facts.set_dtype(0, facts.dtype(2));
    require_element_count(facts, 1, 1);
    require_element_count(facts, 2, 2);
    const Fact& depth = facts.fact(1);
    Dims shape = facts.shape(0);
    shape.insert(shape.begin() + static_cast<int64_t>(resolve_axis(axis, shape.size() + 1)),
                 depth.constant ? to_vector<int64_t>(depth.constant)[0]
                 : depth.values ? depth.values->front()
                                : Dim::unknown());
    facts.set(0, facts.dtype(2), std::move(shape));
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& y = tensors.output(0);
    if (y.size() == 0) return;
    const auto [outer, depth, inner] = AxisSplit(y.shape, resolve_axis(axis, y.rank()));
    const size_t element_bytes = size_of(y.dtype);
    const std::byte* off = tensors.input(2).bytes();
    fill_with(y, off);
    const auto indices = tensors.read<int64_t>(0);
    const int64_t lowest = is_unsigned_integer(tensors.input(0).dtype) ? 0 : -depth;
    for (int64_t row = 0; row < outer; ++row) {
      for (int64_t column = 0; column < inner; ++column) {
        const int64_t index = indices[row * inner + column];
        if (index < lowest || index >= depth) continue;
        const int64_t position = (row * depth + (index < 0 ? index + depth : index)) * inner + column;
        copy_bytes(y.bytes() + position * element_bytes, off + element_bytes, element_bytes);
      }
    }
  }
};

struct EyeLike : Named<"EyeLike"> {
  std::optional<DType> dtype;
  int64_t k = 0;

  void attributes(AttributeVisitor& visit) override {
    visit("dtype", dtype);
    visit("k", k);
  }

  void infer(Inference& facts) const override {
    facts.set(0, dtype.value_or(facts.dtype(0)), facts.shape_of_rank(0, 2));
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& y = tensors.output(0);
    const int64_t rows = y.shape[0];
    const int64_t columns = y.shape[1];
    fill_with(y, nullptr);
    if (k <= -rows || k >= columns) return;
    const double one = 1;
    for (int64_t row = std::max<int64_t>(-k, 0); row < std::min(rows, columns - k); ++row) {
      convert(DType::kFloat64, &one, y.dtype, y.bytes() + (row * columns + row + k) * size_of(y.dtype), 1);
    }
  }
};

}  // namespace

void register_constant_tensors_ops(OpRegistry& registry) { registry.add<ConstantOfShape, Range, OneHot, EyeLike>(); }

}  // namespace fractile
