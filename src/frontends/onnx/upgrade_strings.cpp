// On strings, some of ONNX's numeric operators are operators of their own, so that no rewrite meets strings in them.
#include "frontends/onnx/upgrade.hpp"

namespace fractile::onnx {
namespace {

void equal(SourceNode& node) {
  if (node.input(0)->dtype() == DType::kString) node.op = "fractile.StringEqual";
}

void cast(SourceNode& node) {
  const bool is_like = node.op == "CastLike";
  const Attribute* given = find_attribute(node.attributes, "to");
  const bool to_strings = is_like
                              ? node.input(1)->dtype() == DType::kString
                              : given != nullptr && given->ints == std::vector{static_cast<int64_t>(DType::kString)};
  const bool from_strings = node.input(0)->dtype() == DType::kString;
  if (from_strings && to_strings) node.outputs = {node.input(0)};
  if (from_strings == to_strings) return;
  node.op = "fractile.StringCast";
  if (!is_like) return;
  node.attributes.emplace_back("to", node.input(1)->dtype());
  node.inputs.pop_back();
}

}  // namespace

void register_string_upgrades(Upgrades& upgrades) {
  upgrades["Equal"] = equal;
  for (const char* name : {"Cast", "CastLike"}) upgrades[name] = cast;
}

}  // namespace fractile::onnx
