#pragma once

#include "base/platform/readers.hpp"
#include "fractile/tools.hpp"
#include "runtime/observer.hpp"

namespace fractile {

// Adds the tensors of some runs to a folder, and replaces nothing that is there.
class DumpWriter {
 public:
  DumpWriter(std::string folder, DumpOptions options);

  // Calls `run`, with no observer if this run is not wanted. A run's files appear together when it ends. If it fails,
  // those so far appear; if writing fails, none do.
  void record(const Readers& readers, FunctionRef<void(Observer*)> run);

 private:
  class Recorder;

  void require_names_in(const Plan& top);
  void publish(Recorder& recorder);

  std::string folder_;
  DumpOptions options_;
  std::vector<std::string> unmatched_names_;
  int64_t run_ = 0;
  // The folder's number for this dump's run 0, once it has written. It is 0 unless another dump came before.
  std::optional<int64_t> first_run_;
};

}  // namespace fractile
