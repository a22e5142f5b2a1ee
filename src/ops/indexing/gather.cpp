#include "ops/indexing/gather.hpp"

#include "ops/indexing/addressing.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

void follow_contents(Inference& facts, size_t axis) {
  const std::optional<Dims> contents = facts.symbolic(0);
  if (!contents || contents->empty() || facts.constant(1).size() > Fact::kMostSymbolicValues) return;
  const AxisSplit split(concrete(facts.shape(0)), axis);
  const std::vector<int64_t> indices = facts.ints(1);
  Dims gathered;
  for (int64_t row = 0; row < split.outer; ++row) {
    for (int64_t index : indices) {
      const auto first = contents->begin() + (row * split.extent + resolve_index(index, split.extent)) * split.inner;
      gathered.insert(gathered.end(), first, first + split.inner);
    }
  }
  facts.set_values(0, std::move(gathered));
}

void gather_runs(const Evaluation& tensors, const Runs& runs) {
  const size_t element_bytes = size_of(tensors.input(0).dtype);
  const size_t run_bytes = runs.length * element_bytes;
  const std::byte* source = tensors.input(0).bytes();
  std::byte* destination = tensors.output(0).bytes();
  for (int64_t start : runs.starts) {
    copy_bytes(destination, source + start * element_bytes, run_bytes);
    destination += run_bytes;
  }
}

struct GatherElements : Named<"GatherElements"> {
  int64_t axis = 0;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override { visit("axis", axis); }
  void infer(Inference& facts) const override { facts.set(0, facts.dtype(0), shape_of_elements(facts, axis)); }
  void reference(Evaluation& tensors) const override { gather_runs(tensors, locate_elements(tensors, axis)); }
};

struct GatherND : Named<"GatherND"> {
  int64_t batch_dims = 0;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override { visit("batch_dims", batch_dims); }
  void infer(Inference& facts) const override { facts.set(0, facts.dtype(0), shape_of_slices(facts, batch_dims)); }
  void reference(Evaluation& tensors) const override { gather_runs(tensors, locate_slices(tensors, batch_dims)); }
};

}  // namespace

void Gather::infer(Inference& facts) const {
  require_integer(facts, 1);
  const size_t along = resolve_axis(axis, facts.rank(0));
  const Dims& indices = facts.shape(1);
  Dims shape = facts.shape(0);
  shape.insert(shape.erase(shape.begin() + static_cast<int64_t>(along)), indices.begin(), indices.end());
  facts.set(0, facts.dtype(0), std::move(shape));
  follow_contents(facts, along);
}

void Gather::reference(Evaluation& tensors) const {
  const TensorView& data = tensors.input(0);
  const size_t along = resolve_axis(axis, data.rank());
  const auto indices = tensors.read<int64_t>(1);
  const auto resolved = tensors.scratch<int64_t>(std::ssize(indices));
  for (size_t i = 0; i < indices.size(); ++i) resolved[i] = resolve_index(indices[i], data.shape[along]);
  gather_along(data, along, resolved, tensors.output(0));
}

std::optional<Strided> Gather::view(const Shape& input_strides, const Evaluation& tensors, size_t /*slot*/) const {
  const size_t along = resolve_axis(axis, input_strides.size());
  const int64_t index = resolve_index(tensors.scalar<int64_t>(1), tensors.input(0).shape[along]);
  Strided result{input_strides, index * input_strides[along]};
  result.strides.erase(along);
  for (size_t i = 0; i < tensors.input(1).rank(); ++i) result.strides.insert(along, 0);
  return result;
}

void register_gather_ops(OpRegistry& registry) { registry.add<Gather, GatherElements, GatherND>(); }

}  // namespace fractile
