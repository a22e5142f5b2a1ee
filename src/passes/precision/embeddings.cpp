#include "passes/precision/embeddings.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/spelling.hpp"
#include "ops/fused/fused.hpp"
#include "ops/indexing/gather.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/math/matmul.hpp"
#include "ops/tensor/view.hpp"
#include "passes/edit.hpp"
#include "passes/views.hpp"

namespace fractile {
namespace {

bool is_matrix(const Value& value) { return value.fact.is_constant() && value.rank() == 2; }

// The weights of a product that rounds to bytes. They are transposed unless they have a row for each output.
std::optional<WeightSource> rounded_rows(const Node& node) {
  const auto* fused = node.op_if<FusedMatMul>();
  if (fused == nullptr && node.op_if<MatMul>() == nullptr) return std::nullopt;
  const Value& weights = *node.input(1);
  if (!rounds_to_bytes(node.precision) || weights.dtype() != DType::kFloat32 || !is_matrix(weights))
    return std::nullopt;
  WeightSource source = source_of(weights);
  source.is_transposed ^= fused == nullptr || !fused->transposed_b;
  return source;
}

Dims shape_of(const WeightSource& rows) {
  const Dims& shape = rows.value->shape();
  return rows.is_transposed ? Dims{shape[1], shape[0]} : shape;
}

void read_rows_of(Graph& graph, Node& gather, const WeightSource& rows) {
  // The source has no inputs, so it may come first.
  if (const Node* maker = rows.value->producer(); maker != nullptr && maker->inputs().empty()) {
    std::list<Node>& nodes = graph.nodes();
    nodes.splice(nodes.begin(), nodes, std::ranges::find_if(nodes, [&](const Node& node) { return &node == maker; }));
  }
  Replacement replacement(graph, gather);
  const auto as = [&](DType dtype, Value* x) { return x->dtype() == dtype ? x : replacement.add(Cast(dtype), {x}); };
  Value* table = rows.is_transposed ? replacement.add("Transpose", {rows.value}) : rows.value;
  replacement.commit(
      as(gather.output()->dtype(), replacement.add(Gather(), {as(DType::kFloat32, table), gather.input(1)})));
}

bool reads_table(const Node& node) {
  constexpr int64_t kLeastExtent = 256;  // Narrower tables, such as those of rotary angles, would save little.
  const auto* gather = node.op_if<Gather>();
  if (gather == nullptr || gather->axis != 0) return false;
  const Value& table = *node.input(0);
  const DType dtype = table.dtype();
  return (dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16) && is_matrix(table) &&
         std::ranges::min(concrete(table.shape())) >= kLeastExtent;
}

// A head is the last product with the shape of a table that has more tokens than columns, whether or not they are tied.
void set_precision_of_heads(Graph& graph, const Recipe& recipe, Precision precision) {
  const auto is_named = [&](const std::string& name) { return recipe.nodes.contains(as_text(name)); };
  for (const Node& gather : graph.nodes()) {
    // A recipe that asks for the table in the default precision means its head too, since a tied one is the same.
    if (!reads_table(gather) || (is_named(gather.name) && gather.precision == recipe.fallback)) continue;
    const Dims& table = gather.input(0)->shape();
    if (table[0].value() <= table[1].value()) continue;
    const auto head = std::find_if(graph.nodes().rbegin(), graph.nodes().rend(), [&](const Node& node) {
      const std::optional<WeightSource> rows = rounded_rows(node);
      return rows && shape_of(*rows) == table;
    });
    if (head != graph.nodes().rend() && std::ranges::none_of(head->origins, is_named)) head->precision = precision;
  }
}

}  // namespace

bool narrows_table(const Node& node) { return rounds_to_bytes(node.precision) && reads_table(node); }

WeightSource source_of(const Value& weight) {
  WeightSource source{const_cast<Value*>(&weight)};
  while (const Node* node = source.value->fact.constant ? nullptr : source.value->producer()) {
    if (node->op_if<Transpose>() != nullptr && weight.rank() == 2) {
      source.is_transposed ^= permutation_of(*node)[0] == 1;
    } else if (node->op_if<Cast>() == nullptr || source.value->dtype() != DType::kFloat32 ||
               !is_float(node->input(0)->dtype())) {
      break;
    }
    source.value = node->input(0);
  }
  return source;
}

bool same_matrix(const TensorView& a, const TensorView& b, bool is_transposed) {
  if (!is_transposed) return std::memcmp(a.data, b.data, a.size_bytes()) == 0;
  const auto compare = [&]<size_t kBytes>() {
    constexpr int64_t kBand = 16;  // Of rows, which share the cache lines of the other's columns.
    const int64_t rows = a.shape[0], columns = a.shape[1];
    for (int64_t first = 0; first < rows; first += kBand) {
      for (int64_t c = 0; c < columns; ++c) {
        for (int64_t r = first; r < std::min(rows, first + kBand); ++r) {
          if (std::memcmp(a.bytes() + (r * columns + c) * kBytes, b.bytes() + (c * rows + r) * kBytes, kBytes) != 0)
            return false;
        }
      }
    }
    return true;
  };
  return size_of(a.dtype) == 2 ? compare.operator()<2>() : size_of(a.dtype) == 4 && compare.operator()<4>();
}

void tie_embeddings(Graph& graph, const Recipe& recipe,
                    bool (*is_copy)(const Value& table, const Value& weights, bool is_transposed)) {
  if (recipe.head) set_precision_of_heads(graph, recipe, *recipe.head);
  std::vector<std::pair<WeightSource, Precision>> products;
  for (const Node& node : graph.nodes()) {
    for (const std::unique_ptr<Graph>& subgraph : node.subgraphs) tie_embeddings(*subgraph, recipe, is_copy);
    if (const std::optional<WeightSource> rows = rounded_rows(node)) products.emplace_back(*rows, node.precision);
  }
  for_each_node(graph, [&](Node& node) {
    if (!narrows_table(node)) return;
    const WeightSource table = source_of(*node.input(0));
    const bool is_named = recipe.nodes.contains(as_text(node.name));
    const auto tied = std::ranges::find_if(products, [&](const auto& product) {
      const auto& [rows, precision] = product;
      if ((is_named && precision != node.precision) || rows.value->dtype() != table.value->dtype()) return false;
      const bool is_transposed = rows.is_transposed != table.is_transposed;
      if (rows.value == table.value) return !is_transposed;
      return shape_of(rows) == shape_of(table) && is_copy(*table.value, *rows.value, is_transposed);
    });
    if (tied != products.end()) node.precision = tied->second;
    const WeightSource& rows = tied != products.end() ? tied->first : table;
    if (rows.value != table.value || node.output()->dtype() != DType::kFloat32) read_rows_of(graph, node, rows);
  });
}

}  // namespace fractile
