// The one list of targets.
#include "api/targets.hpp"

#include "backends/ascend_sim/ascend_sim.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/cuda/cuda.hpp"
#include "backends/reference/reference.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

struct TargetRow {
  std::string_view name;
  Target (*make)(const SessionOptions&, const Recipe&);
  std::string_view (*given_option)(const SessionOptions&) = nullptr;  // For a target that has options of its own.
};

// The first one is the default.
constexpr TargetRow kTargets[] = {
    {"cpu", [](const auto&...) { return cpu_target(); }},
    {"generic", [](const auto&...) { return generic_target(); }},
    {"ascend-sim", ascend_sim_target, given_ascend_option},
    {"cuda", [](const auto&...) { return cuda_target(); }},
};

}  // namespace

const std::string_view kResidentTarget = "cuda";

Target target_for(const SessionOptions& options, const Recipe& recipe) {
  const TargetRow* chosen = options.target.empty() ? kTargets : nullptr;
  std::vector<std::string_view> names;
  for (const TargetRow& row : kTargets) {
    if (same_word(names.emplace_back(row.name), options.target)) chosen = &row;
  }
  if (chosen == nullptr)
    throw invalid_argument("unknown target \"{}\"; expected one of {}", options.target, join(names));
  for (const TargetRow& other : kTargets) {
    const std::string_view option =
        &other != chosen && other.given_option != nullptr ? other.given_option(options) : "";
    if (!option.empty())
      throw invalid_argument("{} is an option of target {}, not of {}", option, other.name, chosen->name);
  }
  return chosen->make(options, recipe);
}

}  // namespace fractile
