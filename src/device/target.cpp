#include "device/target.hpp"

#include <algorithm>

namespace fractile {

void Target::add_pass_after(std::string_view earlier, Pass pass) {
  const auto found = std::ranges::find(passes, earlier, &Pass::name);
  FRACTILE_ASSERT(found != passes.end());
  passes.insert(found + 1, pass);
}

Offers Target::offers_for(const Node& node) const {
  Offers offers;
  for (const auto& provider : providers) {
    const size_t first = offers.signatures.size();
    provider->offer(node, offers);
    for (Signature& signature : std::span(offers.signatures).subspan(first)) signature.provider = provider->name();
    if (offers.is_closed) break;
  }
  return offers;
}

bool Target::has_fast_kernel(const Node& node) const {
  return !std::ranges::all_of(offers_for(node).signatures, &Signature::is_reference);
}

}  // namespace fractile
