#pragma once

#include "base/platform/readers.hpp"
#include "compile/model_source.hpp"
#include "compile/pipeline.hpp"
#include "compile/plan_file/plan_file.hpp"
#include "runtime/notices.hpp"

namespace fractile {

// What a session or a generator knows of the model or plan that it came from.
struct LoadedModel {
  explicit LoadedModel(SessionOptions given);

  // `bytes` are those of the file at `path`, or of no file if that is empty. It calls `compile` while they are open.
  // If the recipe names a plan that holds its weights, that is loaded in their place.
  void load(const std::string& path, const Blob& bytes, FunctionRef<void(const OpenModel&)> compile);
  // Reads the model again. A plan of narrowed weights refuses, and says that it cannot be `used`.
  OpenModel whole_model(std::string_view used) const;
  // Reads it again as a plan with these options, and narrows no weight.
  PlanFile to_plan() const;
  // Writes to_plan() to a file, as `finish` leaves it.
  void save(const std::string& path, FunctionRef<void(PlanFile&, bool may_narrow)> finish) const;
  void refuse_to_replace_model(const std::string& path) const;
  // Throws unless each that is not empty can be written, and is neither the model nor another of them.
  void try_results(const std::vector<std::string>& paths) const;

  SessionOptions options;  // With a plan's filled in, the target named and the recipe as JSON.
  Threads threads;
  std::unique_ptr<const ModelSource> model;
  bool is_from_plan = false;
  bool is_narrowed = false;        // Its plan lacks some of the model's own weights.
  std::vector<std::string> files;  // Of the model and its external data.
  Readers readers;                 // Of those, when they were read.
  Configuration configuration;
  Notices notices;

 private:
  void load_fitted(const std::string& path, const OpenModel& whole, FunctionRef<void(const OpenModel&)> compile);

  std::unique_ptr<const ModelSource> replaced_;  // The model that was asked for, if a recipe's plan stands for it.
};

}  // namespace fractile
