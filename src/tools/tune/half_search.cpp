#include <algorithm>
#include <cmath>

#include "tools/compare/compare.hpp"
#include "tools/explain/profile.hpp"
#include "tools/scores.hpp"
#include "tools/statistics.hpp"
#include "tools/tune/search.hpp"

namespace fractile {
namespace {

constexpr double kLargestHalf = 65504;
constexpr double kPruningSeconds = 90;

using Names = std::vector<std::string>;

// The largest magnitude that each node reads or writes in float32, and which nodes read which.
class Survey final : public Observer {
 public:
  void before(const KernelInfo& step, const Frame& frame) override {
    if (!computes(step)) return;
    if (peaks.try_emplace(step.node->name).second) nodes.push_back(step.node->name);
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] == kAbsent || !step.signature.inputs[i].is_read) continue;
      const Slot& slot = frame.plan().slots[step.inputs[i]];
      readers[slot.name].insert(step.node->name);
      if (!peak_of_tensor_.contains(slot.name)) measure(frame, step.inputs[i]);
      note(step, slot);
      if (slot.is_constant && slot.type.dtype == DType::kFloat32)
        weights[step.node->name][slot.name] = static_cast<double>(frame.operand(step.inputs[i]).shape.product());
    }
  }

  void after(const KernelInfo& step, const Frame& frame) override {
    for (size_t i = 0; computes(step) && i < step.outputs.size(); ++i) {
      measure(frame, step.outputs[i]);
      note(step, frame.plan().slots[step.outputs[i]]);
    }
  }

  Names nodes;  // In order.
  std::map<std::string, double> peaks;
  std::map<std::string, std::set<std::string>> readers;          // By tensor.
  std::map<std::string, std::map<std::string, double>> weights;  // By node and name: the number of elements.

 private:
  static bool computes(const KernelInfo& step) {
    const auto is_float32 = [](const Port& port) { return port.dtype == DType::kFloat32; };
    return step.role == KernelInfo::Role::kNode && (std::ranges::any_of(step.signature.inputs, is_float32) ||
                                                    std::ranges::any_of(step.signature.outputs, is_float32));
  }

  void measure(const Frame& frame, SlotId slot) {
    const Data data = frame.operand(slot).dtype == DType::kFloat32 ? frame.read(slot) : Data();
    const Statistics found = data.is_tensor() ? statistics_of(view_of(data.tensor())) : Statistics();
    peak_of_tensor_[frame.plan().slots[slot].name] =
        std::fmax(found.max, scores_.contains(frame.plan(), slot) ? 0 : -found.min);
  }

  void note(const KernelInfo& step, const Slot& slot) {
    peaks[step.node->name] = std::fmax(peaks[step.node->name], peak_of_tensor_[slot.name]);
  }

  ScoreSlots scores_;
  std::map<std::string, double> peak_of_tensor_;
};

// Keeps what is out of float16's range, then what adds most error until the budget is met, and then gives back each
// node that turns out not to be needed.
class HalfSearch final : public RecipeSearch {
 public:
  explicit HalfSearch(Judge& judge) : judge_(judge) {}

  std::optional<Recipe> find(SampleIndices samples) override {
    samples_ = std::move(samples);
    judge_.meter().begin("trying recipes", 0.8);
    trials_ = 0;
    if (accepts({})) return recipe_of({});
    const std::unique_ptr<Engine> reference = judge_.build_unfused_reference();
    judge_.meter().tell("measuring the range of each tensor");
    Survey survey = survey_of(*reference, samples_);
    order_ = survey.nodes;
    Names kept;
    for (const std::string& node : survey.nodes) {
      if (survey.peaks[node] <= kLargestHalf) continue;
      kept.push_back(node);
      reasons_[node] = text("it reads or writes {:.3g}, past float16's {}", survey.peaks[node], kLargestHalf);
    }
    if (kept.empty() || !accepts(kept)) {
      const Names suspects = rank_suspects(*reference, survey, kept);
      for (size_t count = 1, added = 0; added == 0 || !accepts(kept); count *= 2) {
        if (added == suspects.size()) return std::nullopt;
        for (; added < std::min(count, suspects.size()); ++added) kept.push_back(suspects[added]);
      }
    }
    prune(kept);
    return kept.size() < survey.nodes.size() ? std::optional(recipe_of(kept)) : std::nullopt;
  }

  // A node's error is what it adds to its own result when all are in float16.
  void describe(Findings& found) override {
    const std::unique_ptr<Engine> reference = judge_.build_unfused_reference();
    Survey survey = survey_of(*reference, {samples_[0]});
    std::map<std::string, double> errors;
    for (const TensorRow& row : added_errors(*reference, {}))
      errors[row.id.node] = std::max(errors[row.id.node], row.added_error);
    for (const std::string& node : survey.nodes) {
      double elements = 0;
      for (const auto& [name, count] : survey.weights[node]) elements += count;
      found.layers.push_back({{node},
                              {{Precision::kFloat32, std::nullopt, 4 * elements},
                               {Precision::kFloat16, std::nullopt, 2 * elements, errors[node], true}}});
    }
    found.curve.push_back({0, std::nullopt, bytes_of(found.layers, Recipe())});
    for (auto& [kept, point] : tried_) {
      point.bytes = bytes_of(found.layers, recipe_of({kept.begin(), kept.end()}));
      point.is_chosen = found.recipe && recipe_of({kept.begin(), kept.end()}).nodes == found.recipe->nodes;
      found.curve.push_back(point);
    }
    for (const std::string& node : order_) {
      if (found.recipe && found.recipe->nodes.contains(node))
        found.kept.push_back({{node}, Precision::kFloat32, reasons_.at(node)});
    }
  }

 private:
  struct MostFirst {
    bool operator()(const std::set<std::string>& a, const std::set<std::string>& b) const {
      return a.size() != b.size() ? a.size() > b.size() : a < b;
    }
  };

  static double bytes_of(const std::vector<TunedLayer>& layers, const Recipe& recipe) {
    double bytes = 0;
    for (const TunedLayer& layer : layers)
      bytes += layer.options[precision_of(layer, recipe) == Precision::kFloat16].bytes;
    return bytes;
  }

  static Recipe recipe_of(const Names& kept) {
    Recipe recipe{Precision::kFloat16};
    for (const std::string& node : kept) recipe.nodes[node] = Precision::kFloat32;
    return recipe;
  }

  bool accepts(const Names& kept) {
    const Verdict verdict = judge_.trial(recipe_of(kept), samples_);
    tried_[{kept.begin(), kept.end()}] = {.error = verdict.error, .is_estimated = verdict.scores.empty()};
    ++trials_;
    judge_.meter().advance(trials_, trials_ + 8);
    judge_.meter().tell(
        text("trying {} nodes in float32: error {}", kept.size(), error_text(judge_.scorer().metric(), verdict.error)));
    return judge_.accepts(verdict);
  }

  Survey survey_of(Engine& reference, const SampleIndices& samples) const {
    Survey survey;
    for (const size_t sample : samples) judge_.run(reference, judge_.samples().inputs(sample), &survey);
    return survey;
  }

  // On the first sample, which is the last that failed. Nothing if rounding spoils an index or a shape.
  std::vector<TensorRow> added_errors(Engine& reference, const Names& kept) try {
    Engine& engine = judge_.engine_for(recipe_of(kept));
    const NamedData inputs = judge_.samples().inputs(samples_[0]);
    const auto open_reference = [&] { return run_reference(reference, inputs, engine.program().plan); };
    return compare_run(engine, inputs, open_reference, false, judge_.control()).tensors;
  } catch (const Error& failure) {
    if (!is_from_rounding(failure)) throw;
    return {};
  }

  // Every node that is not kept. A node's readers follow it, since they would round its result again.
  Names rank_suspects(Engine& reference, Survey& survey, const Names& kept) {
    judge_.meter().tell("measuring the error that each node adds");
    std::vector<TensorRow> rows = added_errors(reference, kept);
    std::ranges::stable_sort(rows, std::greater(), &TensorRow::added_error);
    Names suspects;
    std::set<std::string> seen(kept.begin(), kept.end());
    const auto add = [&](const std::string& node, const std::string& reason) {
      if (!survey.peaks.contains(node) || !seen.insert(node).second) return;
      suspects.push_back(node);
      reasons_[node] = reason;
    };
    for (const TensorRow& row : rows) {
      add(row.id.node, text("in float16 it adds an error of {:.1e}", row.added_error));
      for (const std::string& reader : survey.readers[row.id.name])
        add(reader, text("it would round the result of \"{}\"", row.id.node));
    }
    for (const std::string& node : survey.nodes) add(node, "the budget is not met without it");
    return suspects;
  }

  // In ever smaller pieces, from the least suspect end.
  void prune(Names& kept) {
    double spent = 0;
    for (size_t piece = std::max<size_t>(kept.size() / 2, 1); piece > 0; piece /= 2) {
      for (size_t end = kept.size(); end > 0 && spent < kPruningSeconds; end -= std::min(piece, end)) {
        Names fewer = kept;
        fewer.erase(fewer.begin() + static_cast<int64_t>(end - std::min(piece, end)),
                    fewer.begin() + static_cast<int64_t>(end));
        spent += seconds_of([&] {
          if (!fewer.empty() && accepts(fewer)) kept = fewer;
        });
      }
    }
  }

  Judge& judge_;
  SampleIndices samples_;
  Names order_;
  std::map<std::string, std::string> reasons_;
  std::map<std::set<std::string>, CurvePoint, MostFirst> tried_;  // By the nodes that were kept.
  double trials_ = 0;
};

}  // namespace

std::unique_ptr<RecipeSearch> half_search(Judge& judge) { return std::make_unique<HalfSearch>(judge); }

}  // namespace fractile
