#include "frontends/mindir/region.hpp"

#include "frontends/importing.hpp"

namespace fractile::mindir {

Region::Region(Captures& captures) : captures_(&captures) {
  graph_->may_be_skipped = true;
  captures.readers.push_back(this);
}

std::unique_ptr<Graph> Region::finish() {
  graph_->erase_dead_nodes();
  return std::move(graph_);
}

Operand Region::own(Operand::Kind kind, Value* value) const {
  Operand operand(kind, value);
  operand.graph = graph_.get();
  return operand;
}

Value* Region::value_of(const Operand& operand) {
  if (operand.graph == nullptr || holds(operand)) return operand.value;
  FRACTILE_ASSERT(captures_ != nullptr);
  Value* outer = captures_->outer.value_of(operand);
  if (const auto found = captured_.find(outer); found != captured_.end()) return found->second;
  if (outer->fact.is_constant()) return captured_[outer] = copy_constant(*outer, outer->name, *graph_);
  captures_->values.push_back(outer);
  for (Region* reader : captures_->readers)
    reader->captured_[outer] = reader->graph_->add_input(outer->name, outer->fact);
  return captured_[outer];
}

Value* filler(Builder& builder, const Fact& type) {
  if (type.is_sequence) return builder.add("SequenceEmpty", {}, {{"dtype", type.dtype}});
  std::vector<int64_t> shape;
  for (const Dim& extent : type.shape.value_or(Dims())) shape.push_back(extent.is_constant() ? extent.value() : 0);
  return builder.add("ConstantOfShape", {builder.ints(shape)}, {{"value", zeros(type.dtype, {1})}});
}

}  // namespace fractile::mindir
