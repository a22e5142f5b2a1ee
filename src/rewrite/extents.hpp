#pragma once

#include <unordered_map>

#include "ops/builder.hpp"

namespace fractile {

// Where symbolic extents can be read when a run is bound: for each symbol, the first tensor that has it as an extent.
class ExtentSources {
 public:
  void add(Value* tensor);
  bool can_compute(const Dims& values) const;
  // An integer tensor that holds `values`.
  Value* compute(Builder& builder, const Dims& values, DType dtype, const Shape& shape) const;

 private:
  struct Source {
    Value* tensor;
    size_t axis;
  };
  std::unordered_map<std::string, Source> sources_;
};

// A Reshape's target for taking `from` to `to` that is constant, if one is right at every shape, empty ones too.
std::optional<std::vector<int64_t>> constant_target(const Dims& from, const Dims& to);

}  // namespace fractile
