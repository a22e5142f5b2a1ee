#pragma once

#include <atomic>

#include "frontends/front_end.hpp"

// A lower precision rounds a layer's weights after the passes have scaled and joined them. A plan stores the
// rounded codes, and says how they follow from the model's own weights. A release whose passes come to the same layer
// takes the codes as they are, and any other can work the model's weights out again, to within that rounding.
namespace fractile {

// A layer's weights as a matrix with one row for each output. The parts give its rows in turn, and each row is then
// multiplied by a number of its own.
struct WeightFormula {
  struct Part {
    std::string location;  // Of one of the model's weights.
    int64_t outputs = 0;
    bool is_transposed = false;  // That weight has a column for each output, not a row.

    bool operator==(const Part&) const = default;
  };

  Encoding encoding;     // It names no axis.
  int64_t channels = 0;  // A row has channels * taps elements.
  int64_t taps = 0;
  std::vector<Part> parts;
  std::vector<float> multipliers;

  bool operator==(const WeightFormula&) const = default;
};

struct NarrowedWeight {
  WeightFormula formula;
  EncodedWeight encoded;
  std::vector<WeightFormula::Part> copies;  // Other weights of the model that hold the same rows as its only part.
  mutable std::atomic<bool> was_decoded = false;
};

// Takes the place of one of the model's weights in a graph.
struct StandIn : Named<"fractile.StandIn"> {
  std::string location;
  DType dtype = DType::kUndefined;
  std::vector<int64_t> shape;
  std::function<void(const TensorView&)> fill;
  std::shared_ptr<const NarrowedWeight> stored;  // Null while a plan is being made.
  std::function<bool(const StandIn& other, bool is_transposed)> is_copy_of;

  StandIn(std::string location, DType dtype, const Shape& shape, decltype(fill) fill, decltype(stored) stored = nullptr)
      : location(std::move(location)),
        dtype(dtype),
        shape(shape.begin(), shape.end()),
        fill(std::move(fill)),
        stored(std::move(stored)) {}

  Traits traits() const override { return {0, 0}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override { facts.set(0, dtype, Dims(shape.begin(), shape.end())); }
  void reference(Evaluation& tensors) const override { fill(tensors.output(0)); }
};

inline bool narrows(const Encoding& encoding) {
  return encoding.scheme == Encoding::Scheme::kBFloat16 || encoding.scheme == Encoding::Scheme::kRotated ||
         encoding.is_rotated;
}

// For tie_embeddings(). It computes neither of them.
bool is_copy(const Value& table, const Value& weights, bool is_transposed);

// Nothing unless the encoding narrows, and stand-ins alone give the value in a way that a formula can say.
std::optional<WeightFormula> formula_of(const Value& value, const Encoding& encoding);
// Null unless a plan holds this very value in this encoding.
const EncodedWeight* stored_codes(const Value& value, const Encoding& encoding);
StandIns stand_ins_for(const std::vector<std::shared_ptr<const NarrowedWeight>>& weights);

}  // namespace fractile
