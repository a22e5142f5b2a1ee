#pragma once

#include "fractile/fractile.hpp"
#include "passes/precision/recipe.hpp"

namespace fractile::ascend {

// What becomes of a float32 operator. docs/ascend.md defines each.
enum class PrecisionMode { kForceFp16, kAllowFp32ToFp16, kAllowMixPrecision, kMustKeepOriginDtype, kForceFp32 };

struct Options {
  PrecisionMode mode = PrecisionMode::kForceFp16;
  Overflow overflow = Overflow::kInfinity;
  std::vector<std::string> keep_dtype;  // Names of nodes, or "OpType::" and a type, that are never narrowed.
  Recipe recipe;                        // The nodes that it names as float32 are never narrowed either.
};

Options parse_options(const SessionOptions& given, const Recipe& recipe);

// Gives Precision::kFloat16 to each node that is float16 or that the mode narrows. Each of its results is then
// rounded, since a fusion could hide an overflow. Throws for an entry of keep_dtype that matches no node.
void assign_precision(Graph& graph, const Options& options);

}  // namespace fractile::ascend
