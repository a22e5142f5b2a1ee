#pragma once

#include "ops/composer.hpp"

namespace fractile {

// From [N, spatial..., C] to [N, C, spatial...], and back. The first passes over a null.
Value* channels_first(const Composer& make, Value* x);
Value* channels_last(const Composer& make, Value* x);

}  // namespace fractile
