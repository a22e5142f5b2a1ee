#pragma once

#include "backends/plugin/library.hpp"
#include "ir/op.hpp"

namespace fractile::plugin {

// An operator that a plugin defines. It has no reference evaluation, so only a plugin's kernel can run it.
class Operator final : public Op {
 public:
  Operator(std::shared_ptr<const Library> library, const FractilePluginOperator& definition)
      : library_(std::move(library)), definition_(definition) {}

  std::string_view name() const override { return definition_.name; }
  Traits traits() const override;
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;

 private:
  void visit_one(AttributeVisitor& visit, const FractilePluginAttributeRule& rule, auto value_of);
  DType output_dtype(const Inference& facts, size_t output) const;

  std::shared_ptr<const Library> library_;
  const FractilePluginOperator& definition_;
  Attributes attributes_;  // Those that the node has, in the order of the rules.
};

}  // namespace fractile::plugin
