#pragma once

#include "device/target.hpp"
#include "fractile/fractile.hpp"
#include "passes/precision/recipe.hpp"

namespace fractile {

// The simulated NPU. Its provider narrows only what Provider::prepare() has marked, and what is float16 already.
Target ascend_sim_target(const SessionOptions& options, const Recipe& recipe = {});

// The name of a given option that only this target takes, or an empty one.
std::string_view given_ascend_option(const SessionOptions& options);

}  // namespace fractile
