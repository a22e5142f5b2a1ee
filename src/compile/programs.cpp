#include "compile/programs.hpp"

#include <algorithm>
#include <array>

namespace fractile {
namespace {

using Names = std::vector<std::string>;

// Bounds the search for the defaults that must stay constant. Each attempt compiles the model.
constexpr int kMostAttempts = 32;

bool inputs_share_a_dimension_name(const Declarations& model) {
  std::map<std::string_view, const ValueInfo*> first_with;
  for (const ValueInfo& input : model.inputs) {
    if (!input.shape) continue;
    for (const auto& [extent, name] : *input.shape) {
      if (extent < 0 && !name.empty() && first_with.try_emplace(name, &input).first->second != &input) return true;
    }
  }
  return false;
}

// With fewer than two open extents, a Reshape that copies one in place of a 0 cannot keep its number of elements.
bool may_copy_an_extent(const Declarations& model) {
  int64_t open = 0;
  for (const auto* inputs : {&model.inputs, &model.overridable}) {
    for (const ValueInfo& input : *inputs) {
      if (input.shape) open += std::ranges::count(*input.shape, -1, &Dimension::extent);
    }
  }
  return open >= 2 && model.computes_reshape_targets;
}

// A rewritten graph, or why there is none.
struct Draft {
  std::unique_ptr<Graph> graph;
  std::exception_ptr failure;

  static Draft of(const OpenModel& model, const Configuration& configuration) {
    try {
      return {rewritten_graph(model, configuration), nullptr};
    } catch (...) {
      return {nullptr, std::current_exception()};
    }
  }
  Graph& get() const {
    if (failure) std::rethrow_exception(failure);
    return *graph;
  }
};

Configuration general_configuration(Configuration configuration, const Names& fed) {
  configuration.trust_dimension_names = false;
  configuration.fed_initializers = {fed.begin(), fed.end()};
  return configuration;
}

// Plans the general program, with as many of the overridable inputs as it can take.
class GeneralPlanner {
 public:
  GeneralPlanner(const OpenModel& model, const Configuration& configuration, WeightStore& store, Programs& programs)
      : model_(model), configuration_(configuration), main_store_(store), store_(store), programs_(programs) {}

  // `draft` has all of them as inputs.
  void plan(Draft draft, const Names& overridable) {
    const std::exception_ptr failure = attempt(std::move(draft), overridable);
    if (!failure) return;
    programs_.refusal = overridable.empty() ? failure : attempt({});
    if (!programs_.refusal) split(overridable, failure);
  }

  // Once the store has made its weights.
  void hand_over_defaults() const {
    for (const Slot& slot : defaults_) programs_.overrides[slot.name].default_value = slot.type.constant;
  }

 private:
  // An operator may need one of `names` as a constant. That is no reason to refuse the others.
  void split(std::span<const std::string> names, const std::exception_ptr& failure) {
    if (names.size() == 1 || attempts_ >= kMostAttempts) {
      for (const std::string& name : names) programs_.overrides[name].refusal = failure;
      return;
    }
    for (const std::span<const std::string> half : {names.first(names.size() / 2), names.subspan(names.size() / 2)}) {
      Names fed = fed_;
      fed.insert(fed.end(), half.begin(), half.end());
      if (const std::exception_ptr again = attempt(fed)) split(half, again);
    }
  }

  std::exception_ptr attempt(const Names& fed) {
    return attempt(Draft::of(model_, general_configuration(configuration_, fed)), fed);
  }

  // If it succeeds, it replaces what an earlier attempt planned.
  std::exception_ptr attempt(Draft draft, const Names& fed) try {
    ++attempts_;
    WeightStore store = main_store_;
    const auto is_held = [&](const Value& constant, const Port& port) { return store.holds(constant, port); };
    std::unique_ptr<Program> program = plan_program(draft.get(), configuration_.target, store, is_held);
    std::vector<Slot> defaults(fed.size());
    for (size_t i = 0; i < fed.size(); ++i) {
      const Value& value = *draft.graph->add_constant(model_->default_value(fed[i]));
      defaults[i] = {fed[i], value.fact.type(), {value.dtype()}};
      store.request(value, defaults[i], nullptr, 0);
    }
    store_ = std::move(store);
    programs_.general = std::move(program);
    graph_ = std::move(draft.graph);
    defaults_ = std::move(defaults);
    fed_ = fed;
    return nullptr;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kOutOfMemory) throw;
    return std::current_exception();
  } catch (const NotKnown&) {
    return std::current_exception();
  } catch (const std::logic_error&) {
    return std::current_exception();
  }

  const OpenModel& model_;
  const Configuration& configuration_;
  const WeightStore main_store_;
  WeightStore& store_;
  Programs& programs_;
  std::unique_ptr<Graph> graph_;
  std::vector<Slot> defaults_;
  Names fed_;
  int attempts_ = 0;
};

}  // namespace

Programs plan_programs(const OpenModel& model, const Configuration& configuration, Threads threads,
                       FunctionRef<void(Programs&, WeightStore&)> finish) {
  std::vector<ValueInfo> inputs = model->declared.overridable;
  // Integers, such as axes, are the likeliest to be refused, and the search is shorter if they lie together.
  std::stable_partition(inputs.begin(), inputs.end(), [](const ValueInfo& input) {
    return input.dtype != DType::kUndefined && is_float(input.dtype);
  });
  Names overridable;
  for (const ValueInfo& input : inputs) overridable.push_back(input.name);
  Configuration wary = configuration;
  wary.trust_computed_extents = !may_copy_an_extent(model->declared);
  // Whoever edits the graph feeds it too, and keeps to the assumptions.
  const bool needs_general =
      !configuration.edit_graph &&
      (!overridable.empty() || inputs_share_a_dimension_name(model->declared) || !wary.trust_computed_extents);

  std::array<Draft, 2> drafts;
  threads.run(needs_general ? 2 : 1, [&](int64_t i, int) {
    drafts[i] = Draft::of(model, i == 0 ? configuration : general_configuration(wary, overridable));
  });

  Programs programs;
  WeightStore store(needs_general ? ConstantIds([&](const Tensor& tensor) { return !model.holds(tensor); })
                                  : ConstantIds());
  programs.main = plan_program(drafts[0].get(), configuration.target, store);
  require_recipe_followed(*programs.main, configuration.recipe);
  std::optional<GeneralPlanner> general;
  if (needs_general) general.emplace(model, wary, store, programs).plan(std::move(drafts[1]), overridable);

  finish(programs, store);
  if (general) general->hand_over_defaults();
  return programs;
}

Programs compile_programs(const OpenModel& model, const Configuration& configuration, Threads threads,
                          bool may_borrow) {
  return plan_programs(model, configuration, threads, [&](Programs& programs, WeightStore& store) {
    programs.main->weights = store.make(threads, configuration.target.device.get(), may_borrow);
    if (programs.general) programs.general->weights = programs.main->weights;
  });
}

}  // namespace fractile
