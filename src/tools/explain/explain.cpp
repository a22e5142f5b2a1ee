#include "tools/explain/explain.hpp"

#include <algorithm>
#include <set>

#include "base/io/json.hpp"
#include "kernels/cpu/isa.hpp"
#include "passes/precision/recipe.hpp"
#include "runtime/bind/binding.hpp"
#include "tools/steps.hpp"
#include "tools/wording.hpp"

namespace fractile {
namespace {

constexpr size_t kShownRivals = 3;

// Nothing if a run must tell its shapes.
std::optional<Binding> bind_typically(const Plan& plan, const Segment& segment, std::span<Data> values,
                                      Threads threads) {
  if (segment.is_dynamic || !segment.keyed_inputs.empty()) return std::nullopt;
  try {
    for (SlotId id : segment.inputs)
      values[id] = Tensor::borrow(plan.slots[id].storage.dtype, typical_shape(plan.slots[id].type), nullptr);
    return bind_segment(plan, segment, values, threads);
  } catch (const Error&) {
    return std::nullopt;  // Typical extents are guesses, and need not fit each other.
  }
}

std::string describe_slots(const Plan& plan, const std::vector<SlotId>& slots, Json& list) {
  std::vector<std::string> parts;
  list = Json::array();
  for (SlotId id : slots) {
    Json& entry = list.emplace_back();
    if (id == kAbsent) continue;
    const Slot& slot = plan.slots[id];
    Fact type = slot.type.type();
    if (slot.storage.dtype != DType::kUndefined) type.dtype = slot.storage.dtype;
    const std::string layout = slot.packing.empty() ? to_string(slot.storage.layout) : "packed";
    const std::string device = slot.storage.device != nullptr ? slot.storage.device->name() : "host";
    entry = {{"name", slot.name},
             {"dtype", to_string(type.dtype)},
             {"shape", type.shape ? to_string(*type.shape) : "[*]"},
             {"layout", layout},
             {"device", device},
             {"constant", slot.is_constant}};
    const bool is_plain = slot.packing.empty() && slot.storage.layout.is_plain();
    parts.push_back(
        text("{}{}{}", type, is_plain ? "" : " " + layout, slot.storage.device != nullptr ? " @" + device : ""));
  }
  return join(parts);
}

class Explainer {
 public:
  explicit Explainer(Threads threads) : threads_(threads) {}

  Json add_plan(const Plan& plan, size_t depth) {
    Json steps = Json::array();
    std::vector<Data> values(plan.slots.size());
    for (const Segment& segment : plan.segments) {
      const std::optional<Binding> binding = bind_typically(plan, segment, values, threads_);
      std::set<size_t> with_tasks;
      std::map<size_t, std::string> fallbacks;
      if (binding) {
        for (const BoundTask& task : binding->tasks) with_tasks.insert(task.step);
        fallbacks.insert(binding->fallbacks.begin(), binding->fallbacks.end());
        arena_bytes_ = std::max(arena_bytes_, binding->host_arena_bytes + binding->device_arena_bytes);
      }
      is_arena_whole_ &= binding || segment.is_dynamic;
      for (size_t step = segment.first_step; step < segment.end_step; ++step) {
        steps.push_back(add_step(plan, plan.steps[step], with_tasks.contains(step), fallbacks[step], depth));
        steps.back()["segment"] = segment.id;
        if (binding) steps.back()["live_bytes"] = binding->live_bytes(step);
      }
    }
    return steps;
  }

  Report finish(const Program& program, Json steps) const {
    const size_t weight_bytes = program.weights.host.bytes + program.weights.device.bytes;
    const std::string isa = to_string(kernels::active_isa());
    std::string lines =
        lines_ + text("\ntarget {} ({}): {} steps in {} segments, predicted {} on one thread\n", program.target.name,
                      isa, count_, program.segment_count, duration_text(cost_ns_ * 1e-9));
    lines += text("inserted: {} TransData, {} Cast, {} Copy\n", conversions_.at("TransData"), conversions_.at("Cast"),
                  conversions_.at("Copy"));
    lines += text("weights {}, arena {}{} at typical shapes\n", size_text(static_cast<double>(weight_bytes)),
                  is_arena_whole_ ? "" : "at least ", size_text(static_cast<double>(arena_bytes_)));
    return {lines, dump({{"target", program.target.name},
                         {"isa", isa},
                         {"segments", program.segment_count},
                         {"predicted_us", cost_ns_ / 1e3},
                         {"conversions", conversions_},
                         {"weight_bytes", weight_bytes},
                         {"arena_bytes", arena_bytes_},
                         {"nodes", std::move(steps)}})};
  }

 private:
  void add_line(size_t depth, std::string_view line) { lines_ += text("{:{}}{}\n", "", 4 * depth, printable(line)); }

  Json add_step(const Plan& plan, const KernelInfo& step, bool has_task, const std::string& fallback, size_t depth) {
    const Signature& signature = step.signature;
    Json json{{"name", name_of(plan, step)},
              {"op", op_of(step)},
              {"provider", signature.provider},
              {"kernel", signature.name},
              {"precision", to_string(signature.precision)},
              {"predicted_us", signature.cost_ns / 1e3},
              {"stream", step.stream},
              {"inserted", step.node == nullptr}};
    if (step.node == nullptr && conversions_.contains(signature.name)) ++conversions_[signature.name];
    cost_ns_ += signature.cost_ns;
    add_line(depth, text("{:<3} {} {}\"{}\"  {}{}{}", count_++, op_of(step), step.node == nullptr ? "of " : "",
                         name_of(plan, step), step.node == nullptr ? "inserted" : kernel_of(step),
                         signature.cost_ns > 0 ? "  " + duration_text(signature.cost_ns * 1e-9) : "",
                         step.stream > 0 ? text("  stream {}", step.stream) : ""));
    const std::string inputs = describe_slots(plan, step.inputs, json["inputs"]);
    add_line(depth + 1, text("{} -> {}", inputs, describe_slots(plan, step.outputs, json["outputs"])));

    const std::vector<std::string> origins = step.node != nullptr ? step.node->origins : std::vector<std::string>();
    json["fused"] = origins;
    if (origins.size() > 1) add_line(depth + 1, "fused: " + join(origins));
    std::vector<std::string> notes = step.node != nullptr ? step.node->notes : std::vector<std::string>();
    if (!signature.note.empty()) notes.insert(notes.begin(), signature.note);
    if (signature.kind == Signature::Kind::kView && has_task)
      notes.emplace_back("copied, because a reader needs other strides");
    if (!fallback.empty()) json["fallback"] = notes.emplace_back(fallback);
    json["notes"] = notes;
    for (const std::string& note : notes) add_line(depth + 1, "note: " + note);
    add_reasons(step, json, depth + 1);
    for (const Plan& subplan : step.subplans) {
      add_line(depth + 1, "sub-graph:");
      json["subgraphs"].push_back(add_plan(subplan, depth + 2));
    }
    return json;
  }

  void add_reasons(const KernelInfo& step, Json& json, size_t depth) {
    Json& rivals = json["rivals"] = Json::array();
    for (const auto& [description, cost_ns, conversions_ns] : step.rivals) {
      rivals.push_back(
          {{"kernel", description}, {"predicted_us", cost_ns / 1e3}, {"added_conversions_us", conversions_ns / 1e3}});
      if (rivals.size() > kShownRivals) continue;
      const std::string conversions =
          conversions_ns == 0 ? ""
                              : text(" and {} {} of conversions", duration_text(std::abs(conversions_ns) * 1e-9),
                                     conversions_ns > 0 ? "more" : "less");
      add_line(depth, text("beats {}: {}{}", description, duration_text(cost_ns * 1e-9), conversions));
    }
    json["declined"] = step.refusals;
    for (const std::string& refusal : step.refusals) add_line(depth, "declined by " + refusal);
  }

  Threads threads_;
  std::string lines_;
  size_t count_ = 0;
  double cost_ns_ = 0;
  std::map<std::string, size_t> conversions_{{"TransData", 0}, {"Cast", 0}, {"Copy", 0}};
  size_t arena_bytes_ = 0;
  bool is_arena_whole_ = true;
};

}  // namespace

Report explain(const Program& program, Threads threads) {
  Explainer explainer(threads);
  Json steps = explainer.add_plan(program.plan, 0);
  return explainer.finish(program, std::move(steps));
}

}  // namespace fractile
