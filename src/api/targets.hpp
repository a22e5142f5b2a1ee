#pragma once

#include "compile/pipeline.hpp"
#include "fractile/fractile.hpp"

namespace fractile {

// The target that the options name. Throws if they hold an option of another target.
Target target_for(const SessionOptions& options, const Recipe& recipe = {});
// The target whose inputs and outputs may stay in its device's memory.
extern const std::string_view kResidentTarget;

// Checks the options, and loads the recipe and the plugins that they name.
Configuration configure(const SessionOptions& options);

// No fusion, and the reference evaluation of everything but matrix products and convolutions, which are plain sums.
Configuration without_shortcuts(Configuration configuration);
Threads threads_for(const SessionOptions& options);

}  // namespace fractile
