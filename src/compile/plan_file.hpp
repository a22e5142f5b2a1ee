#pragma once

#include "compile/compile.hpp"
#include "compile/model_source.hpp"

// docs/plans.md describes the format.
namespace fractile {

inline constexpr std::uint32_t kPlanVersion = 1;

// What packed weights are good for, as {aspect, value}: the build, the instruction set, the plugins.
using PlanKey = std::map<std::string, std::string>;

// Without a program it writes the permanent part alone.
void write_plan(const ModelSource& model, const std::string& options_json, const Program* program, const PlanKey& key,
                FunctionRef<void(std::string_view)> write);

bool is_plan(std::string_view bytes);

class PlanFile {
 public:
  // Checks all but the weights, and those too if asked to verify.
  PlanFile(const onnx::Blob& file, bool verify);

  const onnx::Source& source() const { return source_; }
  const std::string& options_json() const { return options_json_; }
  bool has_weights() const { return !key_.empty(); }
  const Weights& weights() const { return weights_; }
  // Why its weights are not those of `plan`, or nothing if they are.
  std::optional<std::string> mismatch(const PlanKey& key, const Plan& plan, const Weights& sizes) const;

 private:
  onnx::Source source_;
  std::string options_json_;
  PlanKey key_;
  std::string decisions_checksum_;
  Weights weights_;
};

}  // namespace fractile
