#pragma once

#include "device/provider.hpp"

namespace fractile {

// The first GPU and its provider, which the host's providers must follow. Throws, saying why, if this build or this
// machine cannot run it.
Target cuda_target();

}  // namespace fractile
