#include "inspect/dump.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "core/file.hpp"
#include "core/file_name.hpp"
#include "core/json.hpp"
#include "core/npy.hpp"
#include "inspect/scores.hpp"
#include "inspect/statistics.hpp"
#include "inspect/steps.hpp"

namespace fractile {
namespace {

namespace fs = std::filesystem;

// Quoted, and led by an apostrophe where a spreadsheet would see a formula.
std::string csv_text(std::string_view field) {
  std::string quoted = field.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char c : field) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

// A hidden folder that goes, with what is left in it, when this does.
class Staging {
 public:
  explicit Staging(const std::string& folder) : path_(folder + "/.partial-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr)
      throw Error(ErrorKind::kIo, text("{}: cannot write: {}", folder, std::strerror(errno)));
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace

class DumpWriter::Recorder final : public Observer {
 public:
  explicit Recorder(const DumpWriter& writer) : writer_(writer), options_(writer.options_), staging_(writer.folder_) {}

  void after(const KernelInfo& step, const Frame& frame) override {
    const Plan& plan = frame.plan();
    if (!makes_model_tensor(plan, step) && !options_.device_layout) return;
    for (size_t slot = 0; slot < step.outputs.size(); ++slot) {
      const SlotId id = step.outputs[slot];
      if (frame.operand(id) && is_wanted(step, plan.slots[id].name))
        options_.statistics_only ? add_statistics(step, frame, slot) : add_file(step, frame, slot);
    }
    ++order_;
  }

  void publish() const {
    for (const std::string& file : files_)
      fs::rename(fs::path(staging_.path()) / file, fs::path(writer_.folder_) / file);
  }

  std::vector<std::string> entries;

 private:
  bool is_wanted(const KernelInfo& step, const std::string& tensor) const {
    return options_.names.empty() || std::ranges::any_of(options_.names, [&](const std::string& pattern) {
             const auto matches = [&](const std::string& name) {
               return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
             };
             return matches(tensor) || (step.node != nullptr && std::ranges::any_of(step.node->origins, matches));
           });
  }

  void add_statistics(const KernelInfo& step, const Frame& frame, size_t slot) {
    const Tensor tensor = frame.read(step.outputs[slot]).tensor();
    const Statistics found = statistics_of(view_of(tensor));
    entries.push_back(text("{},{},{},{},{},{},{},\"{}\",{:.9g},{:.9g},{:.9g},{:.9g},{},{}", writer_.run_, order_,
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
    const std::string& file =
        files_.emplace_back(text("{}.{:05}.{}.{}.npy", writer_.run_, order_, file_name_for(name_of(plan, step)), slot));
    write_npy(text("{}/{}", staging_.path(), file), view_of(tensor));
    std::vector<std::string> inputs;
    for (SlotId input : step.inputs) {
      if (input != kAbsent && !plan.slots[input].is_constant) inputs.push_back(plan.slots[input].name);
    }
    const std::string& name = plan.slots[id].name;
    const Json entry{{"run", writer_.run_},
                     {"order", order_},
                     {"node", name_of(plan, step)},
                     {"op", op_of(step)},
                     {"slot", slot},
                     {"name", is_model_tensor(plan, step, id) ? Json(name) : Json()},
                     {"inputs", inputs},
                     {"is_output", is_model_output(plan, id)},
                     {"is_scores", scores_.contains(plan, id)},
                     {"file", file},
                     {"shape", std::vector(operand.shape.begin(), operand.shape.end())},
                     {"dtype", to_string(tensor.dtype())},
                     {"layout", to_string(options_.device_layout ? operand.layout : Layout())},
                     {"device_dtype", to_string(operand.dtype)},
                     {"device_layout", to_string(operand.layout)}};
    entries.push_back(entry.dump(-1, ' ', false, Json::error_handler_t::replace));
  }

  const DumpWriter& writer_;
  const DumpOptions& options_;
  ScoreSlots scores_;
  Staging staging_;
  std::vector<std::string> files_;
  size_t order_ = 0;
};

DumpWriter::DumpWriter(std::string folder, DumpOptions options)
    : folder_(std::move(folder)), options_(std::move(options)) {}

void DumpWriter::write_index() const {
  if (options_.statistics_only) {
    const std::string_view header = "run,order,node,op,slot,name,dtype,shape,min,max,mean,norm,nans,infinities";
    return write_file(folder_ + "/statistics.csv",
                      text("{}\n{}{}", header, join(entries_, "\n"), entries_.empty() ? "" : "\n"));
  }
  write_file(text("{}/{}", folder_, kDumpIndex),
             text("{{\"format\": \"{}\", \"version\": {}, \"tensors\": [\n{}\n]}}\n", kDumpFormat, kDumpVersion,
                  join(entries_, ",\n")));
}

void DumpWriter::record(FunctionRef<void(Observer*)> run) {
  if (!options_.runs.empty() && std::ranges::count(options_.runs, run_) == 0) {
    ++run_;
    return run(nullptr);
  }
  make_folder(folder_);
  Recorder recorder(*this);
  std::exception_ptr failure;
  try {
    run(&recorder);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kIo || recorder.entries.empty()) throw;
    failure = std::current_exception();
  }
  const size_t earlier = entries_.size();
  entries_.insert(entries_.end(), recorder.entries.begin(), recorder.entries.end());
  try {
    write_index();
  } catch (const Error&) {
    entries_.resize(earlier);
    throw;
  }
  recorder.publish();
  ++run_;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fractile
