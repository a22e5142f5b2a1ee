#pragma once

#include <span>
#include <vector>

#include "ir/op.hpp"
#include "ops/text/key_table.hpp"

namespace fractile {

// Finds elements among the keys of a tensor. Of equal keys the last counts, and a NaN equals any NaN.
class KeyPositions {
 public:
  explicit KeyPositions(const Tensor& keys);

  // The position of each element, or KeyTable::kAbsent. Floats are truncated if the keys are integers.
  std::span<const int64_t> find(const TensorView& elements, Evaluation& tensors) const;
  // Throws unless elements of `dtype` and the keys are both strings or both numbers.
  void require_comparable(DType dtype) const;

 private:
  struct Slot {
    int64_t bits = 0;
    int64_t position = KeyTable::kAbsent;
  };

  size_t slot_for(int64_t bits) const;

  DType dtype_;  // Of the keys in the tables: strings, int64 or float64.
  KeyTable strings_;
  std::vector<Slot> numbers_;  // A number is its own hash, which makes its look-up several times as fast.
};

}  // namespace fractile
