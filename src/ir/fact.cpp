#include "ir/fact.hpp"

#include "base/text.hpp"

namespace fractile {

Fact Fact::of(Tensor constant) {
  Fact fact{constant.dtype(), to_dims(constant.shape())};
  fact.constant = std::move(constant);
  return fact;
}

std::string to_string(const Fact& fact) {
  std::string spelling = text("{}{}", short_name(fact.dtype), fact.shape ? to_string(*fact.shape) : "[*]");
  if (fact.is_map()) spelling = text("map<{},{}>", short_name(fact.key_dtype), short_name(fact.dtype));
  if (fact.is_sequence) spelling = text("sequence<{}>", spelling);
  return fact.is_optional ? text("optional<{}>", spelling) : spelling;
}

}  // namespace fractile
