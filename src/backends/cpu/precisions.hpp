#pragma once

#include <vector>

#include "base/encoding.hpp"
#include "ir/graph.hpp"

// What the precisions that round operands mean on a CPU.
namespace fractile::cpu {

// The encoding that such a precision gives to float weights, whose products sum over so many channels along `axis`.
Encoding narrowed_weights(Precision precision, int axis, int64_t channels);

// The one of 16 bits and the one of 8 that this CPU multiplies fastest.
std::vector<Precision> fastest_precisions();

}  // namespace fractile::cpu
