#pragma once

#include "compile/plan.hpp"

namespace fractile {

// Fills in what each of the plan's segments takes from the others and gives to them.
void connect_segments(Plan& plan);

// Gives independent branches on the accelerator different streams, 1 to `streams`.
void assign_streams(Plan& plan, int streams);

}  // namespace fractile
