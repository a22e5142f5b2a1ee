#include "ir/op.hpp"

namespace fractile {
namespace {

Error lacks(const Op& op, std::string_view part) {
  return {ErrorKind::kRuntime, text("internal error: {} has no {}", op.name(), part)};
}

}  // namespace

// A composite operator needs a rule only if an output's dtype is not that of input 0.
void Op::infer(Inference& /*facts*/) const {
  if (traits().kind != Traits::Kind::kComposite) throw lacks(*this, "shape rule");
}

void Op::reference(Evaluation& /*tensors*/) const { throw lacks(*this, "reference evaluation"); }

std::optional<Strided> Op::view(const Shape& /*input_strides*/, const Evaluation& /*tensors*/, size_t /*slot*/) const {
  throw lacks(*this, "view");
}

Values Op::decompose(Builder& /*builder*/, const Values& /*inputs*/, size_t /*output_count*/) const {
  throw lacks(*this, "decomposition");
}

Attributes attributes_of(const Op& op) {
  Attributes attributes;
  AttributeVisitor writer(attributes, AttributeVisitor::Direction::kWrite);
  const_cast<Op&>(op).attributes(writer);  // Writing leaves every field as it was.
  return attributes;
}

void set_attributes(Op& op, Attributes attributes) {
  AttributeVisitor reader(attributes, AttributeVisitor::Direction::kRead);
  op.attributes(reader);
  if (!attributes.empty()) throw unsupported("attribute \"{}\" is not supported", attributes.front().name);
}

}  // namespace fractile
