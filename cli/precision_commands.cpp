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

Report compare_command(const Arguments& arguments) {
  if (!arguments.reference_dump.empty()) {
    protect_dump(arguments.model);
    protect_dump(arguments.reference_dump);
    return compare(arguments.model, arguments.reference_dump, arguments.compare);
  }
  protect_dump(arguments.compare.against);
  const Session session = open_protected_session(arguments);
  return compare(session, load_inputs(arguments, session), arguments.compare);
}

Report tune_command(const Arguments& arguments) {
  const Session session = open_protected_session(arguments);
  TuneOptions options = arguments.tune;
  ShownProgress progress;
  options.on_advance = [&](const Progress& now) { progress.show(now); };
  options.measure_every_layer = !arguments.html.empty();
  return tune(session, open_samples(arguments.samples, session), options);
}

}  // namespace fractile::cli
