#include "tools/compare/reference.hpp"

#include <set>

#include "base/spelling.hpp"
#include "tools/stepper.hpp"
#include "tools/steps.hpp"

namespace fractile {
namespace {

std::set<std::string> tensor_names(const Plan& top) {
  std::set<std::string> names;
  for_each_step(top, [&](const Plan& plan, const KernelInfo& step) {
    for (SlotId slot : step.outputs) {
      if (is_model_tensor(plan, step, slot) && plan.slots[slot].type.is_tensor()) names.insert(plan.slots[slot].name);
    }
  });
  return names;
}

class RunReference final : public Reference {
 public:
  RunReference(ModelRun run, Wanted wanted)
      : wanted_(std::move(wanted)), stepper_([this, run](Observer& observer) { outputs_ = run({&observer}); }) {
    for (const auto& [name, asked] : wanted_) waiting_[asked];
  }

  Tensor take(const TensorId& id, const Shape& /*shape*/) override {
    const auto found = waiting_.find(id.name);
    if (found == waiting_.end()) return {};
    std::list<Tensor>& queue = found->second;
    while (queue.empty() && stepper_.next()) collect();
    if (queue.empty()) return {};
    Tensor tensor = std::move(queue.front());
    queue.pop_front();
    return tensor;
  }

  std::optional<NamedData> finish() override {
    while (stepper_.next()) continue;
    return outputs_;
  }

 private:
  void collect() {
    if (!stepper_.has_step_ended()) return;
    const auto [step, frame] = stepper_.positions().back();
    const Plan& plan = frame->plan();
    for (SlotId slot : step->outputs) {
      const auto [first, end] = wanted_.equal_range(plan.slots[slot].name);
      if (first == end || !is_model_tensor(plan, *step, slot) || is_narrowed_copy(plan, *step) || !frame->operand(slot))
        continue;
      const Tensor tensor = frame->read(slot).tensor();
      for (auto each = first; each != end; ++each) waiting_[each->second].push_back(tensor);
    }
  }

  Wanted wanted_;
  std::map<std::string, std::list<Tensor>> waiting_;
  NamedData outputs_;
  Stepper stepper_;
};

class DumpReference final : public Reference {
 public:
  explicit DumpReference(const DumpContents& dump) {
    for (const DumpedTensor& tensor : dump.tensors) waiting_.emplace(as_text(tensor.name), &tensor);
  }

  Tensor take(const TensorId& id, const Shape& shape) override {
    const std::string key = as_text(id.name);
    const auto found = waiting_.lower_bound(key);
    return found != waiting_.end() && found->first == key ? waiting_.extract(found).mapped()->load(shape) : Tensor();
  }

  std::optional<NamedData> finish() override { return std::nullopt; }

 private:
  std::multimap<std::string, const DumpedTensor*> waiting_;
};

}  // namespace

std::unique_ptr<Reference> run_reference(ModelRun run, Wanted wanted) {
  return std::make_unique<RunReference>(std::move(run), std::move(wanted));
}

std::unique_ptr<Reference> run_reference(Engine& engine, const NamedData& inputs, const Plan& subject) {
  const std::set<std::string> made = tensor_names(engine.program().plan);
  Wanted wanted;
  for (const std::string& name : tensor_names(subject)) {
    if (made.contains(name)) wanted.emplace(name, name);
  }
  return run_reference([&](const RunControl& control) { return engine.run(inputs, control); }, std::move(wanted));
}

std::unique_ptr<Reference> dump_reference(const DumpContents& dump) { return std::make_unique<DumpReference>(dump); }

}  // namespace fractile
