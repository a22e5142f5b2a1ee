#include <algorithm>
#include <utility>

#include "frontends/onnx/importer.hpp"
#include "ops/control/control_flow.hpp"
#include "ops/llm/search.hpp"
#include "ops/rules.hpp"

namespace fractile::onnx {
namespace {

Fact without_axis(const Fact& fact, int64_t axis) {
  if (!fact.is_tensor()) throw invalid_model("it scans {}, which is not a tensor", fact);
  Fact slice = fact.type();
  if (slice.shape) slice.shape->erase(slice.shape->begin() + resolve_axis(axis, slice.shape->size()));
  return slice;
}

// The iteration number and the condition are scalars, or of shape [1] where the body declares that.
Fact loop_counter(const ValueInfoProto& input, DType dtype) {
  return {dtype, input.type.shape && input.type.shape->size() == 1 ? Dims{1} : Dims{}};
}

// The types of a body's outputs from `first` on, for results of no iterations. Where inference leaves a rank or an
// extent open, the declaration is all there is to go by.
std::vector<Fact> slice_types(const Graph& graph, const GraphProto& body, size_t first) {
  std::vector<Fact> types;
  for (size_t i = first; i < graph.outputs().size(); ++i) {
    std::optional<Dims>& shape = types.emplace_back(graph.outputs()[i].value->fact.type()).shape;
    const auto& declared = body.outputs[i].type.shape;
    if (!declared || (shape && shape->size() != declared->size())) continue;
    if (!shape) shape = Dims(declared->size(), Dim::unknown());
    for (size_t axis = 0; axis < shape->size(); ++axis) {
      if (!(*shape)[axis].is_constant() && (*declared)[axis].value >= 0) (*shape)[axis] = (*declared)[axis].value;
    }
  }
  return types;
}

// No argument tells the types of a Search's graphs, so their declarations do. Caches that name an extent alike share
// it.
std::vector<Search::Parameter> declared_parameters(const GraphProto& graph) {
  std::set<std::string_view> constants;
  for (const TensorProto& initializer : graph.initializers) constants.insert(initializer.name);
  const Dim rows = Dim::unknown(1);
  std::map<std::string_view, Dim> cache_extents;
  std::vector<Search::Parameter> parameters;
  for (const auto& [name, type] : graph.inputs) {
    if (constants.contains(name)) continue;
    Fact fact{element_type(type.elem_type)};
    if (type.shape) fact.shape.emplace();
    for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
      const auto& [value, param] = (*type.shape)[axis];
      const bool is_cache = name.starts_with("past");
      Dim extent = Dim::unknown(parameters.empty() ? 1 : 16);
      if (is_cache && !param.empty()) extent = cache_extents.try_emplace(param, extent).first->second;
      if (type.shape->size() > 1 && axis == (is_cache && type.shape->size() == 5 ? 1U : 0U)) extent = rows;
      fact.shape->push_back(value >= 0 ? value : extent);
    }
    parameters.push_back({std::string(name), fact});
  }
  return parameters;
}

}  // namespace

// Imports one node that has sub-graphs.
class Importer::ControlFlow {
 public:
  ControlFlow(Importer& importer, const NodeProto& proto, const Scope& scope, SourceNode& node)
      : importer_(importer), proto_(proto), scope_(scope), node_(node) {}

  Values import_if() {
    const GraphProto& then_branch = graph_attribute("then_branch");
    const GraphProto& else_branch = graph_attribute("else_branch");
    if (const Tensor& condition = node_.input(0)->fact.constant; condition && condition.size() == 1) {
      const GraphProto& taken = to_vector<int64_t>(condition)[0] != 0 ? then_branch : else_branch;
      return importer_.inline_graph(taken, {}, scope_);
    }
    subgraphs_.push_back(import_subgraph(then_branch, {}));
    subgraphs_.push_back(import_subgraph(else_branch, {}));
    return finish(std::make_shared<If>(), {node_.input(0)});
  }

  Values import_loop() {
    const GraphProto& body = graph_attribute("body");
    node_.inputs.resize(std::max<size_t>(node_.inputs.size(), 2));
    auto loop = std::make_shared<Loop>();
    loop->carried_count = std::ssize(node_.inputs) - 2;
    const std::vector<ValueInfoProto> declared = parameters_of(body, node_.inputs.size());
    loop->iteration = loop_counter(declared[0], DType::kInt64);
    loop->condition = loop_counter(declared[1], DType::kBool);
    std::vector<Fact> parameters{loop->iteration, loop->condition};
    for (size_t i = 2; i < node_.inputs.size(); ++i) parameters.push_back(node_.input(i)->fact.type());
    import_until_stable(body, parameters, 2, 1, loop->carried_count);
    loop->slices = slice_types(*subgraphs_[0], body, 1 + loop->carried_count);
    return finish(loop, node_.inputs);
  }

  Values import_scan() {
    const GraphProto& body = graph_attribute("body");
    auto scan = std::make_shared<Scan>();
    scan->is_batched = node_.opset < 9;
    if (scan->is_batched) lower_batched_scan();
    set_attributes(*scan, std::exchange(node_.attributes, {}));
    if (scan->num_scan_inputs < 1 || scan->num_scan_inputs > std::ssize(node_.inputs)) {
      throw invalid_model("num_scan_inputs is {}, but it has {} inputs", scan->num_scan_inputs, node_.inputs.size());
    }
    scan->state_count = std::ssize(node_.inputs) - scan->num_scan_inputs;
    std::vector<Fact> parameters;
    for (int64_t i = 0; i < std::ssize(node_.inputs); ++i) {
      Fact fact = scan->is_batched ? without_axis(node_.input(i)->fact, 0) : node_.input(i)->fact.type();
      parameters.push_back(i < scan->state_count ? fact : without_axis(fact, scan->input_axis(i - scan->state_count)));
    }
    import_until_stable(body, parameters, 0, 0, scan->state_count);
    scan->slices = slice_types(*subgraphs_[0], body, scan->state_count);
    return finish(scan, node_.inputs);
  }

  Values import_sequence_map() {
    const GraphProto& body = graph_attribute("body");
    auto map = std::make_shared<SequenceMap>();
    map->mapped_count = std::ssize(node_.inputs);
    std::vector<Fact> parameters;
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      const Fact& fact = node_.input(i)->fact;
      parameters.push_back(fact.is_sequence ? Fact{fact.dtype} : fact.type());
    }
    subgraphs_.push_back(import_subgraph(body, parameters));
    return finish(map, node_.inputs);
  }

  Values import_search(Search::Kind kind) {
    auto search = std::make_shared<Search>();
    search->kind = kind;
    set_attributes(*search, std::exchange(node_.attributes, {}));
    std::vector<const GraphProto*> graphs = {&graph_attribute("decoder")};
    if (search->model_type != Search::kDecoderOnly)
      graphs.push_back(&graph_attribute("encoder"));
    else if (node_.graphs.contains("init_decoder"))
      graphs.push_back(&graph_attribute("init_decoder"));
    for (const GraphProto* graph : graphs) {
      std::vector<Fact> facts;
      for (const auto& [name, fact] : search->parameters.emplace_back(declared_parameters(*graph)))
        facts.push_back(fact);
      subgraphs_.push_back(import_subgraph(*graph, facts));
    }
    Values inputs = node_.inputs;
    const auto skip = [&](size_t first, size_t end) {
      if (inputs.size() > first) inputs.insert(inputs.begin() + static_cast<int64_t>(first), end - first, nullptr);
    };
    if (!search->has_beams()) skip(Search::kBeams, Search::kRepetitionPenalty);
    if (kind == Search::Kind::kSampling) skip(Search::kDecoderIds, Search::kPresenceMask);
    if (inputs.size() > (kind == Search::Kind::kSampling ? Search::kInputCount : Search::kPresenceMask))
      throw invalid_model("it has {} inputs, which is too many", node_.inputs.size());
    inputs.resize(Search::kInputCount);
    return add_node(search, inputs, node_.output_count);
  }

 private:
  void lower_batched_scan() {
    if (node_.inputs.empty() || node_.inputs[0] != nullptr)
      throw unsupported("sequence_lens of opset 8 is not supported");
    node_.inputs.erase(node_.inputs.begin());
    node_.attributes.emplace_back("scan_input_directions", node_.take("directions", std::vector<int64_t>()));
  }

  // Also notes what the graph captures. All of a node's sub-graphs take the same captures.
  const GraphProto& graph_attribute(std::string_view name) {
    for (const AttributeProto& attribute : proto_.attributes) {
      const AttributeProto* resolved = attribute.name == name ? scope_.resolve(attribute) : nullptr;
      if (resolved == nullptr || !resolved->graph) continue;
      for (std::string_view captured : resolved->graph->captures) captures_.emplace(captured, scope_.find(captured));
      return *resolved->graph;
    }
    throw invalid_model("graph attribute \"{}\" is missing", name);
  }

  static bool is_passed(const Value* captured) { return captured != nullptr && !captured->fact.is_constant(); }

  std::unique_ptr<Graph> import_subgraph(const GraphProto& proto, const std::vector<Fact>& parameters) {
    const std::vector<ValueInfoProto> declared = parameters_of(proto, parameters.size());
    auto graph = std::make_unique<Graph>();
    graph->may_be_skipped = true;
    Scope scope = scope_.nested(*graph);
    for (size_t i = 0; i < parameters.size(); ++i) {
      scope.values[declared[i].name] = graph->add_input(std::string(declared[i].name), parameters[i]);
    }
    std::map<std::string_view, Value*> passed;
    for (const auto& [name, outer] : captures_) {
      passed[name] = is_passed(outer) ? graph->add_input(std::string(name), outer->fact) : nullptr;
    }
    for (std::string_view name : proto.captures) {
      const Value* outer = captures_.at(name);
      const bool is_constant = outer != nullptr && !is_passed(outer);
      scope.values[name] = is_constant ? copy_constant(*outer, name, *graph) : passed[name];
    }
    const Values outputs = importer_.import_body(proto, scope);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] == nullptr) throw invalid_model("graph \"{}\" returns an absent input", proto.name);
      graph->add_output(std::string(proto.outputs[i].name), outputs[i]);
    }
    graph->erase_dead_nodes();
    return graph;
  }

  // Carried values may change shape between iterations, whatever the body declares. So this assumes that they keep
  // their first shapes, and imports the body again with each extent open that it does not provably keep.
  void import_until_stable(const GraphProto& body, std::vector<Fact> parameters, size_t first_input,
                           size_t first_output, size_t count) {
    if (body.outputs.size() < first_output + count) {
      throw invalid_model("its body has {} outputs, but needs at least {}", body.outputs.size(), first_output + count);
    }
    std::vector<unsigned> open_axes(count);
    subgraphs_.resize(1);
    for (bool changed = true; changed;) {
      subgraphs_[0] = import_subgraph(body, parameters);
      changed = false;
      for (size_t i = 0; i < count; ++i) {
        changed |=
            widen(parameters[first_input + i], subgraphs_[0]->outputs()[first_output + i].value->fact, open_axes[i]);
      }
    }
  }

  Values finish(const std::shared_ptr<Op>& op, Values inputs) {
    if (!node_.attributes.empty()) throw unsupported("attribute \"{}\" is not supported", node_.attributes[0].name);
    const size_t output_count = subgraphs_[0]->outputs().size() - (node_.op == "Loop" ? 1 : 0);
    if (output_count < node_.output_count)
      throw invalid_model("it has {} outputs, but its graph gives {}", node_.output_count, output_count);
    return add_node(op, std::move(inputs), output_count);
  }

  Values add_node(const std::shared_ptr<Op>& op, Values inputs, size_t output_count) {
    for (const auto& [name, outer] : captures_) {
      if (is_passed(outer)) inputs.push_back(outer);
    }
    return node_.builder.add_with_subgraphs(op, std::move(inputs), output_count, std::move(subgraphs_));
  }

  Importer& importer_;
  const NodeProto& proto_;
  const Scope& scope_;
  SourceNode& node_;
  std::map<std::string_view, Value*> captures_;
  std::vector<std::unique_ptr<Graph>> subgraphs_;
};

bool Importer::is_control_flow(std::string_view op) {
  return op == "If" || op == "Loop" || op == "Scan" || op == "SequenceMap" || Search::kind_of(op).has_value();
}

Values Importer::import_control_flow(const NodeProto& proto, const Scope& scope, SourceNode& node) {
  ControlFlow flow(*this, proto, scope, node);
  if (const auto kind = Search::kind_of(node.op)) return flow.import_search(*kind);
  if (node.op == "If") return flow.import_if();
  if (node.op == "Loop") return flow.import_loop();
  return node.op == "Scan" ? flow.import_scan() : flow.import_sequence_map();
}

}  // namespace fractile::onnx
