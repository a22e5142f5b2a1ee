#pragma once

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <string>

#include "backends/cpu/cpu.hpp"
#include "passes/rewrite.hpp"

// Graphs are given in their text form. Omitted constants are random, the same in each parse, and a node whose name
// ends in "_fp16" or "_int8" has that precision.
namespace fractile::testing {

using Extents = std::map<std::string, int64_t>;

std::unique_ptr<Graph> parse(std::string_view source);
std::unique_ptr<Graph> rewritten(std::string_view source, const RewriteOptions& options = {});
// The operators that run, in order, without their domain: "FusedConv Add".
std::string operators_of(const Graph& graph);

// Evaluates the graph on random inputs before and after rewriting. Symbols that are not given take several extents.
void expect_same_results(std::string_view source, const Extents& extents = {}, double tolerance = 1e-5);

// Each of these also expects the same results.
void expect_rewrite(std::string_view source, std::string_view expected);
void expect_operators(std::string_view source, std::string_view operators, const Extents& extents = {});
void expect_declined(std::string_view source, std::string_view operators, std::string_view reason);

}  // namespace fractile::testing
