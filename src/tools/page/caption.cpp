#include "tools/page/caption.hpp"

#include <algorithm>

#include "kernels/cpu/isa.hpp"
#include "tools/wording.hpp"

namespace fractile {

std::string precision_text(const Program& program, const Recipe& recipe) {
  std::map<Precision, size_t> counts;
  size_t steps = 0;
  bool has_codes = false;
  bool has_halves = false;
  for_each_step(program.plan, [&](const Plan& plan, const KernelInfo& step) {
    if (step.role != KernelInfo::Role::kNode) return;
    ++steps;
    ++counts[step.node->precision == Precision::kFloat16 ? Precision::kFloat16 : step.signature.precision];
    for (const SlotId output : step.outputs) has_halves |= plan.slots[output].type.dtype == DType::kFloat16;
    has_codes |= step.node->op().name().starts_with("QLinear");
    for (const Port& port : step.signature.inputs) has_codes |= static_cast<bool>(port.encoding);
  });
  counts.erase(Precision::kFloat32);
  std::vector<std::string> shares;
  for (const auto& [precision, count] : counts) shares.push_back(text("{} in {}", count, precision));
  if (shares.empty() && has_codes) return "fp32, with the file's own quantisation";
  if (shares.empty()) return has_halves ? "fp32, with the file's own float16" : "fp32";
  const std::string asked = !recipe.nodes.empty()                    ? "a recipe"
                            : recipe.fallback != Precision::kFloat32 ? to_string(recipe.fallback)
                                                                     : to_string(counts.begin()->first);
  return text("{} (of {} steps, {})", asked, steps, join(shares));
}

std::string inputs_text(const NamedData& inputs) {
  std::vector<std::string> parts;
  for (const auto& [name, data] : inputs) {
    if (!data.is_none()) parts.push_back(data.is_tensor() ? text("{} {}", name, data.tensor()) : name);
  }
  return first_few(parts);
}

std::string typical_inputs_text(const Plan& plan) {
  std::vector<std::string> parts;
  for (const SlotId input : plan.inputs) {
    const Slot& slot = plan.slots[input];
    const bool is_open = slot.type.shape && !std::ranges::all_of(*slot.type.shape, &Dim::is_constant);
    parts.push_back(text("{} {}{}", slot.name, slot.type, is_open ? text(" at {}", typical_shape(slot.type)) : ""));
  }
  return first_few(parts);
}

std::string target_text(const Program& program, Threads threads) {
  return text("{} ({}), {} thread{}", program.target.name, to_string(kernels::active_isa()), threads.count(),
              threads.count() > 1 ? "s" : "");
}

}  // namespace fractile
