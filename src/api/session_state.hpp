#pragma once

#include "api/interface.hpp"
#include "api/loading/loaded_model.hpp"
#include "compile/programs.hpp"
#include "runtime/engine.hpp"
#include "tools/page/page.hpp"

namespace fractile {

struct [[gnu::visibility("hidden")]] Session::State : LoadedModel {
  // `bytes` are those of the file at `path`, or of no file if that is empty.
  State(const std::string& path, const Blob& bytes, SessionOptions given);

  // Checks the arguments, and runs the engine that suits them.
  void run(std::span<const Data> inputs, std::span<Data> outputs, const RunOptions& run_options,
           Observer* observer = nullptr);
  NamedData run(const NamedData& inputs, const RunOptions& run_options, Observer* observer = nullptr);
  void trim();
  // By position.
  std::vector<Data> checked(const NamedData& inputs) const;
  // Changes a configuration to take these inputs, if they feed initializers or their extents belie their names.
  void adapt(Configuration & changed, std::span<const Data> inputs) const;
  // The cpu target in float32, with this session's plugins.
  Configuration reference_configuration() const;
  // For a page about this session.
  Caption caption(std::string inputs) const;

  std::uint64_t seed;
  Interface interface;
  std::unique_ptr<Engine> engine;
  // For runs that break the main program's assumptions: see compile/programs.hpp. It may be null.
  std::unique_ptr<Engine> general_engine;
  double load_seconds = 0;
  std::atomic<std::uint64_t> cancellations = 0;

 private:
  void run_general(std::span<const Data> inputs, std::span<Data> outputs, RunControl control) const;

  std::exception_ptr general_refusal_;
  std::map<std::string, Override> overrides_;
};

}  // namespace fractile
