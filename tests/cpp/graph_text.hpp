#pragma once

#include "ir/text.hpp"

// The text form of a graph, in which the tests write their cases:
//
//   graph(%x: f32[N,8,6,6], %"a name": i64[*]) {
//     %c: f32[N,16,2,2] = Conv(%x, f32[16,8,3,3]{...}) {strides = [2,2]}
//     %y = Clip(%c, _, 6.0)
//     return %y
//   }
//
// A constant is written where it is used. `6.0`, `6` and `[1,2]` are short for f32[]{6}, i64[]{6} and i64[2]{1,2}, and
// `{...}` leaves the elements out. `_` is an absent input. A node's sub-graphs follow its attributes. The types of a
// node's outputs are optional and are not read, and `%w = CONSTANT` names a constant.
namespace fractile {

enum class TextStyle {
  kFull,
  // Numbers for names, no output types, and no elements of float tensors but scalars: for comparing graphs.
  kStructure,
};

std::string to_text(const Graph& graph, TextStyle style = TextStyle::kFull);

struct ParsedNode {
  std::string name;  // That of its first output.
  std::string op;
  Values inputs;
  Attributes attributes;
  std::vector<std::unique_ptr<Graph>> subgraphs;
  size_t output_count = 0;
};

// What the parser leaves to its caller.
struct ParseHooks {
  FunctionRef<Values(Graph&, ParsedNode)> add_node;
  FunctionRef<Tensor(DType, const Shape&)> omitted_constant;
};

// Throws an error that gives the line and what it expected.
std::unique_ptr<Graph> parse_graph(std::string_view source, const ParseHooks& hooks);

}  // namespace fractile
