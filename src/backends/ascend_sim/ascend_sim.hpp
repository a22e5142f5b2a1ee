#pragma once

#include <set>

#include "device/provider.hpp"

namespace fractile {

// What becomes of a float32 operator. docs/ascend.md defines each.
enum class PrecisionMode { kForceFp16, kAllowFp32ToFp16, kAllowMixPrecision, kMustKeepOriginDtype, kForceFp32 };

// Takes the spellings of ATC's --precision_mode and --precision_mode_v2.
PrecisionMode parse_precision_mode(std::string_view name);
Overflow parse_overflow_mode(std::string_view name);  // "inf" or "saturate"

struct AscendOptions {
  PrecisionMode mode = PrecisionMode::kForceFp16;
  Overflow overflow = Overflow::kInfinity;
  std::vector<std::string> keep_dtype;  // Names of nodes, or "OpType::" and a type, that are never narrowed.
  int streams = 4;
  std::set<std::string> float32_nodes;  // Those that a recipe keeps. They need not be among the nodes that run.
};

// The simulated NPU. Its provider narrows only what Provider::prepare() has marked, and what is float16 already.
Target ascend_sim_target(AscendOptions options);

}  // namespace fractile
