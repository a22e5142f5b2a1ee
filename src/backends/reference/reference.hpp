#pragma once

#include "device/target.hpp"

namespace fractile {

// The reference evaluations, on the host: the fallback of every target, and the oracle of every kernel.
std::shared_ptr<const Provider> generic_provider();
Target generic_target();

}  // namespace fractile
