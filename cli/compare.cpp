#include <filesystem>

#include "commands.hpp"

namespace fractile::cli {
namespace {

namespace fs = std::filesystem;

// It runs as it was saved: the options that change results are the subject's alone.
Session open_reference(const std::string& path, const SessionOptions& subject) {
  Arguments arguments{.model = path};
  arguments.session = {
      .threads = subject.threads, .plugins = subject.plugins, .seed = subject.seed, .map_weights = subject.map_weights};
  return open_protected_session(arguments);
}

}  // namespace

Report compare_command(const Arguments& arguments) {
  CompareOptions options = arguments.compare;
  if (fs::is_directory(arguments.model) && !arguments.reference.empty()) {
    protect_dump(arguments.model);
    protect_dump(arguments.reference);
    return compare(arguments.model, arguments.reference, options);
  }
  if (!arguments.reference.empty() && !options.against.empty())
    throw bad_usage("give REFERENCE or --against, not both");
  const std::string reference = options.against + arguments.reference;
  if (reference == "onnxruntime" && !fs::exists(reference))
    throw bad_usage("ONNX Runtime is compared in Python: fractile.compare(model, inputs, against=\"onnxruntime\")");
  const bool is_model = !reference.empty() && !fs::is_directory(reference);
  options.against = is_model ? "" : reference;
  protect_dump(options.against);
  const Session session = open_protected_session(arguments);
  if (!is_model) return compare(session, load_inputs(arguments, session), options);
  const Session other = open_reference(reference, arguments.session);
  return compare(session, other, load_inputs(arguments, session, other), options);
}

}  // namespace fractile::cli
