#include "backends/plugin/operator.hpp"

#include "backends/plugin/call.hpp"

namespace fractile::plugin {

// It counts as random so that nothing tries to fold it.
Traits Operator::traits() const {
  return {definition_.min_inputs, definition_.max_inputs, definition_.max_outputs, 0, Traits::Kind::kPlain, true};
}

void Operator::visit_one(AttributeVisitor& visit, const FractilePluginAttributeRule& rule, auto value_of) {
  std::optional<std::invoke_result_t<decltype(value_of), const Attribute&>> field;
  if (const Attribute* held = find_attribute(attributes_, rule.name)) field = value_of(*held);
  rule.is_required != 0 ? visit.required(rule.name, field) : visit(rule.name, field);
  if (visit.is_reading() && field) attributes_.emplace_back(rule.name, *std::move(field));
}

void Operator::attributes(AttributeVisitor& visit) {
  for (const FractilePluginAttributeRule& rule : std::span(definition_.attributes, definition_.attribute_count)) {
    if (rule.kind == FRACTILE_PLUGIN_INT) visit_one(visit, rule, [](const Attribute& a) { return a.ints[0]; });
    if (rule.kind == FRACTILE_PLUGIN_INTS) visit_one(visit, rule, [](const Attribute& a) { return a.ints; });
    if (rule.kind == FRACTILE_PLUGIN_FLOAT) visit_one(visit, rule, [](const Attribute& a) { return a.floats[0]; });
    if (rule.kind == FRACTILE_PLUGIN_FLOATS) visit_one(visit, rule, [](const Attribute& a) { return a.floats; });
    if (rule.kind == FRACTILE_PLUGIN_STRING) visit_one(visit, rule, [](const Attribute& a) { return a.strings[0]; });
  }
}

DType Operator::output_dtype(const Inference& facts, size_t output) const {
  const std::int32_t declared = definition_.output_dtypes != nullptr ? definition_.output_dtypes[output] : 0;
  return declared != 0 ? static_cast<DType>(declared) : facts.dtype(0);
}

void Operator::infer(Inference& facts) const {
  for (size_t i = 0; i < facts.output_count(); ++i) facts.set_dtype(i, output_dtype(facts, i));
  Call call(*this);
  for (size_t i = 0; i < facts.input_count(); ++i) call.add(facts.has(i) ? &facts.fact(i) : nullptr);
  const FractilePluginNode node = call.node(facts.input_count(), facts.output_count());
  std::vector<FractilePluginShape> shapes(facts.output_count(), {-1, {}});
  library_->check(definition_.infer(&node, shapes.data()), ErrorKind::kInvalidModel);
  for (size_t i = 0; i < shapes.size(); ++i) facts.set(i, output_dtype(facts, i), call.dims_of(shapes[i]));
}

}  // namespace fractile::plugin
