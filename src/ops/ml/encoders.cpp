// Operators that look categories up in a table.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <type_traits>

#include "ir/text.hpp"
#include "ops/ml/key_positions.hpp"
#include "ops/ml/scores.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

// Gives the value at the position of each element among the keys, or else the fallback.
struct Lookup : Named<"fractile.Lookup"> {
  Tensor keys;
  Tensor values;
  Tensor fallback;
  KeyPositions positions;

  Lookup(const Tensor& keys, Tensor values, Tensor fallback)
      : keys(keys), values(std::move(values)), fallback(std::move(fallback)), positions(keys) {}

  Traits traits() const override { return {.takes_strings = true}; }
  // It is in no registry, so these are only ever written out.
  void attributes(AttributeVisitor& visit) override {
    visit("keys", keys);
    visit("values", values);
    visit("default", fallback);
  }

  void infer(Inference& facts) const override {
    positions.require_comparable(facts.dtype(0));
    if (keys.size() != values.size()) throw invalid_model("it has {} keys and {} values", keys.size(), values.size());
    if (fallback.size() != 1 || fallback.dtype() != values.dtype())
      throw invalid_model("its default must be one {}, but is {}", values.dtype(), fallback);
    facts.set_dtype(0, values.dtype());
    facts.set(0, values.dtype(), facts.shape(0));
  }

  void reference(Evaluation& tensors) const override {
    const size_t bytes = size_of(values.dtype());
    const auto* table = static_cast<const std::byte*>(values.data());
    const void* absent = fallback.data();
    std::byte* y = tensors.output(0).bytes();
    const auto found = positions.find(tensors.input(0), tensors);
    // A copy of a constant size needs no call.
    const auto copy_all = [&](auto size) {
      for (size_t i = 0; i < found.size(); ++i)
        std::memcpy(y + i * size, found[i] >= 0 ? table + found[i] * size : absent, size);
    };
    if (bytes == 4) return copy_all(std::integral_constant<size_t, 4>());
    bytes == 8 ? copy_all(std::integral_constant<size_t, 8>()) : copy_all(bytes);
  }
};

Values look_up(Builder& builder, Value* x, const Tensor& keys, const Tensor& values, const Tensor& fallback) {
  return builder.add_multi(std::make_shared<Lookup>(keys, values, fallback), {x}, 1);
}

// What stands for a key that is not found, by the type of the values.
struct Defaults {
  std::string string = "_Unused";
  int64_t integer = -1;
  float number = -0.0F;

  void visit(AttributeVisitor& visit) {
    visit("default_string", string);
    visit("default_int64", integer);
    visit("default_float", number);
  }
  Tensor of(DType dtype) const {
    if (dtype == DType::kString) return string_constant({}, std::vector{string});
    return is_float(dtype) ? make_tensor<float>({}, {number}, dtype) : make_tensor<int64_t>({}, {integer}, dtype);
  }
};

// From strings to integers, or back if the input holds integers.
Values map_categories(Builder& builder, Value* x, const std::vector<std::string>& names,
                      const std::vector<int64_t>& numbers, const Defaults& defaults) {
  Tensor keys = string_constant({std::ssize(names)}, names);
  Tensor values = make_tensor({std::ssize(numbers)}, numbers);
  if (x->dtype() != DType::kString) std::swap(keys, values);
  return look_up(builder, x, keys, values, defaults.of(values.dtype()));
}

struct CategoryMapper : Composite<"ai.onnx.ml.CategoryMapper", 1, 1> {
  std::vector<std::string> names;
  std::vector<int64_t> numbers;
  Defaults defaults;

  void attributes(AttributeVisitor& visit) override {
    visit("cats_strings", names);
    visit("cats_int64s", numbers);
    defaults.visit(visit);
  }
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    return map_categories(builder, inputs[0], names, numbers, defaults);
  }
};

struct LabelEncoder : Composite<"ai.onnx.ml.LabelEncoder", 1, 1> {
  // In one of four attributes whose names start alike.
  struct List {
    std::optional<std::vector<std::string>> strings;
    std::optional<std::vector<int64_t>> integers;
    std::optional<std::vector<float>> floats;
    Tensor given;

    void visit(AttributeVisitor& visit, const std::string& name) {
      visit(name + "_strings", strings);
      visit(name + "_int64s", integers);
      visit(name + "_floats", floats);
      visit(name + "_tensor", given);
    }
    Tensor tensor(std::string_view name) const {
      if (strings) return string_constant({std::ssize(*strings)}, *strings);
      if (integers) return make_tensor({std::ssize(*integers)}, *integers);
      if (floats) return make_tensor({std::ssize(*floats)}, *floats);
      return given ? given : throw invalid_model("it has no {}", name);
    }
  };

  List keys;
  List values;
  Defaults defaults;
  Tensor given_default;
  std::optional<std::vector<std::string>> classes;  // In opset 1.

  void attributes(AttributeVisitor& visit) override {
    keys.visit(visit, "keys");
    values.visit(visit, "values");
    defaults.visit(visit);
    visit("default_tensor", given_default);
    visit("classes_strings", classes);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    if (classes) {
      std::vector<int64_t> numbers(classes->size());
      std::iota(numbers.begin(), numbers.end(), 0);
      return map_categories(builder, inputs[0], *classes, numbers, defaults);
    }
    Tensor known = keys.tensor("keys");
    // An integer key must not catch a fraction.
    if (is_float(inputs[0]->dtype()) && is_integer(known.dtype())) known = converted(known, DType::kFloat64);
    const Tensor results = values.tensor("values");
    return look_up(builder, inputs[0], known, results, given_default ? given_default : defaults.of(results.dtype()));
  }
};

struct OneHotEncoder : Named<"ai.onnx.ml.OneHotEncoder"> {
  Labels categories;
  bool zeros = true;  // Whether an unknown category gives zeros, and not an error.
  std::optional<KeyPositions> positions;

  Traits traits() const override { return {.takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override {
    categories.visit(visit, "cats_strings", "cats_int64s");
    visit("zeros", zeros);
    if (visit.is_reading()) positions.emplace(categories.tensor());
  }

  void infer(Inference& facts) const override {
    positions->require_comparable(facts.dtype(0));
    facts.set_dtype(0, DType::kFloat32);
    Dims shape = facts.shape(0);
    shape.emplace_back(static_cast<int64_t>(categories.size()));
    facts.set(0, DType::kFloat32, std::move(shape));
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    const auto found = positions->find(x, tensors);
    const auto values = is_float(x.dtype) ? tensors.read<double>(0) : std::span<const double>();
    const auto y = tensors.write<float>(0);
    const size_t count = categories.size();
    std::ranges::fill(y, 0.0F);
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i] >= 0 && (values.empty() || !std::isnan(values[i]))) {
        y[i * count + found[i]] = 1;
      } else if (!zeros) {
        throw invalid_argument("element {} is the unknown category {}", i,
                               elements_text(Tensor::borrow(x.dtype, {}, x.bytes() + i * size_of(x.dtype))));
      }
    }
  }
};

}  // namespace

void register_encoders_ops(OpRegistry& registry) { registry.add<CategoryMapper, LabelEncoder, OneHotEncoder>(); }

}  // namespace fractile
