#include "tools/dump/dump.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "base/io/file_name.hpp"
#include "base/io/json.hpp"
#include "base/io/npy.hpp"
#include "base/platform/system.hpp"
#include "base/spelling.hpp"
#include "tools/dump/dump_listing.hpp"
#include "tools/scores.hpp"
#include "tools/statistics.hpp"
#include "tools/steps.hpp"

namespace fractile {
namespace {

namespace fs = std::filesystem;

// Quoted, and led by an apostrophe where a spreadsheet would see a formula.
std::string csv_text(std::string_view field) {
  std::string quoted = field.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char c : as_text(field)) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

bool matches(const std::string& pattern, const KernelInfo& step, const std::string& tensor) {
  const auto matches_name = [&](const std::string& name) {
    return as_text(name) == as_text(pattern) || fnmatch(pattern.c_str(), as_text(name).c_str(), 0) == 0;
  };
  return matches_name(tensor) || (step.node != nullptr && std::ranges::any_of(step.node->origins, matches_name));
}

bool is_dumped(const Plan& plan, const KernelInfo& step, const DumpOptions& options) {
  return options.device_layout || makes_model_tensor(plan, step);
}

}  // namespace

// The run's number in the folder is not known until the run ends, so what it records lacks that.
class DumpWriter::Recorder final : public Observer {
 public:
  struct File {
    FileWriter* writer;
    std::string name;
    Json entry;
  };

  Recorder(DumpWriter& writer, const Readers& readers) : readers(readers), writer_(writer), options_(writer.options_) {}

  void before(const KernelInfo& /*step*/, const Frame& frame) override { writer_.require_names_in(frame.plan()); }

  void after(const KernelInfo& step, const Frame& frame) override {
    const Plan& plan = frame.plan();
    if (!is_dumped(plan, step, options_)) return;
    for (size_t slot = 0; slot < step.outputs.size(); ++slot) {
      const SlotId id = step.outputs[slot];
      const auto names_it = [&](const std::string& pattern) { return matches(pattern, step, plan.slots[id].name); };
      if (frame.operand(id) && (options_.names.empty() || std::ranges::any_of(options_.names, names_it)))
        options_.statistics_only ? add_statistics(step, frame, slot) : add_file(step, frame, slot);
    }
    ++order_;
  }

  const Readers& readers;
  FileSet set;
  std::vector<File> files;
  std::vector<std::string> statistics;

 private:
  void add_statistics(const KernelInfo& step, const Frame& frame, size_t slot) {
    const Tensor tensor = frame.read(step.outputs[slot]).tensor();
    const Statistics found = statistics_of(view_of(tensor));
    statistics.push_back(text("{},{},{},{},{},{},\"{}\",{:.9g},{:.9g},{:.9g},{:.9g},{},{}", order_,
                              csv_text(name_of(frame.plan(), step)), csv_text(op_of(step)), slot,
                              csv_text(frame.plan().slots[step.outputs[slot]].name),
                              frame.operand(step.outputs[slot]).dtype, Shape(tensor.shape()), found.min, found.max,
                              found.mean, found.norm, found.nans, found.infinities));
  }

  void add_file(const KernelInfo& step, const Frame& frame, size_t slot) {
    const Plan& plan = frame.plan();
    const SlotId id = step.outputs[slot];
    const Operand operand = frame.operand(id);
    const Tensor tensor = options_.device_layout ? frame.read_stored(id) : frame.read(id).tensor();
    const std::string file = text("{:05}.{}.{}.npy", order_, file_name_for(name_of(plan, step)), slot);
    FileWriter& writer = set.add(text("{}/RUN.{}", writer_.folder_, file), readers);
    write_npy(writer, view_of(tensor));
    std::vector<std::string> inputs;
    for (SlotId input : step.inputs) {
      if (input != kAbsent && !plan.slots[input].is_constant) inputs.push_back(plan.slots[input].name);
    }
    const std::string& name = plan.slots[id].name;
    const Json entry{{"order", order_},
                     {"node", name_of(plan, step)},
                     {"op", op_of(step)},
                     {"slot", slot},
                     {"name", is_model_tensor(plan, step, id) ? Json(name) : Json()},
                     {"inputs", inputs},
                     {"is_output", is_model_output(plan, id)},
                     {"is_scores", scores_.contains(plan, id)},
                     {"shape", std::vector(operand.shape.begin(), operand.shape.end())},
                     {"dtype", to_string(tensor.dtype())},
                     {"layout", to_string(options_.device_layout ? operand.layout : Layout())},
                     {"device_dtype", to_string(operand.dtype)},
                     {"device_layout", to_string(operand.layout)}};
    files.push_back({&writer, file, entry});
  }

  DumpWriter& writer_;
  const DumpOptions& options_;
  ScoreSlots scores_;
  size_t order_ = 0;
};

DumpWriter::DumpWriter(std::string folder, DumpOptions options)
    : folder_(std::move(folder)), options_(std::move(options)), unmatched_names_(options_.names) {}

void DumpWriter::require_names_in(const Plan& top) {
  if (unmatched_names_.empty()) return;
  for_each_step(top, [&](const Plan& plan, const KernelInfo& step) {
    if (!is_dumped(plan, step, options_)) return;
    for (SlotId slot : step.outputs)
      std::erase_if(unmatched_names_,
                    [&](const std::string& name) { return matches(name, step, plan.slots[slot].name); });
  });
  if (unmatched_names_.empty()) return;
  throw invalid_argument(
      "the dump name \"{}\" matches no node that runs and no tensor that one makes: explain lists them, and without "
      "fusion there are more",
      unmatched_names_.front());
}

void DumpWriter::publish(Recorder& recorder) {
  const auto lock = lock_folder(folder_);
  const DumpListing listing(folder_, options_.statistics_only);
  const int64_t next = listing.last_run().value_or(-1) + 1;
  const int64_t first_run = first_run_.value_or(next);
  int64_t run = std::max(first_run + run_, next);
  const auto is_taken = [&](const Recorder::File& file) {
    return fs::exists(fs::symlink_status(text("{}/{}.{}", folder_, run, file.name)));
  };
  while (std::ranges::any_of(recorder.files, is_taken)) ++run;

  std::vector<std::string> rows;
  for (const std::string& row : recorder.statistics) rows.push_back(text("{},{}", run, row));
  for (auto& [writer, name, entry] : recorder.files) {
    writer->redirect(text("{}/{}.{}", folder_, run, name));
    entry["run"] = run;
    entry["file"] = text("{}.{}", run, name);
    if (first_run > 0) entry["first_run"] = first_run;
    rows.push_back(json_text(entry, -1));
  }
  listing.append(rows, first_run > 0, recorder.set, recorder.readers);
  recorder.set.commit();
  if (!rows.empty()) first_run_ = first_run;
}

void DumpWriter::record(const Readers& readers, FunctionRef<void(Observer*)> run) {
  if (!options_.runs.empty() && std::ranges::count(options_.runs, run_) == 0) {
    ++run_;
    return run(nullptr);
  }
  make_folder(folder_);
  if (!first_run_) {
    const auto lock = lock_folder(folder_);
    const DumpListing checked_before_the_run(folder_, options_.statistics_only);
  }
  Recorder recorder(*this, readers);
  std::exception_ptr failure;
  try {
    run(&recorder);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kIo || (recorder.files.empty() && recorder.statistics.empty())) throw;
    failure = std::current_exception();
  }
  publish(recorder);
  ++run_;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fractile
