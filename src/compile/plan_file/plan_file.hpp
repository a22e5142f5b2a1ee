#pragma once

#include "base/platform/threads.hpp"
#include "compile/open_model.hpp"
#include "compile/plan_file/narrowed_weight.hpp"

// docs/plans.md describes the format.
namespace fractile {

inline constexpr std::uint32_t kPlanVersion = 2;
// A smaller weight stays inside the model.
inline constexpr size_t kLeastSectionBytes = 4096;

// The settings, tokenizer and chat template of a language model, by their names in its folder.
using CarriedFiles = std::map<std::string, std::string>;

struct PlanFile : DetachedModel {
  std::vector<std::shared_ptr<const NarrowedWeight>> narrowed;  // They stand for the weights that it lacks.
  std::string options_json;
  CarriedFiles carried;
  std::string fitted_to;  // If its weights were rounded with error feedback, the fingerprint() of the whole model.

  Source source() const;
  OpenModel open(FrontEnd front_end) const { return {source(), front_end, stand_ins_for(narrowed)}; }
};

// A checksum of its graph and all its weights.
std::string fingerprint(const OpenModel& model);

bool is_plan(std::string_view bytes);
// The result points into `file`. All but the weights is always verified.
PlanFile read_plan(const Blob& file, bool verifies_weights = true, Threads threads = Threads());
void write_plan(const PlanFile& plan, FunctionRef<void(std::string_view)> write);
// The size of its file. It may still lack its options.
size_t plan_bytes(PlanFile plan);

}  // namespace fractile
