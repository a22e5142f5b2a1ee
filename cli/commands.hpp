#pragma once

#include "fractile/tools.hpp"

namespace fractile::cli {

// What the command line says.
struct Arguments {
  std::string model;
  SessionOptions session;
  std::vector<std::string> shapes;  // NAME=1x3x224x224
  std::vector<std::string> inputs;  // NAME=FILE.npy
  std::string output;
  bool json = false;
  BenchOptions bench;
};

std::vector<std::int64_t> parse_shape(const std::string& text);
NamedData load_inputs(const Arguments& arguments);
SessionOptions session_options(const Arguments& arguments);
// Prints its notices.
Session open_session(const Arguments& arguments);

Report run_command(const Arguments& arguments);
Report bench_command(const Arguments& arguments);
Report explain_command(const Arguments& arguments);
Report compile_command(const Arguments& arguments);

}  // namespace fractile::cli
