#pragma once

#include "base/platform/readers.hpp"
#include "fractile/fractile.hpp"
#include "runtime/observer.hpp"

namespace fractile {

// Calls `run` with an observer that dumps and checks as the options say.
void watch(const RunOptions& options, const Readers& readers, FunctionRef<void(Observer&)> run);

}  // namespace fractile
