#pragma once

#include <memory>
#include <string>

#include "fractile/device.hpp"

namespace fractile {

struct PoolRules;

// A device that computes on the CPU's threads, but has a pool of its own and is not the host.
std::shared_ptr<Device> create_simulated_device(std::string name, const PoolRules& rules);

}  // namespace fractile
