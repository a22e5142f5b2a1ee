#include "device/target.hpp"

#include <algorithm>

namespace fractile {
namespace {

bool holds_strings(const Value* value) { return value != nullptr && value->dtype() == DType::kString; }

// A string's element points into the host's memory, and no provider has a faster way than the reference.
Offers offers_for_strings(const Node& node) {
  const Traits::Kind kind = node.op().traits().kind;
  Signature signature = kind == Traits::Kind::kView ? view_signature(node) : reference_signature(node);
  signature.provider = "generic";
  return {{std::move(signature)}};
}

}  // namespace

void Target::add_pass_after(std::string_view earlier, Pass pass) {
  const auto found = std::ranges::find(passes, earlier, &Pass::name);
  FRACTILE_ASSERT(found != passes.end());
  passes.insert(found + 1, pass);
}

Offers Target::offers_for(const Node& node) const {
  if (std::ranges::any_of(node.inputs(), holds_strings) || std::ranges::any_of(node.outputs(), holds_strings))
    return offers_for_strings(node);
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
