#include "ops/control/control_flow.hpp"

#include <algorithm>
#include <limits>

#include "ir/graph.hpp"
#include "kernels/copy/strided_copy.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

const Fact& result_of(const Inference& facts, size_t subgraph, size_t output) {
  return facts.node().subgraphs[subgraph]->outputs()[output].value->fact;
}

// A sub-graph's own symbols may stand for another extent on each of its runs, so they must not leave it.
Fact seen_from_outside(const Inference& facts, const Fact& inner) {
  Fact outer = inner.type();
  if (!outer.shape) return outer;
  for (Dim& dim : *outer.shape) {
    bool is_outer = dim.is_constant();
    for (size_t i = 0; !is_outer && i < facts.input_count(); ++i) {
      is_outer =
          facts.has(i) && facts.fact(i).shape && std::count(facts.shape(i).begin(), facts.shape(i).end(), dim) > 0;
    }
    if (!is_outer) dim = Dim::unknown(dim.typical());
  }
  return outer;
}

// With no iterations, the open extents of a scan output are zero, so only constant ones are certain.
Fact stacked(Fact slice, int64_t axis, const Dim& count) {
  if (!slice.is_tensor()) throw invalid_model("a scan output is {}, which is not a tensor", slice);
  if (!slice.shape) return slice;
  for (Dim& dim : *slice.shape) dim = dim.is_constant() ? dim : Dim::unknown(dim.typical());
  slice.shape->insert(slice.shape->begin() + resolve_axis(axis, slice.shape->size() + 1), count);
  return slice;
}

int64_t single_value(const Data& data, std::string_view what) {
  if (data.tensor().size() != 1) throw invalid_model("{} must have one element, but is {}", what, data.tensor());
  return to_vector<int64_t>(data.tensor())[0];
}

int64_t entry_or_zero(const std::vector<int64_t>& list, size_t index) { return index < list.size() ? list[index] : 0; }

// Copies between `part` and position `index` of `whole` along `axis`.
void copy_slice(const Tensor& whole, size_t axis, int64_t index, const Tensor& part, bool into_whole) {
  const TensorView slice = view_of(part);
  Shape strides = dense_strides(whole.shape());
  std::byte* start = view_of(whole).bytes() + index * strides[axis] * size_of(slice.dtype);
  strides.erase(axis);
  const Shape dense = dense_strides(slice.shape);
  const kernels::StridedCopy copy(slice.shape, size_of(slice.dtype), into_whole ? dense : strides,
                                  into_whole ? strides : dense);
  into_whole ? copy.run(slice.data, start) : copy.run(start, slice.data);
}

Tensor slice_at(const Tensor& whole, int64_t axis, int64_t index) {
  Shape shape = whole.shape();
  const size_t position = resolve_axis(axis, shape.size());
  shape.erase(position);
  Tensor part(whole.dtype(), shape);
  copy_slice(whole, position, index, part, false);
  return part;
}

Tensor stack(const std::vector<Tensor>& parts, int64_t axis, const Fact& declared) {
  Shape shape = parts.empty() ? Shape() : Shape(parts[0].shape());
  for (size_t i = 0; parts.empty() && declared.shape && i < declared.shape->size(); ++i) {
    shape.push_back((*declared.shape)[i].is_constant() ? (*declared.shape)[i].value() : 0);
  }
  const size_t position = parts.empty() && !declared.shape ? 0 : resolve_axis(axis, shape.size() + 1);
  shape.insert(position, std::ssize(parts));
  Tensor whole(declared.dtype, shape);
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    if (Shape(parts[i].shape()) != parts[0].shape()) {
      throw invalid_model("a scan output is {} in iteration 0, but {} in iteration {}", parts[0], parts[i], i);
    }
    copy_slice(whole, position, i, parts[i], true);
  }
  return whole;
}

// The extent that the inputs share along their axes.
int64_t common_extent(std::span<const Data> inputs, FunctionRef<int64_t(size_t)> axis_of) {
  Dim extent = Dim::unknown();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::span<const int64_t> shape = inputs[i].tensor().shape();
    extent = unify(extent, shape[resolve_axis(axis_of(i), shape.size())], "the lengths of the scanned inputs");
  }
  return extent.value();
}

}  // namespace

Fact either(const Fact& a, const Fact& b) {
  if (a.dtype != b.dtype || a.is_sequence != b.is_sequence || a.key_dtype != b.key_dtype)
    throw invalid_model("one value is both {} and {}", a, b);
  Fact fact = a.type();
  fact.is_optional |= b.is_optional;
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) fact.shape.reset();
  for (size_t axis = 0; fact.shape && axis < fact.shape->size(); ++axis) {
    Dim& dim = (*fact.shape)[axis];
    if (dim != (*b.shape)[axis]) dim = Dim::unknown(std::max(dim.typical(), (*b.shape)[axis].typical()));
  }
  return fact;
}

void If::infer(Inference& facts) const {
  require_dtype(facts, 0, DType::kBool);
  const size_t else_count = facts.node().subgraphs[1]->outputs().size();
  if (else_count != facts.output_count())
    throw invalid_model("its branches have {} and {} outputs", facts.output_count(), else_count);
  for (size_t i = 0; i < facts.output_count(); ++i) {
    facts.set_fact(i, seen_from_outside(facts, either(result_of(facts, 0, i), result_of(facts, 1, i))));
  }
}

void If::reference(Evaluation& tensors) const {
  DynamicIo& io = tensors.dynamic();
  const std::vector<Data> results =
      io.call(single_value(io.inputs[0], "the condition") != 0 ? 0 : 1, io.inputs.subspan(1));
  std::copy(results.begin(), results.end(), io.outputs.begin());
}

void Loop::infer(Inference& facts) const {
  require_integer(facts, 0);
  require_dtype(facts, 1, DType::kBool);
  for (int64_t i = 0; i < carried_count; ++i) {
    facts.set_fact(i, seen_from_outside(facts, either(facts.fact(2 + i), result_of(facts, 0, 1 + i))));
  }
  const Dim iterations = Dim::unknown();
  for (size_t i = carried_count; i < facts.output_count(); ++i)
    facts.set_fact(i, stacked(result_of(facts, 0, 1 + i).type(), 0, iterations));
}

void Loop::reference(Evaluation& tensors) const {
  DynamicIo& io = tensors.dynamic();
  const int64_t trips =
      io.inputs[0].is_none() ? std::numeric_limits<int64_t>::max() : single_value(io.inputs[0], "the trip count");
  bool proceed = io.inputs[1].is_none() || single_value(io.inputs[1], "the condition") != 0;
  std::vector<Data> arguments(io.inputs.begin(), io.inputs.end());
  arguments[1] = make_tensor<int64_t>(concrete(*condition.shape), {1}, DType::kBool);
  std::vector<std::vector<Tensor>> scans(slices.size());
  for (int64_t trip = 0; proceed && trip < trips; ++trip) {
    arguments[0] = make_tensor<int64_t>(concrete(*iteration.shape), {trip});
    const std::vector<Data> results = io.call(0, arguments);
    proceed = single_value(results[0], "the condition") != 0;
    std::copy_n(results.begin() + 1, carried_count, arguments.begin() + 2);
    for (size_t i = 0; i < scans.size(); ++i) scans[i].push_back(results[1 + carried_count + i].tensor());
  }
  std::copy_n(arguments.begin() + 2, carried_count, io.outputs.begin());
  for (size_t i = 0; i < scans.size(); ++i) io.outputs[carried_count + i] = stack(scans[i], 0, slices[i]);
}

int64_t Scan::input_axis(size_t index) const { return entry_or_zero(scan_input_axes, index); }

void Scan::attributes(AttributeVisitor& visit) {
  visit.required("num_scan_inputs", num_scan_inputs);
  visit("scan_input_axes", scan_input_axes);
  visit("scan_input_directions", scan_input_directions);
  visit("scan_output_axes", scan_output_axes);
  visit("scan_output_directions", scan_output_directions);
}

void Scan::infer(Inference& facts) const {
  const Dim length = Dim::unknown();
  for (int64_t i = 0; i < static_cast<int64_t>(facts.output_count()); ++i) {
    const Fact& result = result_of(facts, 0, i);
    if (is_batched) {
      facts.set_fact(i, {result.dtype});
    } else if (i < state_count) {
      facts.set_fact(i, seen_from_outside(facts, either(facts.fact(i), result)));
    } else {
      facts.set_fact(i, stacked(result.type(), entry_or_zero(scan_output_axes, i - state_count), length));
    }
  }
}

std::vector<Data> Scan::scan(DynamicIo& io, std::span<const Data> inputs) const {
  const int64_t length =
      common_extent(inputs.subspan(state_count, num_scan_inputs), [&](size_t i) { return input_axis(i); });
  std::vector<Data> arguments(inputs.begin(), inputs.end());
  std::vector<std::vector<Tensor>> scans(slices.size());
  for (int64_t step = 0; step < length; ++step) {
    for (int64_t i = 0; i < num_scan_inputs; ++i) {
      const int64_t index = entry_or_zero(scan_input_directions, i) != 0 ? length - 1 - step : step;
      arguments[state_count + i] = slice_at(inputs[state_count + i].tensor(), input_axis(i), index);
    }
    const std::vector<Data> results = io.call(0, arguments);
    std::copy_n(results.begin(), state_count, arguments.begin());
    for (size_t i = 0; i < scans.size(); ++i) scans[i].push_back(results[state_count + i].tensor());
  }
  arguments.resize(state_count);
  for (size_t i = 0; i < scans.size(); ++i) {
    if (entry_or_zero(scan_output_directions, i) != 0) std::reverse(scans[i].begin(), scans[i].end());
    arguments.emplace_back(stack(scans[i], entry_or_zero(scan_output_axes, i), slices[i]));
  }
  return arguments;
}

void Scan::reference(Evaluation& tensors) const {
  DynamicIo& io = tensors.dynamic();
  if (!is_batched) {
    const std::vector<Data> results = scan(io, io.inputs);
    std::copy(results.begin(), results.end(), io.outputs.begin());
    return;
  }
  const std::span<const Data> own = io.inputs.first(state_count + num_scan_inputs);
  const int64_t batch = common_extent(own, [](size_t) { return int64_t{0}; });
  if (batch == 0) throw unsupported("an empty batch is not supported in opset 8");
  std::vector<Data> arguments(io.inputs.begin(), io.inputs.end());
  std::vector<std::vector<Tensor>> rows(io.outputs.size());
  for (int64_t row = 0; row < batch; ++row) {
    for (size_t i = 0; i < own.size(); ++i) arguments[i] = slice_at(own[i].tensor(), 0, row);
    const std::vector<Data> results = scan(io, arguments);
    for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(results[i].tensor());
  }
  for (size_t i = 0; i < rows.size(); ++i) io.outputs[i] = stack(rows[i], 0, {rows[i][0].dtype()});
}

void SequenceMap::infer(Inference& facts) const {
  if (!facts.fact(0).is_sequence) throw invalid_model("input 0 must be a sequence, but is {}", facts.fact(0));
  for (size_t i = 0; i < facts.output_count(); ++i)
    facts.set_fact(i, {.dtype = result_of(facts, 0, i).dtype, .is_sequence = true});
}

void SequenceMap::reference(Evaluation& tensors) const {
  DynamicIo& io = tensors.dynamic();
  const size_t length = io.inputs[0].sequence().size();
  std::vector<Data> arguments(io.inputs.begin(), io.inputs.end());
  std::vector<std::vector<Tensor>> mapped(io.outputs.size());
  for (size_t position = 0; position < length; ++position) {
    for (int64_t i = 0; i < mapped_count; ++i) {
      if (!io.inputs[i].is_sequence()) continue;
      const std::vector<Tensor>& sequence = io.inputs[i].sequence();
      if (sequence.size() != length)
        throw invalid_model("its sequences have {} and {} elements", length, sequence.size());
      arguments[i] = sequence[position];
    }
    const std::vector<Data> results = io.call(0, arguments);
    for (size_t i = 0; i < mapped.size(); ++i) mapped[i].push_back(results[i].tensor());
  }
  for (size_t i = 0; i < mapped.size(); ++i) io.outputs[i] = std::move(mapped[i]);
}

}  // namespace fractile
