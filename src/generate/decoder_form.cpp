#include "generate/decoder_form.hpp"

#include <algorithm>

#include "generate/logit_rows.hpp"
#include "ops/builder.hpp"
#include "passes/fuse/caches.hpp"

namespace fractile {
namespace {

using Role = DecoderForm::Role;

template <class... Args>
Error no_decoder(std::string_view format, const Args&... args) {
  return unsupported("it is not a decoder that Fractile can generate with: {}", text(format, args...));
}

const std::string& usual_name(const std::string& name, const ModelFolder& folder) {
  const auto usual = folder.usual_names.find(name);
  return usual != folder.usual_names.end() ? usual->second : name;
}

bool is_read_by(const Value& value, std::string_view op, size_t index) {
  return std::ranges::any_of(value.uses(), [&](const Use& use) {
    return use.node != nullptr && use.node->op().name() == op && use.index == index;
  });
}

Role role_of(const Value& input, const ModelFolder& folder) {
  static const std::map<std::string_view, Role> kRoles{
      {"input_ids", Role::kIds},
      {"attention_mask", Role::kMask},
      {"position_ids", Role::kPositions},
      {"cache_position", Role::kPositions},
      {"write_indices", Role::kStarts},
      {"past_sequence_length", Role::kStarts},
      {"nonpad_kv_seqlen", Role::kLengths},
      {"total_sequence_length", Role::kLengths},
      {"seqlens_k", Role::kLastPositions},
      {"use_cache_branch", Role::kHasPast},
      {"num_logits_to_keep", Role::kLogitsToKeep},
      {"logits_to_keep", Role::kLogitsToKeep},
  };
  if (!input.fact.is_tensor() || !input.fact.shape)
    throw no_decoder("input \"{}\" is {}, which has no known rank", input.name, input.fact);
  const auto known = kRoles.find(usual_name(input.name, folder));
  if (known == kRoles.end()) {
    if (is_read_by(input, "TensorScatter", 2)) return Role::kStarts;
    if (input.rank() >= 3) return Role::kPast;
    throw no_decoder("nothing says what to give for input \"{}\"", input.name);
  }
  const bool is_matrix = known->second == Role::kIds || known->second == Role::kMask;
  if (input.rank() > 2 || (is_matrix && input.rank() < 2))
    throw no_decoder("input \"{}\" is {}, but should have {}two axes", input.name, input.fact,
                     is_matrix ? "" : "up to ");
  return known->second;
}

// "past_key_values.3.key" and "present.3.key" both give "3.key".
std::string_view from_number(std::string_view name) {
  return name.substr(std::min(name.size(), name.find_first_of("0123456789")));
}

// The output that renews the past numbered `index`. Where the names do not tell, the order does.
size_t present_of(const Graph& graph, const Value& past, size_t index, const std::vector<size_t>& presents,
                  size_t past_count) {
  std::vector<size_t> alike;
  for (size_t output : presents) {
    const std::string& name = graph.outputs()[output].name;
    if (name.starts_with("present") && from_number(name) == from_number(past.name)) alike.push_back(output);
  }
  if (alike.size() > 1) {
    const auto is_key = [](const std::string& name) { return name.find("value") == std::string::npos; };
    std::erase_if(alike, [&](size_t output) { return is_key(graph.outputs()[output].name) != is_key(past.name); });
  }
  if (alike.size() == 1) return alike[0];
  if (presents.size() == past_count) return presents[index];
  throw no_decoder("no output renews input \"{}\"", past.name);
}

DecoderForm::State state_of(const Graph& graph, size_t input, size_t output, const ModelFolder& folder) {
  const Value& past = *graph.inputs()[input];
  const Value& present = *graph.outputs()[output].value;
  if (present.dtype() != past.dtype() || (present.fact.shape && present.rank() != past.rank()))
    throw no_decoder("input \"{}\" is {}, but the output that renews it is {}", past.name, past.fact, present.fact);
  DecoderForm::State state{input, output, past.dtype(), Shape::filled(past.rank(), 1), past.rank() - 2};
  std::vector<size_t> open;
  for (size_t axis = 1; axis < past.rank(); ++axis) {
    const Dim& extent = past.shape()[axis].is_constant() || !present.fact.shape ? past.shape()[axis]  //
                                                                                : present.shape()[axis];
    extent.is_constant() ? static_cast<void>(state.shape[axis] = extent.value()) : open.push_back(axis);
  }
  if (open.size() == 2 && open[1] == past.rank() - 1 && folder.head_size) {
    state.shape.back() = *folder.head_size;
    open.pop_back();
  }
  if (open.size() > 1) throw no_decoder("nothing says which extents input \"{}\" has: it is {}", past.name, past.fact);
  if (open.empty() && !is_read_by(past, "TensorScatter", 0) && past.rank() != 4)
    throw no_decoder("input \"{}\" is a state that has no axis of tokens", past.name);
  if (!open.empty()) state.axis = open[0];
  state.shape[state.axis] = 1;
  return state;
}

// Whether a present is as long as its past when that is longer than all else.
bool keeps_length(const Graph& graph, const DecoderForm::State& state) {
  constexpr int64_t kLong = 1 << 20;
  const Dim& before = graph.inputs()[state.input]->shape()[state.axis];
  const std::optional<Dims>& after = graph.outputs()[state.output].value->fact.shape;
  if (!after) return false;
  if (before.is_constant()) return (*after)[state.axis] == before;
  const auto extent = [&](const std::string& symbol) { return Dim(symbol == *before.as_symbol() ? kLong : 2); };
  return (*after)[state.axis].substitute(extent) == Dim(kLong);
}

bool writes_state(const Node& node) {
  return std::ranges::any_of(node.outputs(), [](const Value* output) {
    return output->fact.shape && output->rank() == 4 && std::ranges::count(output->uses(), nullptr, &Use::node) > 0;
  });
}

// Whether the extents in `value` go only to the nodes that write the cache, for which they are a mere bound, and to a
// choice of rotary tables, whose threshold it notes.
bool only_bounds(const Value& value, std::optional<int64_t>& short_context) {
  return std::ranges::all_of(value.uses(), [&](const Use& use) {
    if (use.node == nullptr) return false;
    const Node& node = *use.node;
    if (node.op().name() == "Greater" && node.input(1)->fact.constant && is_read_by(*node.output(), "If", 0)) {
      const std::vector<int64_t> threshold = to_vector<int64_t>(node.input(1)->fact.constant);
      if (threshold.size() != 1 || short_context.value_or(threshold[0]) != threshold[0]) return false;
      short_context = threshold[0];
      return true;
    }
    return writes_state(node) || (node.output()->fact.values && only_bounds(*node.output(), short_context));
  });
}

// Whether zeros at the end of a mask's rows change nothing, other than that choice.
bool is_only_counted(const Value& mask, std::optional<int64_t>& short_context) {
  return std::ranges::all_of(mask.uses(), [&](const Use& use) {
    const std::string_view op = use.node != nullptr ? use.node->op().name() : "";
    return op == "ReduceSum" || (op == "Cast" && is_only_counted(*use.node->output(), short_context)) ||
           (op == "Shape" && only_bounds(*use.node->output(), short_context));
  });
}

// One scale for a whole tensor makes each token's result depend on the others in its run.
bool quantizes_whole_tensors(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return node.op().name().find("DynamicQuantize") != std::string_view::npos ||
           std::ranges::any_of(node.subgraphs, [](const auto& subgraph) { return quantizes_whole_tensors(*subgraph); });
  });
}

void find_states(const Graph& graph, const ModelFolder& folder, DecoderForm& form) {
  std::vector<size_t> presents;
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    if (i != form.logits_output) presents.push_back(i);
  }
  const size_t count = std::ranges::count(form.inputs, Role::kPast, &DecoderForm::Input::role);
  if (count == 0) throw no_decoder("it takes no cache of past keys and values; export it with one");
  for (size_t i = 0; i < form.inputs.size(); ++i) {
    if (form.inputs[i].role != Role::kPast) continue;
    const size_t output = present_of(graph, *graph.inputs()[i], form.states.size(), presents, count);
    form.states.push_back(state_of(graph, i, output, folder));
  }
  form.has_buffers = std::ranges::all_of(form.states, [&](const auto& state) { return keeps_length(graph, state); });
  for (const DecoderForm::State& state : form.states) {
    const Value& past = *graph.inputs()[state.input];
    const Dim& length = past.shape()[state.axis];
    if (!length.is_constant()) continue;
    if (!form.has_buffers || form.capacity.value_or(length.value()) != length.value())
      throw no_decoder("input \"{}\" is {}, which cannot grow as the rest of the cache does", past.name, past.fact);
    form.capacity = length.value();
  }
}

void find_abilities(const Graph& graph, DecoderForm& form) {
  const auto input_for = [&](Role role) -> const Value* {
    const auto found = std::ranges::find(form.inputs, role, &DecoderForm::Input::role);
    return found != form.inputs.end() ? graph.inputs()[found - form.inputs.begin()] : nullptr;
  };
  const Value& ids = *input_for(Role::kIds);
  const Value* mask = input_for(Role::kMask);
  const Value* positions = input_for(Role::kPositions);
  const DecoderForm::State& state = form.states[0];
  const Dim& tokens = ids.shape()[1];
  const Dim& past = graph.inputs()[state.input]->shape()[state.axis];
  if (differ(ids.shape()[0], 1) || differ(tokens, 1))
    throw no_decoder("input \"{}\" is {}, which cannot hold one token", ids.name, ids.fact);
  form.misnames_lengths = !tokens.is_constant() && (past == tokens || (mask != nullptr && mask->shape()[1] == tokens));
  form.misnames_lengths |= !form.has_buffers && mask != nullptr && mask->shape()[1] == past;

  const bool scatters = is_read_by(*graph.inputs()[state.input], "TensorScatter", 0);
  form.pads_rows = !form.has_buffers;
  form.pads_mask = form.has_buffers && (mask == nullptr || scatters || is_only_counted(*mask, form.short_context));
  form.reads_many_at_first = !tokens.is_constant();
  // The branch with a past was often traced on one token, and so has no causal mask.
  form.reads_many_later = form.reads_many_at_first && input_for(Role::kHasPast) == nullptr;

  form.mixes_tokens = quantizes_whole_tensors(graph);
  form.can_draft = form.reads_many_later;
  // In buffers each row has its own length. Rows that grow are padded on the left, which needs a mask and positions.
  const bool has_own_positions = positions != nullptr ? positions->rank() == 2 : form.has_buffers;
  form.can_batch =
      !ids.shape()[0].is_constant() && has_own_positions && (form.has_buffers ? form.pads_mask : mask != nullptr);
  for (const Role role : {Role::kStarts, Role::kLengths, Role::kLastPositions}) {
    const Value* counts = input_for(role);
    if (counts != nullptr && (!form.has_buffers || counts->rank() == 0 || counts->shape()[0].is_constant()))
      form.can_batch = false;
  }
}

// Gives a cache that grows the form of buffers, where its graph allows that.
void append_in_place(Graph& graph, DecoderForm& form) {
  if (form.has_buffers || form.misnames_lengths) return;
  std::vector<CacheNames> caches;
  for (const DecoderForm::State& state : form.states)
    caches.push_back({graph.inputs()[state.input]->name, graph.outputs()[state.output].name});
  append_to_caches_in_place(graph, caches);
  form.has_buffers = graph.inputs().size() > form.inputs.size();
  form.inputs.resize(graph.inputs().size(), {Role::kHeld, DType::kFloat32, 2});
}

void edit_logits(Graph& graph, DecoderForm& form) {
  const auto logits = [&] { return graph.outputs()[form.logits_output].value; };
  Value* rows = graph.add_input("fractile.logit_rows", {DType::kInt64, Dims{Dim::unknown(1)}});
  form.inputs.push_back({Role::kLogitRows, DType::kInt64, 1});
  const bool is_chosen = choose_logit_rows(graph, form.logits_output, rows);
  const Fact& fact = logits()->fact;
  if (!is_float(fact.dtype) || !fact.shape || fact.shape->size() < 2 || !fact.shape->back().is_constant())
    throw no_decoder("its logits are {}, which does not tell the size of the vocabulary", fact);
  form.vocabulary = fact.shape->back().value();
  if (!is_chosen) {
    const bool is_last = fact.shape->size() == 2 || (*fact.shape)[1] == Dim(1);
    form.logits = is_last ? DecoderForm::Logits::kLast : DecoderForm::Logits::kAll;
    form.can_draft &= !is_last;
  }
  if (fact.dtype == DType::kFloat32) return;
  Value* narrow = logits();
  Value* wide = Builder(graph, {.name = "fractile.logits"}).add("Cast", {narrow}, {{"to", 1}});
  graph.replace_uses(narrow, wide);
  graph.set_input(*wide->producer(), 0, narrow);
}

}  // namespace

DecoderForm DecoderForm::adopt(Graph& graph, const ModelFolder& folder) {
  const auto is_named = [&](std::string_view wanted) {
    return [&folder, wanted](const std::string& name) { return usual_name(name, folder) == wanted; };
  };
  if (std::ranges::none_of(graph.inputs(), is_named("input_ids"), &Value::name))
    throw no_decoder("it has no input \"input_ids\"");
  const auto logits = std::ranges::find_if(graph.outputs(), is_named("logits"), &Graph::Output::name);
  if (logits == graph.outputs().end()) throw no_decoder("it has no output \"logits\"");

  DecoderForm form;
  form.output_count = graph.outputs().size();
  form.logits_output = logits - graph.outputs().begin();
  for (const Value* input : graph.inputs()) {
    const Role role = role_of(*input, folder);
    form.inputs.push_back({role, input->dtype(), input->rank()});
  }
  find_states(graph, folder, form);
  find_abilities(graph, form);
  edit_logits(graph, form);
  append_in_place(graph, form);
  return form;
}

}  // namespace fractile
