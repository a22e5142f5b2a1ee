#include "tools/compare/compare.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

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

  bool has_outputs() const { return std::ranges::any_of(rows, &TensorRow::is_output); }

  double worst_error() const {
    if (rows.empty()) throw invalid_argument("the two sides have no tensor in common");
    const bool only_outputs = has_outputs();
    double worst = 0;
    for (const TensorRow& row : rows)
      worst = std::max(worst, row.is_output || !only_outputs ? row.difference.error : 0);
    return worst;
  }

  std::vector<TensorRow> rows;

 private:
  bool with_metrics_;
  std::map<std::string, size_t> positions_;
};

class Comparer final : public Observer {
 public:
  Comparer(Reference& reference, Rows& rows, bool replaces) : reference_(reference), rows_(rows), replaces_(replaces) {}

  void before(const KernelInfo& /*step*/, const Frame& /*frame*/) override {
    start_ = std::chrono::steady_clock::now();
  }

  void after(const KernelInfo& step, const Frame& frame) override {
    seconds_ =
        step.subplans.empty() ? std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count() : 0;
    for (size_t slot = 0; slot < step.outputs.size(); ++slot) {
      if (is_model_tensor(frame.plan(), step, step.outputs[slot]) && frame.operand(step.outputs[slot]))
        compare(step, frame, slot);
    }
  }

 private:
  void compare(const KernelInfo& step, const Frame& frame, size_t slot) {
    const Plan& plan = frame.plan();
    const SlotId id = step.outputs[slot];
    const std::string& name = plan.slots[id].name;
    const Tensor expected = reference_.take({step.node->name, slot, name}, frame.operand(id).shape);
    if (!expected) return;
    const Tensor tensor = frame.read(id).tensor();
    const bool is_scores = scores_.contains(plan, id);
    if (!replaces_) {
      rows_.add(name,
                {{step.node->name, slot, name},
                 op_of(step),
                 step.node->origins,
                 {},
                 is_model_output(plan, id),
                 seconds_,
                 frame.live_bytes(step)},
                tensor, expected, is_scores);
      return;
    }
    rows_.note_added(name, difference_of(view_of(tensor), view_of(expected), is_scores).error);
    // The memory of a view, and of what a dynamic step gives, may be an input or a weight.
    const bool is_computed = step.signature.kind == Signature::Kind::kKernel ||
                             (step.signature.inputs[0].encoding && !plan.slots[step.inputs[0]].is_named);
    const bool is_own = step.role == KernelInfo::Role::kNode && is_computed && !plan.slots[id].storage.encoding;
    if (is_own && Shape(tensor.shape()) == expected.shape()) frame.overwrite(id, expected);
  }

  Reference& reference_;
  Rows& rows_;
  bool replaces_;
  ScoreSlots scores_;
  std::chrono::steady_clock::time_point start_;
  double seconds_ = 0;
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

Comparison compare_run(Engine& engine, const NamedData& inputs, OpenReference open_reference, bool with_metrics,
                       RunControl control) {
  Rows rows(with_metrics);
  double error = 0;
  bool is_of_outputs = true;
  for (const bool replaces : {false, true}) {
    const std::unique_ptr<Reference> reference = open_reference();
    Comparer comparer(*reference, rows, replaces);
    control.observer = &comparer;
    const NamedData outputs = engine.run(inputs, control);
    if (replaces) break;
    const std::optional<NamedData> expected = reference->finish();
    error = expected ? output_error(outputs, *expected) : rows.worst_error();
    is_of_outputs = expected || rows.has_outputs();
  }
  return {error, is_of_outputs, std::move(rows.rows)};
}

Comparison compare_dumps(const DumpContents& dump, const DumpContents& reference, bool with_metrics) {
  const bool by_node = dump.is_mindspore || reference.is_mindspore;
  const auto key_of = [&](const DumpedTensor& tensor) {
    return by_node ? node_key(tensor.node, tensor.slot) : tensor.name;
  };
  std::multimap<std::string, const DumpedTensor*> waiting;
  for (const DumpedTensor& tensor : reference.tensors) waiting.emplace(key_of(tensor), &tensor);
  Rows rows(with_metrics);
  std::map<std::string, double> error_of;
  double worst_so_far = 0;
  for (const DumpedTensor& dumped : dump.tensors) {
    double inherited = dump.is_mindspore ? worst_so_far : 0;  // Its names do not say what feeds what.
    for (const std::string& input : dumped.inputs) inherited = std::max(inherited, error_of[input]);
    error_of[dumped.name] = inherited;
    const std::string key = key_of(dumped);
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
  return {rows.worst_error(), rows.has_outputs(), std::move(rows.rows)};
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
