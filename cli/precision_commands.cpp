#include <unistd.h>

#include <cstdio>

#include "commands.hpp"

namespace fractile::cli {
namespace {

// On a terminal each line replaces the last.
void show_progress(const std::string& progress) {
  std::fprintf(stderr, isatty(STDERR_FILENO) != 0 ? "\033[K%s\r" : "%s\n", progress.c_str());
}

}  // namespace

Report tune_command(const Arguments& arguments) {
  const Session session = open_protected_session(arguments);
  TuneOptions options = arguments.tune;
  options.on_progress = show_progress;
  std::vector<NamedData> samples;
  for (auto& [path, sample] : load_samples(arguments.samples, session)) {
    options.sample_names.push_back(path);
    samples.push_back(std::move(sample));
  }
  Report report = tune(session, samples, options);
  if (isatty(STDERR_FILENO) != 0) show_progress("");
  return report;
}

}  // namespace fractile::cli
