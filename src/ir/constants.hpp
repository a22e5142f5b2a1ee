#pragma once

#include "ir/graph.hpp"

// Folding a weight eagerly would hold it twice, and be wasted when a plan file has its packed form. So only small
// results are folded as a graph is built. A large one is deferred: its node stays, and runs when its reader packs it.
namespace fractile {

// Results up to this size are folded at once.
inline constexpr size_t kEagerFoldBytes = size_t{64} << 10;
// A result that is larger than its inputs by more than this is left to run time.
inline constexpr size_t kFoldGrowthBytes = size_t{64} << 20;

// Runs a static node's reference evaluation. `outputs` are its facts, with concrete shapes.
std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> inputs, std::span<const Fact> outputs);

// The contents of a value for which Fact::is_constant() holds. Those of a deferred one are computed on each call.
Tensor materialize(const Value& value);

// A constant in the encoding that encoding_of() gives it.
EncodedWeight materialize_encoded(const Value& value);

// Gives each output of a node whose inputs are all constant its contents, or marks it deferred.
void fold(Node& node);

}  // namespace fractile
