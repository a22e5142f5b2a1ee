#include <unistd.h>

#include <cstdio>

#include "commands.hpp"

namespace fractile::cli {
namespace {

// On standard error. The bar goes when this does.
class ShownProgress {
 public:
  ~ShownProgress() { std::fputs(bar_.clear().c_str(), stderr); }
  void show(const Progress& progress) { std::fputs(bar_.show(progress).c_str(), stderr); }

 private:
  ProgressBar bar_{isatty(STDERR_FILENO) != 0};
};

}  // namespace

Report tune_command(const Arguments& arguments) {
  const Session session = open_protected_session(arguments);
  TuneOptions options = arguments.tune;
  ShownProgress progress;
  options.on_advance = [&](const Progress& now) { progress.show(now); };
  return tune(session, open_samples(arguments.samples, session), options);
}

}  // namespace fractile::cli
