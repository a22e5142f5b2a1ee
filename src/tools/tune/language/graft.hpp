#pragma once

#include "compile/plan.hpp"

namespace fractile {

// A copy of `stock` in which the named nodes run as they do in `scion`, a program of the same graph in another
// precision. Nothing is compiled or packed, so it must outlive neither. Null if the two have no such step in common.
std::unique_ptr<Program> graft(const Program& stock, const Program& scion, std::span<const std::string> nodes);

}  // namespace fractile
