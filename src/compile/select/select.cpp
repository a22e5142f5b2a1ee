#include "compile/select/select.hpp"

#include <algorithm>
#include <unordered_map>

#include "compile/select/conversion.hpp"
#include "compile/select/packing_budget.hpp"
#include "compile/select/pbqp.hpp"
#include "ir/dequantizer.hpp"
#include "passes/precision/half_emulation.hpp"
#include "passes/rewrite.hpp"

namespace fractile {
namespace {

// Past this, the 2^n sets of a value's storages are too many, and each reader is charged for its own conversion.
constexpr size_t kMostSharedStorages = 4;
// A second copy of a smaller constant is not worth a slower kernel.
constexpr int64_t kLeastSharedBytes = 1024;

// Keeps them all if it would otherwise keep none.
void keep_if(Offers& offers, FunctionRef<bool(const Signature&)> is_kept) {
  if (std::ranges::any_of(offers.signatures, is_kept)) std::erase_if(offers.signatures, std::not_fn(is_kept));
}

void keep_those_with_held_weights(Offers& candidates, const Node& node, const IsHeld& is_held) {
  const auto missing_bytes = [&](const Signature& signature) {
    int64_t bytes = 0;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const Value* input = node.input(i);
      if (input == nullptr || !input->fact.is_constant() || !signature.inputs[i].is_read) continue;
      const int64_t size = product(input->shape()).value() * size_of(input->dtype());
      if (size >= kLeastSharedBytes && !is_held(*input, signature.inputs[i])) bytes += size;
    }
    return bytes;
  };
  const int64_t least = missing_bytes(std::ranges::min(candidates.signatures, {}, missing_bytes));
  keep_if(candidates, [&](const Signature& signature) { return missing_bytes(signature) == least; });
}

Offers candidates_for(const StagedNode& staged, const Target& target, const IsHeld& is_held) {
  const Node& node = *staged.node;
  const Traits::Kind kind = node.op().traits().kind;
  if (staged.at_bind || kind == Traits::Kind::kDynamic) {
    Signature signature = plain_signature(node, staged.at_bind ? "at bind" : "dynamic");
    for (Port& port : signature.inputs) port.is_read &= kind != Traits::Kind::kShapeOnly;
    return {{std::move(signature)}};
  }
  Offers candidates = target.offers_for(node);
  if (candidates.signatures.empty()) {
    throw unsupported("{}: target {} has no kernel for it: {}", describe(node), target.name,
                      join(candidates.refusals, "; "));
  }
  if (node.rounds_results && target.emulates_half) {
    for (Signature& signature : candidates.signatures) round_half_outputs(signature);
  }
  // A precision that was asked for is used wherever a kernel offers it, even where float32 would be faster.
  if (node.precision != Precision::kFloat32)
    keep_if(candidates, [&](const Signature& signature) { return signature.precision == node.precision; });
  // Weights that arrive as codes stay so, though floats may be faster at typical shapes: they would take far more
  // memory.
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (node.input(i) == nullptr || !node.input(i)->fact.is_deferred) continue;
    if (const Encoding encoding = encoding_of(*node.input(i)))
      keep_if(candidates, [&](const Signature& signature) { return signature.inputs[i].encoding == encoding; });
  }
  if (is_held && candidates.signatures.size() > 1) keep_those_with_held_weights(candidates, node, is_held);
  return candidates;
}

// One end of a value: the storage that each option of a variable writes or reads. Null where it reads nothing.
struct End {
  size_t variable;
  std::vector<const Storage*> storages;
};

// A value's way from its writer to its readers.
struct Flow {
  const Fact* fact;
  Storage plain;
  End writer;
  std::vector<End> readers;
};

class Selector {
 public:
  Selector(const Graph& graph, const std::vector<StagedNode>& nodes, const Target& target, const IsHeld& is_held) {
    for (const StagedNode& staged : nodes) {
      Pbqp::Costs costs;
      for (const Signature& signature : candidates_.emplace_back(candidates_for(staged, target, is_held)).signatures)
        costs.push_back(signature.cost_ns);
      variable_of_[staged.node] = problem_.add_variable(std::move(costs));
    }
    caller_ = problem_.add_variable({0});
    flows_of_.resize(nodes.size() + 1);
    for (const Value* input : graph.inputs()) add_flow(*input, nullptr, 0);
    for (const StagedNode& staged : nodes) {
      for (size_t i = 0; i < staged.node->outputs().size(); ++i) add_flow(*staged.node->output(i), staged.node, i);
    }
  }

  std::vector<Choice> solve(const std::vector<StagedNode>& nodes) {
    options_ = problem_.solve();
    std::vector<Decision> decisions;
    decisions.reserve(nodes.size());
    for (size_t v = 0; v < nodes.size(); ++v)
      decisions.push_back({nodes[v].node, &candidates_[v].signatures, &options_[v]});
    limit_packed_weights(decisions);
    std::vector<Choice> choices(candidates_.size());
    for (size_t v = 0; v < choices.size(); ++v) choices[v].rivals = rivals_of(v);
    for (size_t v = 0; v < choices.size(); ++v) {
      choices[v].signature = std::move(candidates_[v].signatures[options_[v]]);
      choices[v].refusals = std::move(candidates_[v].refusals);
    }
    return choices;
  }

 private:
  End end_at(const Flow& flow, const Node* node, std::vector<Port> Signature::*ports, size_t index) const {
    if (node == nullptr) return {caller_, {&flow.plain}};
    End end{variable_of_.at(node), {}};
    for (const Signature& signature : candidates_[end.variable].signatures) {
      const Port& port = (signature.*ports)[index];
      end.storages.push_back(port.is_read ? &port : nullptr);
    }
    return end;
  }

  void add_flow(const Value& value, const Node* writer, size_t index) {
    Flow& flow = flows_.emplace_back(Flow{&value.fact, {value.dtype()}});
    flow.writer = end_at(flow, writer, &Signature::outputs, index);
    flows_of_[flow.writer.variable].push_back(&flow);
    std::vector<Storage> wanted;
    for (const Use& use : value.uses()) {
      if (use.node != nullptr && !variable_of_.contains(use.node)) continue;
      const End& reader = flow.readers.emplace_back(end_at(flow, use.node, &Signature::inputs, use.index));
      std::vector<const Flow*>& touched = flows_of_[reader.variable];
      if (touched.empty() || touched.back() != &flow) touched.push_back(&flow);
      for (const Storage* storage : reader.storages) {
        if (storage != nullptr && std::find(wanted.begin(), wanted.end(), *storage) == wanted.end())
          wanted.push_back(*storage);
      }
    }
    const bool is_shared = flow.readers.size() > 1 && wanted.size() <= kMostSharedStorages;
    if (is_shared && flow.writer.storages.size() == 1) std::erase(wanted, *flow.writer.storages[0]);
    if (!wanted.empty()) is_shared ? charge_once(flow, wanted) : charge_each_reader(flow);
  }

  void charge_each_reader(const Flow& flow) {
    for (const End& reader : flow.readers) {
      Pbqp::Matrix costs;
      for (const Storage* from : flow.writer.storages) {
        Pbqp::Costs& row = costs.emplace_back();
        for (const Storage* to : reader.storages)
          row.push_back(to != nullptr ? conversion_cost_ns(*flow.fact, *from, *to) : 0);
      }
      problem_.add_edge(flow.writer.variable, reader.variable, costs);
    }
  }

  // Readers share equal conversions. So one more variable chooses the set of storages that the value is converted
  // to: the writer pays for each once, and a reader may only want one of them.
  void charge_once(const Flow& flow, const std::vector<Storage>& wanted) {
    const size_t set_count = size_t{1} << wanted.size();
    const size_t sets = problem_.add_variable(Pbqp::Costs(set_count));
    Pbqp::Matrix costs;
    for (const Storage* from : flow.writer.storages) {
      Pbqp::Costs& row = costs.emplace_back(set_count);
      for (size_t i = 0; i < wanted.size(); ++i) {
        const double cost = conversion_cost_ns(*flow.fact, *from, wanted[i]);
        for (size_t set = 0; set < set_count; ++set) row[set] += (set >> i & 1U) != 0 ? cost : 0;
      }
    }
    problem_.add_edge(flow.writer.variable, sets, costs);
    for (const End& reader : flow.readers) {
      costs.clear();
      for (const Storage* to : reader.storages) {
        Pbqp::Costs& row = costs.emplace_back(set_count);
        const size_t i = to != nullptr ? std::find(wanted.begin(), wanted.end(), *to) - wanted.begin() : wanted.size();
        for (size_t set = 0; i < wanted.size() && set < set_count; ++set)
          row[set] = (set >> i & 1U) != 0 ? 0 : Pbqp::kForbidden;
      }
      problem_.add_edge(reader.variable, sets, costs);
    }
  }

  // Of the conversions next to a variable, with the present options.
  double conversions_around(size_t variable) const {
    constexpr size_t kMostCountedReaders = 64;  // Keeps this linear when one value has very many.
    double total = 0;
    for (const Flow* flow : flows_of_[variable]) {
      std::vector<Storage> made;
      for (const End& reader : std::span(flow->readers).first(std::min(flow->readers.size(), kMostCountedReaders))) {
        const Storage* to = reader.storages[options_[reader.variable]];
        if (to == nullptr || std::find(made.begin(), made.end(), *to) != made.end()) continue;
        total += conversion_cost_ns(*flow->fact, *flow->writer.storages[options_[flow->writer.variable]],
                                    made.emplace_back(*to));
      }
    }
    return total;
  }

  std::vector<Rival> rivals_of(size_t variable) {
    const Offers& candidates = candidates_[variable];
    if (candidates.signatures.size() == 1) return {};
    const size_t chosen = options_[variable];
    const double chosen_conversions = conversions_around(variable);
    std::vector<Rival> rivals;
    for (size_t option = 0; option < candidates.signatures.size(); ++option) {
      if (option == chosen) continue;
      options_[variable] = option;
      const Signature& signature = candidates.signatures[option];
      const std::string input = signature.inputs.empty() ? "" : text("{} -> ", signature.inputs[0]);
      rivals.push_back({text("{}:{} ({}{})", signature.provider, signature.name, input, signature.outputs[0]),
                        signature.cost_ns, conversions_around(variable) - chosen_conversions});
    }
    options_[variable] = chosen;
    std::stable_sort(rivals.begin(), rivals.end(), [](const Rival& a, const Rival& b) {
      return a.cost_ns + a.conversions_ns < b.cost_ns + b.conversions_ns;
    });
    return rivals;
  }

  Pbqp problem_;
  std::vector<Offers> candidates_;  // By variable. The nodes are the first variables.
  std::unordered_map<const Node*, size_t> variable_of_;
  size_t caller_ = 0;  // The variable that writes the graph's inputs and reads its outputs.
  std::deque<Flow> flows_;
  std::vector<std::vector<const Flow*>> flows_of_;
  std::vector<size_t> options_;
};

}  // namespace

void take_apart_unaccepted(Graph& graph, const Target& target) {
  // A decomposition may hold fused nodes too.
  for (bool changed = true; changed;) {
    changed = false;
    for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
      Node& node = *next++;
      if (node.op().traits().kind != Traits::Kind::kFused || !target.offers_for(node).signatures.empty()) continue;
      take_apart(graph, node);
      changed = true;
    }
  }
  graph.erase_dead_nodes();
}

std::vector<Choice> select_kernels(const Graph& graph, const std::vector<StagedNode>& nodes, const Target& target,
                                   const IsHeld& is_held) {
  return Selector(graph, nodes, target, is_held).solve(nodes);
}

}  // namespace fractile
