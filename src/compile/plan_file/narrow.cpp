#include "compile/plan_file/narrow.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

#include "passes/precision/embeddings.hpp"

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
      const size_t bytes = checked_bytes(shape, size_of(dtype));
      if (!plan_.weights.contains(location) || plan_.weights.at(location).bytes.size() != bytes) return nullptr;
      const auto fill = [=, this](const TensorView& to) {
        std::memcpy(to.data, (is_settled_ ? plan_.weights.at(location) : read(location)).bytes.data(), bytes);
      };
      auto op = std::make_shared<StandIn>(location, dtype, shape, fill);
      op->is_copy_of = [=, this](const StandIn& other, bool is_transposed) {
        const auto view = [&](const std::string& of) {
          return TensorView{dtype, shape, const_cast<char*>(plan_.weights.at(of).bytes.data())};
        };
        if (!copies_.contains(location) && same_matrix(view(location), view(other.location), is_transposed))
          copies_[location] = {other.location, is_transposed};
        return copies_.contains(location) && copies_.at(location) == std::pair(other.location, is_transposed);
      };
      return op;
    };
    return {{plan_.model, read}, front_end, stand_in};
  }

  // Says whether every stand-in is part or a copy of just one narrowed weight, and of nothing else.
  bool settles(const WeightStore& store) {
    store.for_each(std::bind_front(&Trial::add, this));
    for (const auto& [location, bytes] : plan_.weights) {
      const auto copy = copies_.find(location);
      const bool is_copy = copy != copies_.end() && add_copy(location, copy->second.first, copy->second.second);
      if (is_copy == weight_of_.contains(location)) kept_.insert(location);
    }
    // A load could not tell a whole weight for the copy of a narrowed one, and would round the two apart.
    for (const auto& [location, original] : copies_) {
      if (kept_.contains(location) || kept_.contains(original.first)) kept_.insert({location, original.first});
    }
    return is_settled_ = kept_ == was_kept_;
  }

  const std::vector<NarrowableWeight>& weights() const { return weights_; }

 private:
  void add(const Value& value, const Encoding& encoding, std::span<Slot* const> slots) {
    const std::optional<WeightFormula> formula = formula_of(value, encoding);
    if (!formula) return keep_sources_of(value);
    const auto known = weight_of_.find(formula->parts[0].location);
    const size_t index = known != weight_of_.end() ? known->second : weights_.size();
    if (index == weights_.size()) weights_.push_back({&value, encoding, *formula});
    weights_[index].slots.insert(weights_[index].slots.end(), slots.begin(), slots.end());
    for (const WeightFormula::Part& part : formula->parts) {
      if (weights_[weight_of_.try_emplace(part.location, index).first->second].formula != *formula)
        kept_.insert(part.location);
    }
  }

  // Fails unless the original is the whole of a narrowed weight.
  bool add_copy(const std::string& location, const std::string& original, bool is_transposed) {
    if (!weight_of_.contains(original)) return false;
    NarrowableWeight& weight = weights_[weight_of_.at(original)];
    const WeightFormula::Part& part = weight.formula.parts[0];
    weight.copies.push_back({location, part.outputs, part.is_transposed != is_transposed});
    return weight.formula.parts.size() == 1;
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
  std::vector<NarrowableWeight> weights_;
  std::map<std::string, size_t> weight_of_;                     // By the location of each part.
  std::map<std::string, std::pair<std::string, bool>> copies_;  // Of which location, and whether transposed.
  std::set<const Node*> visited_;
  bool is_settled_ = false;  // From then on, any thread may read the stand-ins.
};

}  // namespace

void RoundedModel::visit_weights(const Configuration& configuration,
                                 FunctionRef<void(const Programs&, Weights)> visit) const {
  std::set<std::string> kept;
  for (bool is_settled = false; !is_settled;) {
    Trial trial(whole_, kept);
    plan_programs(trial.open(front_end_), configuration, Threads(), [&](Programs& programs, WeightStore& store) {
      is_settled = trial.settles(store);
      if (is_settled) visit(programs, trial.weights());
    });
  }
}

const EncodedWeight* RoundedModel::find(const WeightFormula& formula) const {
  const auto [first, last] = rounded_.equal_range(formula.parts[0].location);
  const auto found = std::find_if(first, last, [&](const auto& entry) { return entry.second.first == formula; });
  return found != last ? &found->second.second : nullptr;
}

void RoundedModel::keep(const NarrowableWeight& weight, EncodedWeight codes) {
  // It goes before the others of its key, where find() starts.
  const std::string& location = weight.formula.parts[0].location;
  rounded_.emplace_hint(rounded_.lower_bound(location), location, std::pair(weight.formula, std::move(codes)));
}

PlanFile RoundedModel::to_plan(const Configuration& configuration, FunctionRef<bool(const Programs&)> accepts) {
  PlanFile plan = whole_;
  visit_weights(configuration, [&](const Programs& programs, Weights weights) {
    if (!accepts(programs)) return;
    std::vector<EncodedWeight> codes(weights.size());
    run_largest_first(
        threads_, weights.size(), [&](size_t i) { return product(weights[i].value->shape()).value(); },
        [&](size_t i) {
          if (find(weights[i].formula) == nullptr) codes[i] = encoded_weight(*weights[i].value, weights[i].encoding);
        });
    for (size_t i = 0; i < weights.size(); ++i) {
      const NarrowableWeight& weight = weights[i];
      if (codes[i].elements) keep(weight, std::move(codes[i]));
      plan.narrowed.emplace_back(new NarrowedWeight{weight.formula, *find(weight.formula), weight.copies});
      for (const auto* parts : {&weight.formula.parts, &weight.copies}) {
        for (const WeightFormula::Part& part : *parts) plan.weights.erase(part.location);
      }
    }
  });
  return plan;
}

void narrow_weights(PlanFile& plan, FrontEnd front_end, const Configuration& configuration, const Program& main,
                    const Program* general, Threads threads) {
  bool has_narrow_weights = false;
  for_each_step(main.plan, [&](const Plan&, const KernelInfo& step) {
    has_narrow_weights |= std::ranges::any_of(step.signature.inputs, narrows, &Port::encoding);
  });
  if (!has_narrow_weights) return;
  // A pass may decide by the values of a weight, which a stand-in hides. The plan then stays whole, so that it gives
  // the session's results.
  plan = RoundedModel(plan, front_end, threads).to_plan(configuration, [&](const Programs& programs) {
    return decisions_of(*programs.main, programs.general.get()) == decisions_of(main, general);
  });
}

}  // namespace fractile
