// Operators that make a map, or make a tensor of one.
#include <algorithm>
#include <cstring>
#include <map>
#include <optional>

#include "ops/ml/key_positions.hpp"
#include "ops/ml/scores.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"
#include "ops/text/spelled_numbers.hpp"

namespace fractile {
namespace {

constexpr Traits kReadsMap{.kind = Traits::Kind::kDynamic, .takes_maps = true};

void require_map(const Inference& facts) {
  if (!facts.fact(0).is_map() || facts.fact(0).is_sequence)
    throw invalid_model("the input must be a map, but is {}", facts.fact(0));
}

// Its maps have their keys in ascending order, as those of ONNX Runtime do. Of equal labels the last counts.
struct ZipMap : Named<"ai.onnx.ml.ZipMap"> {
  Labels labels;
  Tensor keys;
  std::vector<int64_t> columns;  // Of each key.

  Traits traits() const override { return {.kind = Traits::Kind::kDynamic}; }
  void attributes(AttributeVisitor& visit) override {
    labels.visit(visit, "classlabels_strings", "classlabels_int64s");
    if (!visit.is_reading()) return;
    keys = Labels{sorted_keys(labels.strings), sorted_keys(labels.integers)}.tensor();
  }

  template <class T>
  std::vector<T> sorted_keys(const std::vector<T>& given) {
    std::map<T, int64_t> column_of;
    for (int64_t column = 0; column < std::ssize(given); ++column) column_of[given[column]] = column;
    std::vector<T> sorted;
    for (const auto& [key, column] : column_of) {
      sorted.push_back(key);
      columns.push_back(column);
    }
    return sorted;
  }

  void infer(Inference& facts) const override {
    require_float(facts, 0);
    facts.set_fact(0, {.dtype = DType::kFloat32, .is_sequence = true, .key_dtype = keys.dtype()});
    if (!facts.fact(0).is_tensor() || facts.rank(0) < 1 || facts.rank(0) > 2 ||
        differ(facts.shape(0).back(), static_cast<int64_t>(labels.size())))
      throw invalid_model("the input must be rows of {} scores, but is {}", labels.size(), facts.fact(0));
  }

  void reference(Evaluation& tensors) const override {
    const auto x = tensors.read<float>(0);
    const size_t width = labels.size();
    const Tensor values(DType::kFloat32, {static_cast<int64_t>(x.size() / width), std::ssize(columns)});
    auto* y = static_cast<float*>(values.data());
    for (size_t first = 0; first < x.size(); first += width) {
      for (const int64_t column : columns) *y++ = x[first + column];
    }
    tensors.dynamic().outputs[0] = Map{keys, values};
  }
};

struct DictVectorizer : Named<"ai.onnx.ml.DictVectorizer"> {
  Labels labels;
  std::optional<KeyPositions> positions;

  Traits traits() const override { return kReadsMap; }
  void attributes(AttributeVisitor& visit) override {
    labels.visit(visit, "string_vocabulary", "int64_vocabulary");
    if (visit.is_reading()) positions.emplace(labels.tensor());
  }
  int64_t width() const { return static_cast<int64_t>(labels.size()); }

  void infer(Inference& facts) const override {
    require_map(facts);
    positions->require_comparable(facts.fact(0).key_dtype);
    facts.set(0, facts.dtype(0), {1, width()});
  }

  void reference(Evaluation& tensors) const override {
    const auto [keys, values] = tensors.dynamic().inputs[0].map();
    const TensorView& y = tensors.allocate(0, values.dtype(), {1, width()});
    const size_t bytes = size_of(y.dtype);
    fill_with(y, nullptr);
    const std::byte* value = view_of(values).bytes();
    for (const int64_t position : positions->find(view_of(keys), tensors)) {
      if (position >= 0) std::memcpy(y.bytes() + position * bytes, value, bytes);
      value += bytes;
    }
  }
};

// Dense, it gives the values in the order of their keys. Sparse, it gives each at the position that its key names.
struct CastMap : Named<"ai.onnx.ml.CastMap"> {
  enum class To { kFloat, kString, kInt64 };
  enum class Form { kDense, kSparse };
  To to = To::kFloat;
  Form form = Form::kDense;
  int64_t max_map = 1;

  Traits traits() const override { return kReadsMap; }
  void attributes(AttributeVisitor& visit) override {
    visit("cast_to", to, {"TO_FLOAT", "TO_STRING", "TO_INT64"});
    visit("map_form", form, {"DENSE", "SPARSE"});
    visit("max_map", max_map);
  }
  DType dtype() const {
    return to == To::kFloat ? DType::kFloat32 : to == To::kString ? DType::kString : DType::kInt64;
  }

  void infer(Inference& facts) const override {
    require_map(facts);
    if (!is_integer(facts.fact(0).key_dtype))
      throw invalid_model("the keys must be integers, but the input is {}", facts.fact(0));
    facts.set(0, dtype(), {1, form == Form::kSparse ? Dim(max_map) : Dim::unknown()});
  }

  void reference(Evaluation& tensors) const override {
    const auto [keys, values] = tensors.dynamic().inputs[0].map();
    const std::vector<int64_t> numbers = to_vector<int64_t>(keys);
    std::vector<int64_t> sorted = numbers;
    std::ranges::sort(sorted);
    const Tensor cast = cast_values(values, tensors);
    const TensorView& y = tensors.allocate(0, dtype(), {1, form == Form::kSparse ? max_map : keys.size()});
    const StringRef zero = to == To::kString ? tensors.new_string("0.f") : StringRef();  // As ONNX Runtime pads.
    fill_with(y, &zero);
    const size_t bytes = size_of(y.dtype);
    for (size_t i = 0; i < numbers.size(); ++i) {
      const int64_t position =
          form == Form::kSparse ? numbers[i] : std::ranges::lower_bound(sorted, numbers[i]) - sorted.begin();
      if (position < 0) throw invalid_argument("the key {} is negative", position);
      if (position < y.size()) std::memcpy(y.bytes() + position * bytes, view_of(cast).bytes() + i * bytes, bytes);
    }
  }

  Tensor cast_values(const Tensor& values, Evaluation& tensors) const {
    if ((values.dtype() == DType::kString) == (to == To::kString)) return converted(values, dtype());
    Tensor cast(dtype(), values.shape());
    if (to != To::kString) {
      parse_numbers(view_of(values), view_of(cast));
      return cast;
    }
    const std::vector<double> numbers = to_vector<double>(values);
    std::ranges::transform(numbers, strings_in(view_of(cast)).begin(),
                           [&](double x) { return tensors.new_string(text("{:f}", x)); });
    return cast;
  }
};

}  // namespace

void register_maps_ops(OpRegistry& registry) { registry.add<ZipMap, DictVectorizer, CastMap>(); }

}  // namespace fractile
