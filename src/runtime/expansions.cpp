#include "runtime/expansions.hpp"

#include <algorithm>

#include "base/platform/fork_safe_mutex.hpp"
#include "compile/compile.hpp"
#include "ops/builder.hpp"
#include "ops/postponed.hpp"
#include "passes/rewrite.hpp"
#include "runtime/engine.hpp"

namespace fractile {

struct Expansions::Expansion {
  struct Input {
    size_t position;  // Among the node's.
    Dims shape;
  };
  std::vector<Input> inputs;    // Those that are neither absent nor constant.
  std::vector<size_t> outputs;  // The positions of those that it gives.
  std::unique_ptr<Engine> engine;

  bool takes(std::span<const Data> given) const {
    return std::ranges::all_of(inputs, [&](const Input& input) {
      return std::ranges::equal(input.shape, given[input.position].tensor().shape(),
                                [](const Dim& dim, int64_t extent) { return !dim.is_constant() || dim == extent; });
    });
  }
};

// Null if the decomposition needs to know more.
std::shared_ptr<Expansions::Expansion> Expansions::expand(const Plan& plan, const KernelInfo& step,
                                                          std::span<const Data> inputs, bool fixes_extents) const {
  auto expansion = std::make_shared<Expansion>();
  Graph graph;
  Values values(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (step.inputs[i] == kAbsent) continue;
    const Slot& slot = plan.slots[step.inputs[i]];
    if (!inputs[i].is_tensor()) throw invalid_model("input {} must be a tensor, but is {}", i, slot.type);
    if (slot.is_constant) {
      values[i] = graph.add_constant(inputs[i].tensor(), slot.name);
      continue;
    }
    Dims shape = to_dims(inputs[i].tensor().shape());
    for (size_t axis = 0; !fixes_extents && axis < shape.size(); ++axis) {
      const bool is_fixed =
          slot.type.shape && slot.type.shape->size() == shape.size() && (*slot.type.shape)[axis].is_constant();
      if (!is_fixed) shape[axis] = Dim::unknown(std::max<int64_t>(shape[axis].value(), 1));
    }
    values[i] = graph.add_input(slot.name, {slot.type.dtype, shape});
    expansion->inputs.push_back({i, std::move(shape)});
  }
  Builder builder(graph, {step.node->name, step.node->origins});
  Values results;
  try {
    results = step.node->op_if<Postponed>()->composite->decompose(builder, values, step.outputs.size());
  } catch (const NotKnown&) {
    return nullptr;
  }
  for (size_t i = 0; i < std::min(results.size(), step.outputs.size()); ++i) {
    if (results[i] == nullptr) continue;
    const Slot& slot = plan.slots[step.outputs[i]];
    if (results[i]->dtype() != slot.type.dtype)
      throw invalid_model("output {} must be {}, but is {}", i, slot.type.dtype, results[i]->fact);
    graph.add_output(slot.name, results[i]);
    expansion->outputs.push_back(i);
  }
  rewrite(graph, target_, {});
  expansion->engine = std::make_unique<Engine>(compile(graph, target_, threads_), threads_);
  return expansion;
}

std::shared_ptr<Expansions::Expansion> Expansions::find_or_expand(const Plan& plan, const KernelInfo& step,
                                                                  std::span<const Data> inputs) {
  std::unique_lock lock(ForkSafeMutex<Expansions>::get());
  for (const std::shared_ptr<Expansion>& known : by_step_[&step]) {
    if (known->takes(inputs)) return known;
  }
  lock.unlock();
  std::shared_ptr<Expansion> expansion = expand(plan, step, inputs, false);
  if (!expansion) expansion = expand(plan, step, inputs, true);
  if (!expansion) throw unsupported("it needs an input to be a constant, which the model computes in each run");
  std::shared_ptr<Expansion> evicted;
  const std::lock_guard relock(ForkSafeMutex<Expansions>::get());
  std::vector<std::shared_ptr<Expansion>>& kept = by_step_[&step];
  if (kept.size() == kMostPerNode) {
    evicted = kept.front();
    kept.erase(kept.begin());
  }
  return kept.emplace_back(std::move(expansion));
}

void Expansions::run(const Plan& plan, const KernelInfo& step, std::span<const Data> inputs, std::span<Data> outputs,
                     const RunControl& control) {
  const std::shared_ptr<Expansion> expansion = find_or_expand(plan, step, inputs);
  std::vector<Data> arguments;
  for (const Expansion::Input& input : expansion->inputs) arguments.push_back(inputs[input.position]);
  std::vector<Data> results(expansion->outputs.size());
  expansion->engine->run(arguments, results, {.is_cancelled = control.is_cancelled, .notices = control.notices});
  for (size_t i = 0; i < results.size(); ++i) outputs[expansion->outputs[i]] = std::move(results[i]);
}

void Expansions::clear() {
  decltype(by_step_) dropped;
  const std::lock_guard lock(ForkSafeMutex<Expansions>::get());
  dropped.swap(by_step_);
}

}  // namespace fractile
