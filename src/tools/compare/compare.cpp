#include "tools/compare/compare.hpp"
#include "tools/compare/mindspore_names.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "tools/explain/profile.hpp"
#include "tools/scores.hpp"
#include "tools/steps.hpp"

namespace fractile {
namespace {

// One row for each key, in the order in which the keys come.
class Rows {
 public:
  explicit Rows(bool with_metrics) : with_metrics_(with_metrics) {}

  double add(const std::string& key, TensorRow row, const Tensor& tensor, const Tensor& expected, bool is_scores) {
    row.shape = tensor.shape();
    row.reference_shape = expected.shape();
    row.difference = difference_of(view_of(tensor), view_of(expected), is_scores);
    if (row.is_output && !is_float(expected.dtype()) && row.difference.error > 0) row.difference.error = HUGE_VAL;
    const double error = row.difference.error;
    const auto [found, is_new] = positions_.try_emplace(key, rows.size());
    if (!is_new && error <= rows[found->second].difference.error) return error;
    if (with_metrics_ && row.shape == expected.shape())
      row.metrics = ascend_metrics(view_of(tensor), view_of(expected));
    row.added_error = is_new ? 0 : rows[found->second].added_error;
    (is_new ? rows.emplace_back() : rows[found->second]) = std::move(row);
    return error;
  }

  void note_added(const std::string& key, double error) {
    if (const auto found = positions_.find(key); found != positions_.end()) {
      rows[found->second].added_error = std::max(rows[found->second].added_error, error);
    }
  }

  std::vector<TensorRow> rows;

 private:
  bool with_metrics_;
  std::map<std::string, size_t> positions_;
};

bool has_outputs(const std::vector<TensorRow>& rows) { return std::ranges::any_of(rows, &TensorRow::is_output); }

double worst_error(const std::vector<TensorRow>& rows) {
  if (rows.empty()) throw invalid_argument("the two sides have no tensor in common");
  const bool only_outputs = has_outputs(rows);
  double worst = 0;
  for (const TensorRow& row : rows) worst = std::max(worst, row.is_output || !only_outputs ? row.difference.error : 0);
  return worst;
}

// Finds the reference's tensor for each result of a step.
class Watcher : public Observer {
 protected:
  struct Pair {
    TensorId id;
    Tensor tensor;
    Tensor expected;
    const Codes* codes;
    bool is_scores;
  };

  Watcher(Reference& reference, const ModelSurvey* survey) : reference_(reference), survey_(survey) {}

  std::optional<Pair> pair_at(const KernelInfo& step, const Frame& frame, size_t slot) {
    const Plan& plan = frame.plan();
    const SlotId output = step.outputs[slot];
    if (!is_model_tensor(plan, step, output) || !frame.operand(output)) return std::nullopt;
    if (survey_ != nullptr && is_narrowed_copy(plan, step)) return std::nullopt;
    const TensorId id{step.node->name, slot, plan.slots[output].name};
    const Tensor expected = reference_.take(id, frame.operand(output).shape);
    if (!expected) return std::nullopt;
    const Codes* codes = survey_ != nullptr ? survey_->codes_of(id.name) : nullptr;
    const Tensor tensor = frame.read(output).tensor();
    return Pair{id, codes != nullptr ? codes->decode(tensor) : tensor, expected, codes, scores_.contains(plan, output)};
  }

 private:
  Reference& reference_;
  const ModelSurvey* survey_;
  ScoreSlots scores_;
};

class ErrorWatcher final : public Watcher {
 public:
  ErrorWatcher(Reference& reference, const ModelSurvey* survey, bool with_metrics)
      : Watcher(reference, survey), rows(with_metrics) {}

  void after(const KernelInfo& step, const Frame& frame) override {
    for (size_t slot = 0; slot < step.outputs.size(); ++slot) {
      const std::optional<Pair> pair = pair_at(step, frame, slot);
      if (!pair) continue;
      const bool is_output = is_model_output(frame.plan(), step.outputs[slot]);
      rows.add(pair->id.name, {pair->id, op_of(step), step.node->origins, {}, is_output, &step, frame.live_bytes(step)},
               pair->tensor, pair->expected, pair->is_scores);
    }
  }

  Rows rows;
};

class Replacer final : public Watcher {
 public:
  Replacer(Reference& reference, const ModelSurvey* survey) : Watcher(reference, survey) {}

  void after(const KernelInfo& step, const Frame& frame) override {
    const Plan& plan = frame.plan();
    double inherited = 0;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] != kAbsent && step.signature.inputs[i].is_read)
        inherited = std::max(inherited, left_[&plan.slots[step.inputs[i]]]);
    }
    for (size_t slot = 0; slot < step.outputs.size(); ++slot) {
      double& left = left_[&plan.slots[step.outputs[slot]]] = inherited;
      const bool is_writable = is_own(plan, step, step.outputs[slot]);
      if (const Slot& made = plan.slots[step.outputs[slot]]; is_writable && !made.is_named) inner_.insert(&made);
      const std::optional<Pair> pair = pair_at(step, frame, slot);
      if (!pair) continue;
      const auto error_of = [&](const Tensor& tensor) {
        return difference_of(view_of(tensor), view_of(pair->expected), pair->is_scores).error;
      };
      left = error_of(pair->tensor);
      // Independent errors add as squares.
      double& worst = added[pair->id.name];
      if (left > inherited) worst = std::max(worst, left * std::sqrt(1 - (inherited / left) * (inherited / left)));
      if (!is_writable || Shape(pair->tensor.shape()) != pair->expected.shape()) continue;
      const Tensor replacement = pair->codes != nullptr ? pair->codes->encode(pair->expected) : pair->expected;
      frame.overwrite(step.outputs[slot], replacement);
      left = pair->codes != nullptr ? error_of(pair->codes->decode(replacement)) : 0;
    }
  }

  std::map<std::string, double> added;

 private:
  // The memory of a view, and of what a dynamic step gives, may be an input or a weight.
  bool is_own(const Plan& plan, const KernelInfo& step, SlotId output) const {
    const bool is_computed =
        step.signature.kind == Signature::Kind::kKernel ||
        (step.signature.kind == Signature::Kind::kAlias && inner_.contains(&plan.slots[step.inputs[0]])) ||
        (step.signature.inputs[0].encoding && !plan.slots[step.inputs[0]].is_named);
    return step.role == KernelInfo::Role::kNode && is_computed && !plan.slots[output].storage.encoding;
  }

  // The error that replacing could not take out of a slot, since it is a view or holds codes.
  std::unordered_map<const Slot*, double> left_;
  // What a node computes on the way to its result, such as a convolution's before its channels are put last.
  std::unordered_set<const Slot*> inner_;
};

std::pair<Tensor, Tensor> load_alike(const DumpedTensor& a, const DumpedTensor& b) {
  const auto knows_shape = [](const DumpedTensor& tensor) { return tensor.shape || tensor.is_plain(); };
  if (!knows_shape(a) && !knows_shape(b) && a.layout != b.layout) {
    throw unsupported("{} and {} are in different device formats, and neither gives the plain shape", a.path, b.path);
  }
  const bool a_leads = a.shape || (!b.shape && knows_shape(a));
  const Tensor leader = (a_leads ? a : b).load(std::nullopt);
  const Tensor follower =
      (a_leads ? b : a).load(knows_shape(a) || knows_shape(b) ? std::optional<Shape>(leader.shape()) : std::nullopt);
  return a_leads ? std::pair(leader, follower) : std::pair(follower, leader);
}

}  // namespace

Measured measure_errors(const WatchedRun& subject, Reference& reference, bool with_metrics) {
  ErrorWatcher watcher(reference, subject.survey, with_metrics);
  NamedData outputs = subject.with(watcher);
  return {std::move(watcher.rows.rows), std::move(outputs)};
}

std::map<std::string, double> measure_added(const WatchedRun& subject, Reference& reference) {
  Replacer replacer(reference, subject.survey);
  subject.with(replacer);
  return std::move(replacer.added);
}

void measure_times(const WatchedRun& subject, std::span<TensorRow> rows) {
  constexpr int kLeastRuns = 3;
  constexpr int kMostRuns = 15;
  constexpr double kEnoughSeconds = 0.2;
  Profiler profiler;
  double spent = 0;
  for (int runs = 0; runs < kLeastRuns || (runs < kMostRuns && spent < kEnoughSeconds); ++runs) {
    profiler.start_run();
    spent += seconds_of([&] { subject.with(profiler); });
  }
  std::unordered_map<const KernelInfo*, double> medians;
  for (const Profiler::Row& row : profiler.rows()) medians[row.step] = row.median_seconds();
  for (TensorRow& row : rows) row.seconds = medians[row.step];
}

Comparison compare_run(Engine& engine, const NamedData& inputs, OpenReference open_reference, bool with_metrics,
                       RunControl control) {
  const WatchedRun subject{[&](const RunControl& each) { return engine.run(inputs, each); }, control};
  std::unique_ptr<Reference> reference = open_reference();
  auto [rows, outputs] = measure_errors(subject, *reference, with_metrics);
  const std::optional<NamedData> expected = reference->finish();
  const double error = expected ? output_error(outputs, *expected) : worst_error(rows);
  reference = open_reference();
  std::map<std::string, double> added = measure_added(subject, *reference);
  for (TensorRow& row : rows) row.added_error = added[row.id.name];
  return {error, expected || has_outputs(rows), std::move(rows)};
}

Comparison compare_dumps(DumpContents dump, DumpContents reference, bool with_metrics) {
  name_alike(dump, reference);
  const bool by_node = dump.is_mindspore || reference.is_mindspore;
  std::multimap<std::string, const DumpedTensor*> waiting;
  for (const DumpedTensor& tensor : reference.tensors) waiting.emplace(tensor.name, &tensor);
  Rows rows(with_metrics);
  std::map<std::string, double> error_of;
  double worst_so_far = 0;
  for (const DumpedTensor& dumped : dump.tensors) {
    double inherited = dump.is_mindspore ? worst_so_far : 0;  // Its names do not say what feeds what.
    for (const std::string& input : dumped.inputs) inherited = std::max(inherited, error_of[input]);
    error_of[dumped.name] = inherited;
    const std::string& key = dumped.name;
    const auto match = waiting.lower_bound(key);
    if (match == waiting.end() || match->first != key) continue;
    const auto [tensor, expected] = load_alike(dumped, *waiting.extract(match).mapped());
    const TensorRow row{{dumped.node, dumped.slot, by_node ? text("{}:{}", dumped.node, dumped.slot) : dumped.name},
                        dumped.op,
                        {},
                        {},
                        dumped.is_output};
    const double error = error_of[dumped.name] = rows.add(key, row, tensor, expected, dumped.is_scores);
    rows.note_added(key, error > inherited ? error - inherited : 0);
    worst_so_far = std::max(worst_so_far, error);
  }
  return {worst_error(rows.rows), has_outputs(rows.rows), std::move(rows.rows)};
}

const TensorRow* find_culprit(const Comparison& comparison) {
  double most = 0;
  for (const TensorRow& row : comparison.tensors) most = std::max(most, row.added_error);
  for (const TensorRow& row : comparison.tensors) {
    if (row.added_error > 0 && row.added_error >= most / 2) return &row;
  }
  return nullptr;
}

}  // namespace fractile
