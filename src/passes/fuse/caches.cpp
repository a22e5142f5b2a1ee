#include "passes/fuse/caches.hpp"

#include <algorithm>
#include <map>

#include "ops/builder.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/concat.hpp"
#include "ops/tensor/view.hpp"

namespace fractile {
namespace {

struct Cache {
  Value* past;
  Node* concat;
  int64_t axis;
};

std::optional<Cache> find_cache(const Graph& graph, const CacheNames& names) {
  const auto past = std::ranges::find(graph.inputs(), names.past, &Value::name);
  const auto present = std::ranges::find(graph.outputs(), names.present, &Graph::Output::name);
  if (past == graph.inputs().end() || present == graph.outputs().end() || !(*past)->fact.shape) return std::nullopt;
  Node* concat = present->value->producer();
  if (std::ranges::count(present->value->uses(), nullptr, &Use::node) > 1) return std::nullopt;
  if (std::ranges::count((*past)->uses(), nullptr, &Use::node) > 0) return std::nullopt;
  if (concat == nullptr || concat->op_if<Concat>() == nullptr || concat->inputs().size() != 2 ||
      concat->input(0) != *past || concat->input(1) == *past || !concat->is_fusable())
    return std::nullopt;
  const size_t axis = resolve_axis(concat->op_if<Concat>()->axis, (*past)->rank());
  if (axis == 0 || (*past)->shape()[axis].as_symbol() == nullptr) return std::nullopt;
  return Cache{*past, concat, static_cast<int64_t>(axis)};
}

Value* extent_of(Builder& builder, Value* value, int64_t axis) {
  return builder.add("Shape", {value}, {{"start", axis}, {"end", axis + 1}});
}

void redirect_nodes(Graph& graph, Value* from, Value* to) {
  for (const Use& use : std::vector(from->uses())) {
    if (use.node != nullptr && use.node != to->producer()) graph.set_input(*use.node, use.index, to);
  }
}

// The views that stand for the past and the present have their very facts, so the other passes see no change.
void append_in_place(Graph& graph, const Cache& cache, const std::string& present, Value* held) {
  const auto [buffer, concat, axis] = cache;
  Prefix prefix;
  prefix.axis = axis;
  (*buffer->fact.shape)[axis] = Dim::unknown(2 * held->shape()[0].typical() + 1);
  Builder first(graph, *concat, &graph.nodes().front());
  Value* const start = extent_of(first, held, 0);
  Value* const past = first.add(prefix, {buffer, start});
  redirect_nodes(graph, buffer, past);

  Builder builder(graph, *concat);
  Value* const added = concat->input(1);
  Value* const starts = builder.add("Expand", {start, extent_of(builder, added, 0)});
  Value* const updated = builder.add("TensorScatter", {buffer, added, starts}, {{"axis", axis}});
  Value* const length = builder.add("Add", {start, extent_of(builder, added, axis)});
  redirect_nodes(graph, concat->output(), builder.add(prefix, {updated, length}));
  updated->name = present;
  graph.replace_uses(std::ranges::find(graph.outputs(), present, &Graph::Output::name)->value, updated);
}

}  // namespace

void append_to_caches_in_place(Graph& graph, std::span<const CacheNames> caches) {
  std::vector<Cache> found;
  for (const CacheNames& names : caches) {
    const std::optional<Cache> cache = find_cache(graph, names);
    if (!cache || std::ranges::count(found, cache->past, &Cache::past) > 0) return;
    found.push_back(*cache);
  }
  std::map<std::string, Value*> held;  // By the symbol of the past's length.
  for (size_t i = 0; i < found.size(); ++i) {
    const Dim length = found[i].past->shape()[found[i].axis];
    Value*& input = held[*length.as_symbol()];
    if (input == nullptr)
      input = graph.add_input(text("tokens in {}", caches[i].past), {DType::kFloat32, Dims{length, 0}});
    append_in_place(graph, found[i], caches[i].present, input);
  }
  if (!found.empty()) graph.erase_dead_nodes();
}

}  // namespace fractile
