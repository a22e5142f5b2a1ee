#pragma once

#include "fractile/tools.hpp"
#include "runtime/observer.hpp"

// docs/debugging.md describes the files.
namespace fractile {

inline constexpr int kDumpVersion = 1;
inline constexpr std::string_view kDumpFormat = "fractile-dump";
inline constexpr std::string_view kDumpIndex = "index.json";

// Writes the tensors of some runs into a folder.
class DumpWriter {
 public:
  DumpWriter(std::string folder, DumpOptions options);

  // Calls `run`, with no observer if this run is not wanted. A run's files appear together when it ends. If it fails,
  // those so far appear; if writing fails, none do.
  void record(FunctionRef<void(Observer*)> run);

 private:
  class Recorder;

  void write_index() const;

  std::string folder_;
  DumpOptions options_;
  int run_ = 0;
  std::vector<std::string> entries_;  // Lines of the index or of the statistics.
};

}  // namespace fractile
