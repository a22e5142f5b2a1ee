#pragma once

#include "fractile/fractile.hpp"
#include "runtime/observer.hpp"

namespace fractile {

// Calls `run` with an observer that dumps and checks as the options say.
void watch(const RunOptions& options, FunctionRef<void(Observer&)> run);

}  // namespace fractile
