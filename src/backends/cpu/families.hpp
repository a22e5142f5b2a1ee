#pragma once

#include "device/provider.hpp"

namespace fractile::cpu {

#define FRACTILE_FAMILY(name) void offer_##name(const Node& node, Offers& offers);
#include "backends/cpu/families.inc"
#undef FRACTILE_FAMILY

}  // namespace fractile::cpu
