// The command line's grammar. CLI11 is slow to compile, so no other file includes it.
#include <CLI/CLI.hpp>
#include <climits>
#include <csignal>
#include <cstdio>

#include "commands.hpp"

namespace fractile::cli {
namespace {

constexpr int kCheckFailed = 1;
constexpr int kBadInput = 2;

Report generate_command(const Arguments& /*arguments*/) { throw needs_tokenizer("generate", "FOLDER"); }

class Grammar {
 public:
  Grammar() : app_("Compiles and runs ONNX and MindIR models.", "fractile") {
    app_.set_version_flag("--version", "fractile " + version());
    app_.require_subcommand(1);
    app_.footer(
        "Exit status: 0 success, 1 a check failed, 2 bad usage or input.\nFRACTILE_ISA=avx512|avx2|neon|baseline caps "
        "the instruction set.");
    add_run();
    add_bench();
    add_html(
        add_model_command("explain", "Show each node's kernel, layouts and dtypes, and why they won", explain_command),
        arguments_.html);
    add_compare();
    add_tune();
    add_compile();
    add_convert();
    add_command("generate", "Continue or answer text with a language model", generate_command).set_help_flag();
    app_.get_subcommand("generate")->prefix_command();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (argc > 1 && argv[1][0] != '-' && app_.get_subcommands().empty())
        throw Error(ErrorKind::kInvalidArgument,
                    std::string("unknown command \"") + argv[1] + "\": see fractile --help");
      return app_.exit(error) == 0 ? 0 : kBadInput;
    }
    if (!arguments_.html.empty()) require_writable(arguments_.html);
    const Report report = command_(arguments_);
    if (!arguments_.html.empty()) save_text(arguments_.html, report.html);
    const std::string& printed = arguments_.json ? report.json : report.text;
    if (std::fwrite(printed.data(), 1, printed.size(), stdout) != printed.size() || std::fflush(stdout) != 0) {
      throw Error(ErrorKind::kIo, "cannot write to standard output");
    }
    return report.passed ? 0 : kCheckFailed;
  }

 private:
  using Command = Report (*)(const Arguments&);

  CLI::App& add_command(const char* name, const char* description, Command command) {
    CLI::App& app = *app_.add_subcommand(name, description);
    app.callback([this, command] { command_ = command; });
    app.add_flag("--json", arguments_.json, "Print one JSON object");
    return app;
  }

  static CLI::Option* add_list(CLI::App& app, const char* flags, std::vector<std::string>& list, const char* type,
                               const char* description) {
    return app.add_option(flags, list, description)->type_name(type)->allow_extra_args(false);
  }

  CLI::App& add_model_command(const char* name, const char* description, Command command) {
    CLI::App& app = add_command(name, description, command);
    SessionOptions& session = arguments_.session;
    app.add_option("MODEL", arguments_.model, "An .onnx, .mindir or .plan file")->type_name("FILE")->required();
    app.add_option("--target", session.target, "cpu (default), generic, ascend-sim or cuda");
    app.add_option("--threads", session.threads, "Default: all that this process may use");
    app.add_option("--precision", session.precision,
                   "fp32 (default), bf16, int16, int8, int7, int4, fp16 or RECIPE.json");
    app.add_flag_callback(
        "--no-fuse", [&] { session.fuse = false; }, "Keep each of the model's tensors");
    add_list(app, "--shape", arguments_.shapes, "NAME=1x3x224x224",
             "The shape of an input that kernels are chosen for");
    add_list(app, "--plugin", session.plugins, "LIB.so", "Load operators and kernels from a library");
    app.add_option("--external-data", session.external_data, "The folder of the model's external data")
        ->type_name("DIR");
    app.add_option("--seed", session.seed, "Of random operators");
    app.add_flag("--map-weights", session.map_weights, "Read weights where they lie in the file, without a copy");
    app.add_flag("--verify", session.verify, "With --map-weights, check the checksums of a plan's weights");
    add_ascend_options(*app.add_option_group("For --target ascend-sim"));
    return app;
  }

  void add_ascend_options(CLI::App& app) {
    SessionOptions& session = arguments_.session;
    app.add_option(
        "--precision-mode", session.precision_mode,
        "force_fp16 (default), allow_fp32_to_fp16, allow_mix_precision, force_fp32 or must_keep_origin_dtype");
    app.add_option("--overflow-mode", session.overflow_mode, "inf (default) or saturate");
    app.add_option("--keep-dtype", arguments_.keep_dtype, "Nodes never to narrow: a name or OpType::Type on each line")
        ->type_name("FILE");
    app.add_option("--streams", session.streams, "For independent branches; 4 by default");
  }

  void add_compile() {
    CLI::App& app =
        add_model_command("compile", "Save a plan: one file with the model and its options", compile_command);
    app.get_option("MODEL")->description("A model's file, a plan, or a language model's folder");
    app.add_option("-o,--output", arguments_.output, "The plan to write")->type_name("FILE.plan")->required();
  }

  void add_convert() {
    CLI::App& app = add_command("convert", "Convert a tensor between Ascend formats", convert_command);
    ConvertArguments& convert = arguments_.convert;
    LayoutOptions& options = convert.conversion.options;
    app.add_option("IN", convert.input, "A .npy file, or raw bytes")->type_name("FILE")->required();
    app.add_option("OUT", arguments_.output, "A .npy file, or raw bytes")->type_name("FILE")->required();
    app.add_option("--from", convert.conversion.from, "ND (default), NHWC, NC1HWC0, FRACTAL_Z, FRACTAL_NZ...");
    app.add_option("--to", convert.conversion.to, "Likewise");
    app.add_option("--shape", convert.shape, "Of the plain tensor")->type_name("1x3x224x224");
    app.add_option("--dtype", convert.dtype, "Of OUT; by default that of IN");
    app.add_option("--from-dtype", convert.from_dtype, "Of a raw IN; by default --dtype");
    app.add_option("--groups", options.groups, "Of a filter in FRACTAL_Z or FRACTAL_Z_3D");
    app.add_option("--c0", options.c0, "The channel block; by default it follows the dtype");
    app.add_option("--reshape-type", options.reshape_type, "The axes that a tensor of lower rank has, such as NC");
    app.add_option("--input-size", options.input_size, "For FRACTAL_ZN_RNN");
    app.add_option("--hidden-size", options.hidden_size, "For FRACTAL_ZN_RNN and ND_RNN_BIAS");
  }

  void add_run() {
    CLI::App& app = add_model_command("run", "Run a model", run_command);
    add_list(app, "-i,--input", arguments_.inputs, "[NAME=]FILE", "An input as .npy, or several as .npz");
    app.add_option("-o,--output", arguments_.output, "Write NAME.npy for each output")->type_name("DIR");
    app.add_flag("--check-overflow", arguments_.check_overflow, "Stop at the first node that makes a NaN or Inf");
    app.add_option("--runs", arguments_.runs, "How often to run")->check(CLI::Range(1, INT_MAX, "POSITIVE"));
    DumpOptions& options = arguments_.dump_options;
    CLI::Option* dump = app.add_option("--dump", arguments_.dump, "Write each node's outputs")->type_name("DIR");
    add_list(app, "--dump-name", options.names, "PATTERN", "Only these nodes or tensors, such as 'layer1/*'")
        ->needs(dump);
    app.add_option("--dump-run", options.runs, "Only these runs, counted from 0")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->needs(dump);
    app.add_flag("--dump-device-layout", options.device_layout, "As the device holds them")->needs(dump);
    app.add_flag("--dump-statistics", options.statistics_only, "Only their statistics, as CSV")->needs(dump);
  }

  static void add_html(CLI::App& app, std::string& path) {
    app.add_option("--html", path, "Also write a page")->type_name("FILE");
  }

  void add_compare() {
    CLI::App& app = add_model_command("compare", "Find the node that adds the error", compare_command);
    CompareOptions& compare = arguments_.compare;
    app.get_option("MODEL")->description("An .onnx, .mindir or .plan file, or the folder of a dump");
    app.add_option("REFERENCE", arguments_.reference, "Another model, such as the original of MODEL, or a dump")
        ->type_name("FILE|DIR");
    add_list(app, "-i,--input", arguments_.inputs, "[NAME=]FILE", "An input as .npy, or several as .npz");
    app.add_option("--against", compare.against, "The same as REFERENCE, which replaces the unfused float32 run")
        ->type_name("FILE|DIR");
    app.add_option("--max-error", compare.max_error, "The relative L2 error that passes")->capture_default_str();
    app.add_flag("--passes", compare.passes, "Also look for the rewrite that changes the result");
    app.add_flag("--metrics", compare.metrics, "Add the metrics of Ascend's accuracy comparison");
    add_html(app, arguments_.html);
  }

  void add_tune() {
    CLI::App& app = add_model_command("tune", "Find the fastest precisions within an error budget", tune_command);
    TuneOptions& tune = arguments_.tune;
    app.get_option("--precision")
        ->description(
            "bf16, int16, int8, int7 or int4 to use only that; fp16 to keep as few nodes as it can in float32");
    app.add_option("--samples", arguments_.samples, "One .npz or .npy file for each sample, or one for all")
        ->type_name("DIR|FILE")
        ->required();
    app.add_option("--metric", tune.metric_name, "l2 (default), cosine, top1, accuracy or kl");
    app.add_option("--metric-output", tune.metric_output, "The only output that the metric reads")->type_name("NAME");
    app.add_option("--max-error", tune.max_error, "The budget, in that metric")->capture_default_str();
    app.add_option("--max-size", arguments_.max_size, "For a language model, such as 90MB")->type_name("SIZE");
    app.footer("A language model's folder is tuned on a text file, to a plan: see fractile tune FOLDER --help.");
    app.add_option("--confidence", tune.confidence, "Of the report's claim")->capture_default_str();
    app.add_option("-o,--output", tune.recipe_path, "The recipe to write")->type_name("RECIPE.json")->required();
    app.add_option("--export", tune.export_path, "With fp16, also write a standard ONNX model")
        ->type_name("MIXED.onnx");
    add_html(app, tune.html_path);
  }

  void add_bench() {
    CLI::App& app = add_model_command("bench", "Measure latency, load time and peak memory", bench_command);
    BenchOptions& bench = arguments_.bench;
    add_list(app, "-i,--input", arguments_.inputs, "[NAME=]FILE", "An input; the others are made up");
    app.add_option("--runs", bench.runs, "How often to run")->check(CLI::Range(1, INT_MAX, "POSITIVE"));
    app.add_option("--seconds", bench.seconds, "How long to run, without --runs")->capture_default_str();
    app.add_flag("--profile", bench.profile, "Add time and GFLOP/s per node");
    app.add_option("--trace", bench.trace, "Write one run as a trace for Perfetto")->type_name("FILE.json");
    add_html(app, arguments_.html);
  }

  CLI::App app_;
  Arguments arguments_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace fractile::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A write past the file size limit then fails, and is cleaned up.
  try {
    return fractile::cli::Grammar().run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fractile: error: %s\n", error.what());
    return fractile::cli::kBadInput;
  }
}
