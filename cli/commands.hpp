#pragma once

#include "fractile/convert.hpp"
#include "fractile/tools.hpp"

namespace fractile::cli {

struct ConvertArguments {
  std::string input;
  std::string shape;
  std::string from_dtype;
  std::string dtype;
  FileConversion conversion;  // Without those three.
};

// What the command line says.
struct Arguments {
  std::string model;
  SessionOptions session;
  std::vector<std::string> shapes;  // NAME=1x3x224x224
  std::vector<std::string> inputs;  // NAME=FILE.npy
  std::string keep_dtype;           // A file.
  std::string output;
  bool json = false;
  std::string html;
  int runs = 1;
  std::string dump;
  DumpOptions dump_options;
  bool check_overflow = false;
  BenchOptions bench;
  std::string reference_dump;
  CompareOptions compare;
  std::string samples;
  TuneOptions tune;
  ConvertArguments convert;
};

std::vector<std::int64_t> parse_shape(const std::string& text);
// A .npy file cannot name bfloat16 or float8, so float32 stands for those.
NamedData narrowed_for(const Session& session, NamedData inputs);
NamedData load_inputs(const Arguments& arguments, const Session& session);
SessionOptions session_options(const Arguments& arguments);
// Each .npz file of a folder, with its path.
std::vector<std::pair<std::string, NamedData>> load_samples(const std::string& folder);
void refuse_to_replace_model(const Arguments& arguments, const std::string& path);
// Prints its notices.
Session open_session(const Arguments& arguments);

Report run_command(const Arguments& arguments);
Report bench_command(const Arguments& arguments);
Report explain_command(const Arguments& arguments);
Report compile_command(const Arguments& arguments);
Report compare_command(const Arguments& arguments);
Report tune_command(const Arguments& arguments);
Report convert_command(const Arguments& arguments);

}  // namespace fractile::cli
