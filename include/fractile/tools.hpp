#pragma once

#include "fractile/fractile.hpp"
#include "fractile/generator.hpp"

// What the commands do, as functions.
namespace fractile {

FRACTILE_API Tensor load_npy(const std::string& path);
FRACTILE_API Tensor load_npy(std::span<const std::byte> bytes);
FRACTILE_API void save_npy(const std::string& path, const Tensor& tensor);
// Writes NAME.npy for each tensor and NAME.0.npy, NAME.1.npy... for each sequence, and makes the folder if need be.
// What a file name cannot hold is percent-encoded. All files appear or none, and what is left of an earlier, longer
// sequence is removed.
FRACTILE_API void save_npy_folder(const std::string& folder, const NamedData& values);

// Writes under a temporary name, and then renames.
FRACTILE_API void save_text(const std::string& path, const std::string& text);
// Throws what save_text() would throw for that path, and leaves no trace.
FRACTILE_API void require_writable(const std::string& path);

// The contents of a UTF-8 file, without a byte order mark.
FRACTILE_API std::string load_text(const std::string& path);

// The files of the session's model and of its external data.
FRACTILE_API std::vector<std::string> model_files(const Session& session);
// From now on, nothing that Fractile writes in this process may replace that file. `role` names it in the error.
FRACTILE_API void protect_file(const std::string& path, const std::string& role);

// A session's inputs from arrays as people save them. Those that name no input are left out, except that a model's
// only input takes the only array, or else the only one that fits. A missing batch axis is added, floats are rounded
// to the input's type, and other types are converted where no value changes.
FRACTILE_API NamedData fit_inputs(const Session& session, const NamedData& arrays);

// The type and range of each value.
FRACTILE_API Report summarize(const std::vector<ValueInfo>& order, const NamedData& values);

struct BenchOptions {
  int runs = 0;  // 0 runs for `seconds`, and at least five times.
  double seconds = 2;
  bool profile = false;  // Adds each node's median time, and a page.
  std::string trace;     // A file for the nodes of one run, in the Trace Event format that Perfetto opens.
};

// Latency, load time and the process's peak memory. Missing inputs are made up, at the session's typical shapes.
FRACTILE_API Report bench(const Session& session, const NamedData& inputs, const BenchOptions& options = {});

struct DumpOptions {
  std::vector<std::string> names;  // Of nodes or tensors, with a shell's wildcards. Each must match. Empty for all.
  std::vector<int> runs;           // Counted from 0. Empty for all.
  bool device_layout = false;      // Writes tensors as they are stored, and the results of conversions too.
  bool statistics_only = false;    // Writes statistics.csv in place of the tensors.
};

// A folder for the outputs of each node. The runs that are given it take turns, and are added to what it holds.
class FRACTILE_API Dump {
 public:
  explicit Dump(const std::string& folder, const DumpOptions& options = {});

  struct State;
  State& state() const { return *state_; }  // For Fractile's own use.

 private:
  std::shared_ptr<State> state_;
};

// One run, node by node. A session made without fusion stops at each of the model's nodes.
class FRACTILE_API Debugger {
 public:
  struct Node {
    std::string name;
    std::string op;
    std::string kernel;
    std::vector<std::string> fused;   // The model's nodes that it stands for.
    std::vector<std::string> inputs;  // Those that can be read, which packed weights cannot.
    std::vector<std::string> outputs;
  };

  Debugger(const Session& session, const NamedData& inputs);
  ~Debugger();

  // Runs the next node and gives it, or nothing if the run has ended.
  std::optional<Node> step();
  // The tensors that can be read: those of the last node, and those that later nodes need.
  std::vector<std::string> live() const;
  // A plain copy of output `slot` of a node, or of the tensor of that name.
  Data read(const std::string& name, std::size_t slot = 0) const;
  // The model's, once the run has ended.
  const NamedData& outputs() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A program that runs ONNX models, such as ONNX Runtime.
struct OtherRuntime {
  struct Job {
    std::string_view model;                   // The bytes of an ONNX file.
    std::string external_data;                // The folder of its external data.
    std::vector<std::string> external_files;  // In that folder.
    NamedData inputs;
    bool has_added_outputs;  // If so, they are inner tensors, and it should compute each node as the file has it.
  };

  std::string name;
  std::function<NamedData(const Job&)> run;  // Gives all outputs.
};

struct CompareOptions {
  double max_error = 0.01;
  std::string against;   // A dump's folder, in place of the unfused float32 run on the cpu target.
  bool passes = false;   // Also looks for the rewrite that changes the outputs.
  bool metrics = false;  // Adds those of Ascend's accuracy comparison.
  // Asked now and then on the calling thread. True ends it with ErrorKind::kCancelled.
  std::function<bool()> is_cancelled;
  std::optional<OtherRuntime> runtime;  // Runs a reference model in Fractile's place.
};

// The error of each tensor, and the node that is to blame if that of the outputs is past `max_error`.
FRACTILE_API Report compare(const Session& session, const NamedData& inputs, const CompareOptions& options = {});
// Against another model, such as the one that it was quantised or exported from. Inputs go through fit_inputs(), and
// may have either model's names.
FRACTILE_API Report compare(const Session& session, const Session& reference, const NamedData& inputs,
                            const CompareOptions& options = {});
// Of two dumps, Fractile's or MindSpore's.
FRACTILE_API Report compare(const std::string& dump, const std::string& reference, const CompareOptions& options = {});

// A model's inputs, as fit_inputs() takes them, and perhaps the right answer as "label" or "labels".
struct Sample {
  NamedData arrays;
  std::string name;  // For errors. Without one it is numbered.
  std::string file;  // That it came from, which no result may replace.
};
// Gives each sample once, and then nothing.
using SampleSource = std::function<std::optional<Sample>()>;

// Reads a .npy file from its start. Each call fills some of the bytes and gives their number, which is 0 at the end.
using ReadBytes = std::function<std::size_t(std::span<std::byte>)>;

// The samples that lie along the first axis of these arrays. They are one sample if that axis is neither an extra one
// nor the model's batch.
FRACTILE_API SampleSource split_samples(const Session& session, const NamedData& arrays);
// The same of the .npy files in `file`, which are opened when needed and never held whole.
FRACTILE_API SampleSource split_samples(const Session& session, const std::string& file,
                                        const std::map<std::string, std::function<ReadBytes()>>& arrays);

// Some of the samples under one recipe. Each part is read from the disk when it is asked for.
struct SampleSet {
  std::size_t size = 0;
  std::function<NamedData(std::size_t)> outputs;
  std::function<NamedData(std::size_t)> reference;
  std::function<NamedData(std::size_t)> inputs;
  std::function<Data(std::size_t)> label;
};

struct Progress {
  std::string stage;
  double fraction = 0;  // Of the whole job. It never falls.
};

// Gives the text that shows progress: a bar that redraws itself on a terminal, and a line now and then elsewhere.
class FRACTILE_API ProgressBar {
 public:
  explicit ProgressBar(bool is_terminal) : is_terminal_(is_terminal) {}
  std::string show(const Progress& progress);  // Empty if there is nothing new.
  std::string clear() const;

 private:
  bool is_terminal_;
  Progress shown_;
};

struct TuneOptions {
  double max_error = 0.01;
  std::string recipe_path;  // On ascend-sim, a keep-dtype list is written beside it, as NAME.keep_dtype.txt.
  std::string export_path;  // For a float16 search: the result as a standard ONNX model.
  // The error of one sample, in place of a metric with a name. The budget is for the worst sample.
  std::function<double(const NamedData& outputs, const NamedData& reference)> metric;
  std::function<void(const std::string&)> on_progress;  // Takes a line of text at each step of the search.
  std::function<bool()> is_cancelled;
  std::vector<std::string> sample_names;  // For errors. Without them samples are numbered.
  std::string metric_name;                // "l2" (the default), "cosine", "top1", "accuracy" or "kl".
  std::string metric_output;              // The only output that the named metric reads.
  // The error of a whole set, in place of a metric with a name.
  std::function<double(const SampleSet&)> set_metric;
  double confidence = 0.95;  // Of the report's claim.
  std::string html_path;     // For the report's page, which is written even if the budget cannot be met.
  std::function<void(const Progress&)> on_advance;
  bool measure_every_layer = false;  // For the report, even if the search can do without.
  // For a language model: the most bytes in its plan. With an infinite budget, it finds nearly the least error within
  // this size, in place of the least size within the budget.
  std::size_t max_bytes = 0;
};

// Finds the fastest precision for each node within the budget: among the CPU's fastest two, or the session's one.
// If that is fp16, or on ascend-sim, it keeps as few nodes as it can in float32 instead. The report's JSON holds the
// recipe. If it has not passed, the budget cannot be met and no file is written. Samples are kept in a temporary file.
FRACTILE_API Report tune(const Session& session, const SampleSource& samples, const TuneOptions& options = {});
FRACTILE_API Report tune(const Session& session, const std::vector<NamedData>& samples,
                         const TuneOptions& options = {});
// Mixes int4 and int8 in a float32 generator, for the smallest plan whose KL divergence on such texts is within the
// budget. `recipe_path` is that plan's, unless it ends in .json: the recipe then names a plan that is written beside
// it.
FRACTILE_API Report tune(const Generator& generator, std::span<const std::vector<Token>> texts,
                         const TuneOptions& options = {});

}  // namespace fractile
