#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fractile::kernels {

// The instruction sets that kernels are compiled for. A kernel picks the code for the active one when it is
// constructed, and keeps that choice.
enum class Isa { kBaseline, kNeon, kAvx2, kAvx512 };

std::string to_string(Isa isa);

// Those that this CPU runs, best first.
std::vector<Isa> supported_isas();

// The best one that FRACTILE_ISA allows. Throws if that variable names none.
Isa active_isa();

// For tests: makes `isa` the active one. No kernel may be running, or be used afterwards with older packed weights.
void set_active_isa(Isa isa);

// Floats in one vector of the active instruction set.
int float_lanes();

}  // namespace fractile::kernels
