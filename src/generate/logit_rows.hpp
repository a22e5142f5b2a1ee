#pragma once

#include "ir/graph.hpp"

namespace fractile {

// Makes an output of logits [batch, rows, vocabulary], for just the positions that the int64 vector `rows` lists.
// Exports compute either every position or the last alone, and a generator needs none, one or several. Gives false,
// and changes nothing, if it does not find the final projection.
bool choose_logit_rows(Graph& graph, size_t output, Value* rows);

}  // namespace fractile
