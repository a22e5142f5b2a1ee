#pragma once

#include "fractile/convert.hpp"
#include "fractile/generator.hpp"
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
  std::vector<std::string> inputs;  // NAME=FILE.npy, FILE.npy or FILE.npz
  std::string keep_dtype;           // A file.
  std::string output;
  bool json = false;
  std::string html;
  int runs = 1;
  std::string dump;
  DumpOptions dump_options;
  bool check_overflow = false;
  BenchOptions bench;
  std::string reference;
  CompareOptions compare;
  std::string samples;
  std::string max_size;
  TuneOptions tune;
  ConvertArguments convert;
};

Error bad_usage(const std::string& message);
Error needs_tokenizer(const std::string& command, const std::string& usage);
void note(const std::string& message);
std::vector<std::int64_t> parse_shape(const std::string& text);

// No output may replace a file that the command reads, so these protect what they open.
NamedData load_inputs(const Arguments& arguments, const Session& session);
// Under either session's names, and as they were saved.
NamedData load_inputs(const Arguments& arguments, const Session& session, const Session& reference);
// Each .npz and .npy file of a folder, or the samples in one such file.
SampleSource open_samples(const std::string& folder, const Session& session);
void protect_dump(const std::string& folder);
// Prints its notices. It leaves the model unprotected, since a plan may be saved over the plan that it came from.
Session open_session(const Arguments& arguments);
Generator open_generator(const Arguments& arguments);
Session open_protected_session(const Arguments& arguments);

Report run_command(const Arguments& arguments);
Report bench_command(const Arguments& arguments);
Report explain_command(const Arguments& arguments);
Report compile_command(const Arguments& arguments);
Report compare_command(const Arguments& arguments);
Report tune_command(const Arguments& arguments);
Report convert_command(const Arguments& arguments);

}  // namespace fractile::cli
