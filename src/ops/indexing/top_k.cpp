#include <algorithm>

#include "ops/indexing/sort_keys.hpp"
#include "ops/registry.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

// Inputs: data, k. Of equal elements, the earlier comes first.
struct TopK : Named<"TopK"> {
  int64_t axis = -1;
  bool largest = true;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .max_outputs = 2, .shape_inputs = 0b10}; }
  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit("largest", largest);
    visit.ignore("sorted");  // Without it any order will do.
  }

  void infer(Inference& facts) const override {
    facts.set_dtype(1, DType::kInt64);
    require_element_count(facts, 1, 1);
    const std::optional<Dims> known = known_integers(facts, 1);
    const Dim k = known ? known->front() : Dim::unknown();
    Dims shape = facts.shape(0);
    Dim& extent = shape[resolve_axis(axis, shape.size())];
    if (k.is_constant() && (k.value() < 0 || (extent.is_constant() && k.value() > extent.value()))) {
      throw invalid_model("k must lie in [0, {}], but is {}", extent, k);
    }
    extent = k;
    facts.set(0, facts.dtype(0), shape);
    facts.set(1, DType::kInt64, shape);
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    const TensorView& y = tensors.output(0);
    if (y.size() == 0) return;
    const size_t along = resolve_axis(axis, x.rank());
    const auto [outer, extent, inner] = AxisSplit(x.shape, along);
    const int64_t k = y.shape[along];
    const size_t element_bytes = size_of(x.dtype);
    const auto keys = sort_keys(tensors);
    const auto indices = tensors.write<int64_t>(1);
    const auto ranking = tensors.scratch<std::pair<SortKey, int64_t>>(extent);
    for (int64_t line = 0; line < outer * inner; ++line) {
      const int64_t from = line / inner * extent * inner + line % inner;
      const int64_t to = line / inner * k * inner + line % inner;
      for (int64_t i = 0; i < extent; ++i) ranking[i] = {largest ? ~keys[from + i * inner] : keys[from + i * inner], i};
      std::partial_sort(ranking.begin(), ranking.begin() + k, ranking.end());
      for (int64_t i = 0; i < k; ++i) {
        const int64_t index = ranking[i].second;
        copy_bytes(y.bytes() + (to + i * inner) * element_bytes, x.bytes() + (from + index * inner) * element_bytes,
                   element_bytes);
        if (!indices.empty()) indices[to + i * inner] = index;
      }
    }
  }
};

}  // namespace

void register_top_k_ops(OpRegistry& registry) { registry.add<TopK>(); }

}  // namespace fractile
