#include "graph/fact.hpp"

#include "core/text.hpp"

namespace fractile {

Fact Fact::of(Tensor constant) {
  return {.dtype = constant.dtype(), .shape = to_dims(constant.shape()), .constant = std::move(constant)};
}

std::string to_string(const Fact& fact) {
  std::string spelling = text("{}{}", short_name(fact.dtype), fact.shape ? to_string(*fact.shape) : "[*]");
  if (fact.is_sequence) spelling = text("sequence<{}>", spelling);
  return fact.is_optional ? text("optional<{}>", spelling) : spelling;
}

}  // namespace fractile
