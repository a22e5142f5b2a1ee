// Optional values. At run time one is its element, or nothing.
#include "ops/registry.hpp"

namespace fractile {
namespace {

Data element_of(const Evaluation& tensors) {
  const std::span<const Data> inputs = tensors.dynamic().inputs;
  if (inputs.empty()) return {};
  // The runtime only lends a tensor.
  return inputs[0].is_tensor() ? copy_of(view_of(inputs[0].tensor())) : inputs[0];
}

struct Optional : Named<"Optional"> {
  std::vector<int64_t> type;  // Of an absent element: its dtype, and whether it is a sequence.

  Traits traits() const override { return {.min_inputs = 0, .kind = Traits::Kind::kDynamic}; }
  void attributes(AttributeVisitor& visit) override { visit("type", type); }

  void infer(Inference& facts) const override {
    Fact fact = facts.has(0) ? facts.fact(0).type() : declared();
    fact.is_optional = true;
    facts.set_fact(0, std::move(fact));
  }

  void reference(Evaluation& tensors) const override { tensors.dynamic().outputs[0] = element_of(tensors); }

  Fact declared() const {
    if (type.size() != 2) throw invalid_model("without an input it needs attribute \"type\"");
    const std::optional<DType> dtype = dtype_from_onnx(type[0]);
    if (!dtype) throw unsupported("element type {} is not supported", type[0]);
    return {.dtype = *dtype, .is_sequence = type[1] != 0};
  }
};

struct OptionalHasElement : Named<"OptionalHasElement"> {
  Traits traits() const override { return {.min_inputs = 0, .kind = Traits::Kind::kDynamic}; }
  void infer(Inference& facts) const override { facts.set(0, DType::kBool, {}); }

  void reference(Evaluation& tensors) const override {
    DynamicIo& io = tensors.dynamic();
    io.outputs[0] = make_tensor<int64_t>({}, {io.inputs.empty() || io.inputs[0].is_none() ? 0 : 1}, DType::kBool);
  }
};

struct OptionalGetElement : Named<"OptionalGetElement"> {
  Traits traits() const override { return {.kind = Traits::Kind::kDynamic}; }

  void infer(Inference& facts) const override {
    Fact fact = facts.fact(0).type();
    fact.is_optional = false;
    facts.set_fact(0, std::move(fact));
  }

  void reference(Evaluation& tensors) const override {
    if (tensors.dynamic().inputs[0].is_none()) throw invalid_argument("the optional value has no element");
    tensors.dynamic().outputs[0] = element_of(tensors);
  }
};

}  // namespace

void register_optional_ops(OpRegistry& registry) { registry.add<Optional, OptionalHasElement, OptionalGetElement>(); }

}  // namespace fractile
