#include <unistd.h>

#include <cstdio>
#include <filesystem>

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
  if (std::filesystem::is_directory(arguments.model)) throw needs_tokenizer("tune", "FOLDER --samples TEXT");
  if (!arguments.max_size.empty()) throw bad_usage("--max-size is only for a language model, which is tuned on text");
  const Session session = open_protected_session(arguments);
  TuneOptions options = arguments.tune;
  ShownProgress progress;
  options.on_advance = [&](const Progress& now) { progress.show(now); };
  return tune(session, open_samples(arguments.samples, session), options);
}

}  // namespace fractile::cli
