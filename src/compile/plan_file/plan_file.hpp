#pragma once

#include "compile/compile.hpp"
#include "compile/model_source.hpp"

// docs/plans.md describes the format.
namespace fractile {

inline constexpr std::uint32_t kPlanVersion = 1;

// What packed weights are good for, as {aspect, value}: the build, the instruction set, the plugins.
using PlanKey = std::map<std::string, std::string>;

// `decisions` are those that the program's weights were made for. Without a program it writes the permanent part alone.
void write_plan(const ModelSource& model, const std::string& options_json, const Program* program,
                const std::string& decisions, const PlanKey& key, FunctionRef<void(std::string_view)> write);

bool is_plan(std::string_view bytes);

class PlanFile {
 public:
  struct Reading {
    bool verifies = true;  // All else but the weights is checked anyway.
    bool copies_weights = false;
    Threads threads = Threads();
  };

  PlanFile(const onnx::Blob& file, const Reading& reading);

  const onnx::Source& source() const { return source_; }
  const std::string& options_json() const { return options_json_; }
  bool has_weights() const { return !key_.empty(); }
  Weights take_weights() { return std::move(weights_); }
  // Why its weights are not those for these decisions, or nothing if they are.
  std::optional<std::string> mismatch(const PlanKey& key, const std::string& decisions, const Weights& sizes) const;

 private:
  onnx::Source source_;
  std::string options_json_;
  PlanKey key_;
  std::string decisions_checksum_;
  Weights weights_;
};

}  // namespace fractile
