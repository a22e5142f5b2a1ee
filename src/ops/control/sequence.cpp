// Sequences of tensors. A tensor is copied as it enters one, since the runtime only lends it, and shared from then on.

#include "ops/builder.hpp"
#include "ops/indexing/gather.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/concat.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

using Sequence = std::vector<Tensor>;

constexpr Traits dynamic_traits(size_t min_inputs, size_t max_inputs) {
  return {.min_inputs = min_inputs, .max_inputs = max_inputs, .kind = Traits::Kind::kDynamic};
}

Fact sequence_of(DType dtype) { return {.dtype = dtype, .is_sequence = true}; }

void require_sequence(const Inference& facts) {
  if (!facts.fact(0).is_sequence) throw invalid_model("input 0 must be a sequence, but is {}", facts.fact(0));
}

void require_tensor(const Inference& facts, size_t input) {
  if (facts.fact(input).is_sequence)
    throw invalid_model("input {} must be a tensor, but is {}", input, facts.fact(input));
}

void require_position(const Inference& facts, size_t input) {
  if (!facts.has(input)) return;
  require_tensor(facts, input);
  require_integer(facts, input);
  require_element_count(facts, input, 1);
}

const Sequence& input_sequence(const Evaluation& tensors) { return tensors.dynamic().inputs[0].sequence(); }
TensorView input_tensor(const Evaluation& tensors, size_t input) {
  return view_of(tensors.dynamic().inputs[input].tensor());
}

// Counts a negative position from the end. `last` is the highest that is allowed, and the default.
int64_t position_in(const Evaluation& tensors, size_t input, int64_t last) {
  const int64_t length = std::ssize(input_sequence(tensors));
  const auto position = tensors.scalar<int64_t>(input, last);
  if (position < -length || position > last) {
    throw invalid_argument("position {} is out of range for a sequence of {} tensors", position, length);
  }
  return position < 0 ? position + length : position;
}

struct SequenceEmpty : Named<"SequenceEmpty"> {
  DType dtype = DType::kFloat32;

  Traits traits() const override { return dynamic_traits(0, 0); }
  void attributes(AttributeVisitor& visit) override { visit("dtype", dtype); }
  void infer(Inference& facts) const override { facts.set_fact(0, sequence_of(dtype)); }
  void reference(Evaluation& tensors) const override { tensors.dynamic().outputs[0] = Sequence(); }
};

struct SequenceConstruct : Named<"SequenceConstruct"> {
  Traits traits() const override { return dynamic_traits(1, Traits::kAny); }

  void infer(Inference& facts) const override {
    for (size_t i = 0; i < facts.input_count(); ++i) {
      require_tensor(facts, i);
      require_dtype(facts, i, facts.dtype(0));
    }
    facts.set_fact(0, sequence_of(facts.dtype(0)));
  }

  void reference(Evaluation& tensors) const override {
    Sequence sequence;
    for (size_t i = 0; i < tensors.input_count(); ++i) sequence.push_back(copy_of(input_tensor(tensors, i)));
    tensors.dynamic().outputs[0] = std::move(sequence);
  }
};

// Inputs: sequence, tensor, [position].
struct SequenceInsert : Named<"SequenceInsert"> {
  Traits traits() const override { return dynamic_traits(2, 3); }

  void infer(Inference& facts) const override {
    require_sequence(facts);
    require_tensor(facts, 1);
    require_dtype(facts, 1, facts.dtype(0));
    require_position(facts, 2);
    facts.set_fact(0, sequence_of(facts.dtype(0)));
  }

  void reference(Evaluation& tensors) const override {
    Sequence sequence = input_sequence(tensors);
    sequence.insert(sequence.begin() + position_in(tensors, 2, std::ssize(sequence)),
                    copy_of(input_tensor(tensors, 1)));
    tensors.dynamic().outputs[0] = std::move(sequence);
  }
};

// Inputs: sequence, [position].
struct SequenceErase : Named<"SequenceErase"> {
  Traits traits() const override { return dynamic_traits(1, 2); }

  void infer(Inference& facts) const override {
    require_sequence(facts);
    require_position(facts, 1);
    facts.set_fact(0, sequence_of(facts.dtype(0)));
  }

  void reference(Evaluation& tensors) const override {
    Sequence sequence = input_sequence(tensors);
    sequence.erase(sequence.begin() + position_in(tensors, 1, std::ssize(sequence) - 1));
    tensors.dynamic().outputs[0] = std::move(sequence);
  }
};

struct SequenceLength : Named<"SequenceLength"> {
  Traits traits() const override { return dynamic_traits(1, 1); }

  void infer(Inference& facts) const override {
    require_sequence(facts);
    facts.set(0, DType::kInt64, {});
  }

  void reference(Evaluation& tensors) const override {
    tensors.dynamic().outputs[0] = make_tensor<int64_t>({}, {std::ssize(input_sequence(tensors))});
  }
};

// Inputs: data, [one length for all parts, or a list of lengths].
struct SplitToSequence : Named<"SplitToSequence"> {
  int64_t axis = 0;
  bool keepdims = true;

  Traits traits() const override { return dynamic_traits(1, 2); }
  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit("keepdims", keepdims);
  }

  void infer(Inference& facts) const override {
    for (size_t i = 0; i < facts.input_count(); ++i) require_tensor(facts, i);
    require_integer(facts, 1);
    facts.set_fact(0, sequence_of(facts.dtype(0)));
    resolve_axis(axis, facts.rank(0));
  }

  void reference(Evaluation& tensors) const override {
    const TensorView x = input_tensor(tensors, 0);
    const size_t along = resolve_axis(axis, x.rank());
    const Shape strides = dense_strides(x.shape);
    const Tensor split = tensors.has(1) ? tensors.dynamic().inputs[1].tensor() : make_tensor<int64_t>({}, {1});
    Sequence sequence;
    int64_t position = 0;
    for (int64_t length : lengths(split, x.shape[along])) {
      Shape shape = x.shape;
      shape[along] = length;
      Shape kept = shape;
      if (!keepdims && !tensors.has(1)) kept.erase(along);
      copy_strided(shape, x.dtype, x.bytes() + position * strides[along] * size_of(x.dtype), strides,
                   sequence.emplace_back(x.dtype, kept).data(), dense_strides(shape));
      position += length;
    }
    tensors.dynamic().outputs[0] = std::move(sequence);
  }

  static std::vector<int64_t> lengths(const Tensor& split, int64_t extent) {
    std::vector<int64_t> lengths = to_vector<int64_t>(split);
    if (split.shape().empty() && lengths[0] > 0) {
      const int64_t each = lengths[0];
      if (extent / each > kMostParts) throw unsupported("a sequence of {} tensors is too long", extent / each);
      lengths.assign(extent / each, each);
      if (extent % each != 0) lengths.push_back(extent % each);
      return lengths;
    }
    int64_t total = 0;
    for (int64_t length : lengths) total = length < 0 || total < 0 ? -1 : checked_add(total, length);
    if (split.shape().size() != 1 || total != extent) {
      throw invalid_argument("an extent of {} cannot be split into the lengths [{}]", extent, join(lengths, ","));
    }
    return lengths;
  }

  // An empty tensor can have a vast extent at no cost, but each of its parts takes memory.
  static constexpr int64_t kMostParts = int64_t{1} << 24;
};

struct ConcatFromSequence : Named<"ConcatFromSequence"> {
  int64_t axis = 0;
  bool new_axis = false;

  Traits traits() const override { return dynamic_traits(1, 1); }
  void attributes(AttributeVisitor& visit) override {
    visit.required("axis", axis);
    visit("new_axis", new_axis);
  }
  void infer(Inference& facts) const override { require_sequence(facts); }

  void reference(Evaluation& tensors) const override {
    const Sequence& sequence = input_sequence(tensors);
    if (sequence.empty()) throw invalid_argument("an empty sequence cannot be joined");
    const size_t along = resolve_axis(axis, sequence[0].shape().size() + (new_axis ? 1 : 0));
    const auto part_of = [&](const Tensor& tensor) {
      TensorView part = view_of(tensor);
      if (new_axis && along <= part.rank()) part.shape.insert(along, 1);
      return part;
    };
    std::vector<Dims> shapes;
    for (const Tensor& tensor : sequence) shapes.push_back(to_dims(part_of(tensor).shape));
    const TensorView& whole = tensors.allocate(0, sequence[0].dtype(), concrete(joined_shape(shapes, along)));
    int64_t position = 0;
    for (const Tensor& tensor : sequence) {
      const TensorView part = part_of(tensor);
      place_along(part, whole, along, position);
      position += part.shape[along];
    }
  }
};

// A SequenceAt that only a run can resolve. Inputs: sequence, position.
struct SequenceElement : Named<"fractile.SequenceElement"> {
  Traits traits() const override { return dynamic_traits(2, 2); }

  void infer(Inference& facts) const override {
    require_sequence(facts);
    require_position(facts, 1);
  }

  void reference(Evaluation& tensors) const override {
    const Sequence& sequence = input_sequence(tensors);
    tensors.dynamic().outputs[0] = sequence[position_in(tensors, 1, std::ssize(sequence) - 1)];
  }
};

// Exporters write a split as a sequence and its elements. Looking through the sequence keeps the elements' shapes.
struct SequenceAt : Named<"SequenceAt"> {
  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .kind = Traits::Kind::kComposite}; }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    Value* element = nullptr;
    if (const Tensor& given = inputs[1]->fact.constant; given.size() == 1 && is_integer(given.dtype())) {
      const int64_t position = to_vector<int64_t>(given)[0];
      if (const Node* list = inputs[0]->producer_if<SequenceConstruct>()) element = pick(list->inputs(), position);
      if (const Node* split = inputs[0]->producer_if<SplitToSequence>()) element = part(builder, *split, position);
    }
    return {element != nullptr ? element : builder.add(SequenceElement(), inputs)};
  }

  // Both give null for what they must leave to the run, errors included.
  static Value* pick(const Values& values, int64_t position) {
    const int64_t count = std::ssize(values);
    return position >= -count && position < count ? values[resolve_index(position, count)] : nullptr;
  }

  static Value* part(Builder& builder, const Node& node, int64_t position) {
    const SplitToSequence& op = *node.op_if<SplitToSequence>();
    Value* data = node.input(0);
    Value* split = node.input(1);
    if (split == nullptr) {
      const Tensor index = make_tensor<int64_t>(op.keepdims ? Shape{1} : Shape(), {position});
      return builder.add("Gather", {data, builder.constant(index)}, {{"axis", op.axis}});
    }
    if (!data->fact.shape || !split->fact.shape) return nullptr;
    const Dim& extent = data->shape()[resolve_axis(op.axis, data->rank())];
    if (split->rank() == 0 && split->fact.constant && extent.is_constant()) {
      split = builder.ints(SplitToSequence::lengths(split->fact.constant, extent.value()));
    }
    if (split->rank() != 1 || !split->shape()[0].is_constant()) return nullptr;
    const int64_t count = split->shape()[0].value();
    if (count < 1 || count > Fact::kMostSymbolicValues) return nullptr;
    return pick(builder.add_multi("Split", {data, split}, {{"axis", op.axis}}, count), position);
  }
};

}  // namespace

void register_sequence_ops(OpRegistry& registry) {
  registry.add<SequenceEmpty, SequenceConstruct, SequenceInsert, SequenceErase, SequenceLength, SequenceAt,
               SequenceElement, SplitToSequence, ConcatFromSequence>();
}

}  // namespace fractile
