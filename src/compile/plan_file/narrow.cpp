#include "compile/plan_file/narrow.hpp"

#include <algorithm>
#include <cstring>

namespace fractile {
namespace {

// The kernels that the programs run, and on which storages. Shape arithmetic is left out: it is exact, and its form
// depends on the numbers that open extents happen to get.
std::string decisions_of(const Program& main, const Program* general) {
  std::string lines;
  const auto add = [&](const Plan& plan, const KernelInfo& step) {
    if (step.role == KernelInfo::Role::kAtBind) return;
    lines += text("\n{} {}", describe(plan, step), step.signature.name);
    for (const Port& port : step.signature.inputs) lines += text(" {} {}", to_string(port), port.packing);
  };
  for_each_step(main.plan, add);
  if (general != nullptr) for_each_step(general->plan, add);
  return lines;
}

// Plans the model as a load would, with stand-ins for all weights but the `kept` ones, and adds to those each weight
// that turns out to be needed as the model has it.
class Trial {
 public:
  Trial(const PlanFile& plan, std::set<std::string>& kept) : plan_(plan), kept_(kept), was_kept_(kept) {}

  OpenModel open(FrontEnd front_end) {
    const auto read = [this, source = plan_.source()](const std::string& location) {
      kept_.insert(location);
      return source.open_external(location);
    };
    const auto stand_in = [this, read](const std::string& location, DType dtype, const Shape& shape) -> OpPtr {
      if (was_kept_.contains(location) || shape.size() < 2 || !is_float(dtype) || bit_width(dtype) < 16) return nullptr;
      const auto fill = [=](const TensorView& to) {
        std::memcpy(to.data, read(location).bytes.data(), to.size_bytes());
      };
      return std::make_shared<StandIn>(location, dtype, shape, fill);
    };
    return {{plan_.model, read}, front_end, stand_in};
  }

  // Says whether every stand-in is part of just one narrowed weight, and of nothing else.
  bool settles(const WeightStore& store) {
    store.for_each([&](const Value& value, const Encoding& encoding) { add(value, encoding); });
    for (const auto& [location, bytes] : plan_.weights) {
      if (!formulas_.contains(location)) kept_.insert(location);
    }
    return kept_ == was_kept_;
  }

  std::vector<std::shared_ptr<const NarrowedWeight>> encode() const {
    std::vector<std::shared_ptr<const NarrowedWeight>> narrowed;
    for (const auto& [value, encoding] : weights_)
      narrowed.emplace_back(new NarrowedWeight{*formula_of(*value, encoding), encoded_weight(*value, encoding)});
    return narrowed;
  }

 private:
  void add(const Value& value, const Encoding& encoding) {
    const std::optional<WeightFormula> formula = formula_of(value, encoding);
    if (!formula) return keep_sources_of(value);
    if (!formulas_.contains(formula->parts[0].location)) weights_.emplace_back(&value, encoding);
    for (const WeightFormula::Part& part : formula->parts) {
      if (formulas_.try_emplace(part.location, *formula).first->second != *formula) kept_.insert(part.location);
    }
  }

  void keep_sources_of(const Value& value) {
    for (std::vector<const Value*> waiting{&value}; !waiting.empty();) {
      const Node* node = waiting.back() != nullptr ? waiting.back()->producer() : nullptr;
      waiting.pop_back();
      if (node == nullptr || !visited_.insert(node).second) continue;
      if (const auto* stand_in = node->op_if<StandIn>()) kept_.insert(stand_in->location);
      waiting.insert(waiting.end(), node->inputs().begin(), node->inputs().end());
    }
  }

  const PlanFile& plan_;
  std::set<std::string>& kept_;
  const std::set<std::string> was_kept_;
  std::map<std::string, WeightFormula> formulas_;  // By the location of each part.
  std::vector<std::pair<const Value*, Encoding>> weights_;
  std::set<const Node*> visited_;
};

}  // namespace

void narrow_weights(PlanFile& plan, FrontEnd front_end, const Configuration& configuration, const Program& main,
                    const Program* general) {
  bool has_narrow_weights = false;
  for_each_step(main.plan, [&](const Plan&, const KernelInfo& step) {
    has_narrow_weights |= std::ranges::any_of(step.signature.inputs, narrows, &Port::encoding);
  });
  if (!has_narrow_weights) return;
  const std::string decisions = decisions_of(main, general);
  std::set<std::string> kept;
  for (bool is_settled = false; !is_settled;) {
    Trial trial(plan, kept);
    plan_programs(trial.open(front_end), configuration, Threads(), [&](Programs& programs, WeightStore& store) {
      is_settled = trial.settles(store);
      // A pass may decide by the values of a weight, which a stand-in hides. The plan then stays whole, so that it
      // gives the session's results.
      if (is_settled && decisions_of(*programs.main, programs.general.get()) == decisions)
        plan.narrowed = trial.encode();
    });
  }
  for (const auto& weight : plan.narrowed) {
    for (const WeightFormula::Part& part : weight->formula.parts) plan.weights.erase(part.location);
  }
}

}  // namespace fractile
