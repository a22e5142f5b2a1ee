#include "commands.hpp"

#include <filesystem>

namespace fractile::cli {

Report run_command(const Arguments& arguments) {
  const Session session = open_session(arguments);
  const NamedData outputs = session.run(load_inputs(arguments));
  if (!arguments.output.empty()) save_npy_folder(arguments.output, outputs);
  return summarize(session.outputs(), outputs);
}

Report bench_command(const Arguments& arguments) {
  const Session session = open_session(arguments);
  return bench(session, load_inputs(arguments), arguments.bench);
}

Report explain_command(const Arguments& arguments) { return open_session(arguments).explain(); }

Report compile_command(const Arguments& arguments) {
  std::error_code absent;
  if (std::filesystem::equivalent(arguments.model, arguments.output, absent) && !arguments.model.ends_with(".plan")) {
    throw Error(ErrorKind::kInvalidArgument, arguments.output + ": the plan would replace its own model");
  }
  open_session(arguments).save(arguments.output);
  const std::string bytes = std::to_string(std::filesystem::file_size(arguments.output));
  return {"wrote " + arguments.output + " (" + bytes + " bytes)\n", "{\"bytes\": " + bytes + "}\n"};
}

}  // namespace fractile::cli
