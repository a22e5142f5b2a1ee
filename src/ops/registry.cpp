#include "ops/registry.hpp"

namespace fractile {

void OpRegistry::add(std::string_view name, Factory factory) {
  if (!factories_.emplace(name, std::move(factory)).second)
    throw invalid_argument("operator {} is registered twice", name);
}

void OpRegistry::add_function(std::string_view name, Op* (*construct)()) {
  add(name, [construct] { return std::shared_ptr<Op>(construct()); });
}

Traits OpRegistry::traits(std::string_view name) const {
  const auto entry = factories_.find(name);
  return entry != factories_.end() ? entry->second()->traits() : Traits();
}

OpPtr OpRegistry::create(std::string_view name, Attributes attributes) const {
  const auto entry = factories_.find(name);
  if (entry == factories_.end()) throw unsupported("operator {} is not supported", name);
  std::shared_ptr<Op> op = entry->second();
  set_attributes(*op, std::move(attributes));
  return op;
}

// Each family's file defines register_FAMILY_ops().
#define FRACTILE_FAMILY(family) void register_##family##_ops(OpRegistry& registry);
#include "ops/families.inc"
#undef FRACTILE_FAMILY

const OpRegistry& builtin_ops() {
  static const OpRegistry registry = [] {
    OpRegistry all;
#define FRACTILE_FAMILY(family) register_##family##_ops(all);
#include "ops/families.inc"  // NOLINT(readability-duplicate-include)
#undef FRACTILE_FAMILY
    return all;
  }();
  return registry;
}

}  // namespace fractile
