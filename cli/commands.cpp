#include "commands.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

namespace fractile::cli {
namespace {

// Prints the notices that runs add while it lives.
class LaterNotices {
 public:
  explicit LaterNotices(const Session& session) : session_(session), known_(session.notices().size()) {}
  ~LaterNotices() {
    for (const std::string& notice : std::span(session_.notices()).subspan(known_)) note(notice);
  }

 private:
  const Session& session_;
  size_t known_;
};

}  // namespace

Report run_command(const Arguments& arguments) {
  for (const int run : arguments.dump_options.runs) {
    if (run < 0 || run >= arguments.runs)
      throw Error(ErrorKind::kInvalidArgument,
                  "--dump-run " + std::to_string(run) + " is not among the --runs, counted from 0");
  }
  const Session session = open_protected_session(arguments);
  const LaterNotices notices(session);
  const NamedData inputs = load_inputs(arguments, session);
  const Dump dump(arguments.dump, arguments.dump_options);
  const RunOptions options{.dump = arguments.dump.empty() ? nullptr : &dump,
                           .check_overflow = arguments.check_overflow};
  NamedData outputs;
  try {
    for (int run = 0; run < arguments.runs; ++run) outputs = session.run(inputs, options);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kOverflow) throw;
    const nlohmann::json json{{"passed", false}, {"overflow", error.what()}};
    return {error.what() + std::string("\n"), json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n',
            "", false};
  }
  if (!arguments.output.empty()) save_npy_folder(arguments.output, outputs);
  return summarize(session.outputs(), outputs);
}

Report bench_command(const Arguments& arguments) {
  const Session session = open_protected_session(arguments);
  const LaterNotices notices(session);
  BenchOptions options = arguments.bench;
  options.profile |= !arguments.html.empty();
  return bench(session, load_inputs(arguments, session), options);
}

Report explain_command(const Arguments& arguments) { return open_protected_session(arguments).explain(); }

Report compile_command(const Arguments& arguments) {
  if (std::filesystem::is_directory(arguments.model)) {
    open_generator(arguments).save(arguments.output);
  } else {
    open_session(arguments).save(arguments.output);
  }
  const std::string bytes = std::to_string(std::filesystem::file_size(arguments.output));
  return {"wrote " + arguments.output + " (" + bytes + " bytes)\n", "{\"bytes\": " + bytes + "}\n"};
}

}  // namespace fractile::cli
