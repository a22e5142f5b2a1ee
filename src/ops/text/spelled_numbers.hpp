#pragma once

#include "base/tensor.hpp"

namespace fractile {

// Fills `numbers` with what the strings spell. Throws for one that spells no number.
void parse_numbers(const TensorView& strings, const TensorView& numbers);

}  // namespace fractile
