#pragma once

#include <string>

#include "ir/graph.hpp"

// A model that gives only its predicted classes still computes their scores, which show how close each call was.
namespace fractile {

// For each output that comes from an ArgMax, adds what that reads as the output hidden_scores_of(its name).
void expose_hidden_scores(Graph& graph);
std::string hidden_scores_of(const std::string& output);

}  // namespace fractile
