#pragma once

#include "device/provider.hpp"
#include "ops/registry.hpp"

namespace fractile {

// Loads the libraries at these paths and adds their operators to `ops`. The provider of their kernels goes first in a
// target. A library stays loaded while any of its operators or kernels lives.
std::shared_ptr<const Provider> load_plugins(std::span<const std::string> paths, OpRegistry& ops);

}  // namespace fractile
