#include "tools/tune/language/tune_language.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <set>
#include <utility>

#include "tools/metrics/bounds.hpp"
#include "tools/tune/error_feedback.hpp"
#include "tools/tune/language/divergence.hpp"
#include "tools/tune/language/graft.hpp"
#include "tools/tune/language/mixes.hpp"
#include "tools/wording.hpp"

namespace fractile {
namespace {

constexpr Precision kHigh = Precision::kInt8;
constexpr Precision kLow = Precision::kInt4;
// The search ends once a mix takes this much of its target, or after so many tries.
constexpr double kNearEnough = 0.94;
constexpr int kMostTries = 5;
// The widest margin for unseen text. A short text then weakens the claim, and does not swell the plan.
constexpr double kWidestMargin = 1.3;
// After a failed check, the target falls by this factor.
constexpr double kRetreat = 0.8;
// Each token reads all the weights, so the last bytes within a limit are not spent to gain less than this factor.
constexpr double kNearlyLeast = 1.1;
constexpr size_t kCurvePoints = 24;

using Errors = std::vector<double>;  // Of each passage.

double mean_of(const Errors& errors) {
  return std::accumulate(errors.begin(), errors.end(), 0.0) / static_cast<double>(errors.size());
}

// Mixes are known by their places in `mixes_`, where 0 is the smallest.
class LanguageSearch {
 public:
  LanguageSearch(const LanguageSubject& subject, const Passages& passages, const TuneOptions& options, Meter& meter)
      : subject_(subject),
        passages_(passages),
        options_(options),
        meter_(meter),
        rounded_(subject.whole, subject.front_end, subject.threads),
        examiner_(subject.model, subject.threads, options.is_cancelled),
        found_{.model = subject.model.folder.folder,
               .samples = passages.description(),
               .sample_count = passages.size(),
               .precisions = {kHigh, kLow},
               .metric = Metric::kKl,
               .budget = options.max_error,
               .confidence = options.confidence} {}

  Findings run(DeliverPlan deliver) {
    meter_.begin("rounding the weights", 0.03);
    find_layers();
    smallest_bytes_ = plan_bytes(plan_of(0));
    if (!fits(0)) {
      found_.reason = text("the smallest plan has {} bytes, which is more than the limit of {}", smallest_bytes_,
                           options_.max_bytes);
      return found_;
    }
    measure(0, 0.08);
    if (is_fitted_) fit();
    if (options_.measure_every_layer || !options_.html_path.empty() || is_for_size() || wary(0) > options_.max_error)
      measure_layers();
    const std::optional<size_t> chosen = choose_and_check();
    draw_curve(chosen);
    if (!chosen) return found_;

    meter_.begin("timing the result", 1);
    const PlanFile plan = plan_of(*chosen);
    found_.seconds = examiner_.token_seconds(examiner_.reference(), *decoder_of(*chosen), passages_.searched[0]);
    found_.bytes = {plan_bytes(subject_.whole), plan_bytes(plan)};
    found_.recipe = recipe_of(*chosen);
    list_kept(mixes_[*chosen]);
    std::ranges::move(deliver(*found_.recipe, plan), std::back_inserter(found_.notes));
    return found_;
  }

 private:
  bool is_for_size() const { return options_.max_bytes > 0 && std::isinf(options_.max_error); }

  // A layer that passages do not reach, as in the branch of a merged decoder that adds one token, stays high.
  void find_layers() {
    const std::set<std::string> run = examiner_.nodes_run(passages_.searched[0]);
    const auto is_run = [&](const std::string& node) { return run.contains(node); };
    for (const RoundedLayer& layer : rounded_layers(rounded_, subject_.configuration)) {
      if (std::ranges::none_of(layer.nodes, is_run) || layer.int4_bytes >= layer.int8_bytes) continue;
      found_.layers.push_back({layer.nodes,
                               {{kHigh, std::nullopt, static_cast<double>(layer.int8_bytes), 0, true},
                                {kLow, std::nullopt, static_cast<double>(layer.int4_bytes), 0, true}}});
    }
    mixes_ = {Mix{std::vector<bool>(found_.layers.size())}};
  }

  Recipe recipe_of(size_t mix) const {
    Recipe recipe{kHigh};
    for (size_t i = 0; i < found_.layers.size(); ++i) {
      for (const std::string& node : found_.layers[i].nodes) recipe.nodes[node] = mixes_[mix].is_high[i] ? kHigh : kLow;
    }
    return recipe;
  }

  Configuration configuration_of(size_t mix) const {
    Configuration configuration = subject_.configuration;
    configuration.recipe = recipe_of(mix);
    return configuration;
  }

  PlanFile plan_of(size_t mix) {
    PlanFile plan = rounded_.to_plan(configuration_of(mix));
    plan.options_json = subject_.stored_options(recipe_of(mix));
    if (is_fitted_) plan.fitted_to = subject_.fingerprint;
    return plan;
  }

  bool fits(size_t mix) {
    const size_t most = options_.max_bytes;
    return most == 0 || (bytes_of(mix) <= static_cast<double>(most) && plan_bytes(plan_of(mix)) <= most);
  }

  // As a generator would open the mix's plan.
  std::unique_ptr<Decoder> decoder_of(size_t mix) {
    const PlanFile plan = plan_of(mix);
    return examiner_.decoder_of(compile_model(plan.open(subject_.front_end), configuration_of(mix), subject_.threads));
  }

  // The float32 model reads each passage again, since its logits would take far more memory than its weights.
  Errors errors_of(size_t mix, const std::vector<Passage>& passages) {
    const std::unique_ptr<Decoder> decoder = decoder_of(mix);
    Errors errors;
    Examiner::Expected expected;
    for (const Passage& passage : passages) {
      examiner_.expect(passage, expected);
      errors.push_back(examiner_.divergence(*decoder, passage, expected));
      meter_.advance(static_cast<double>(errors.size()), static_cast<double>(passages.size()));
    }
    return errors;
  }

  double bytes_of(size_t mix) const { return static_cast<double>(smallest_bytes_) + mixes_[mix].added_bytes; }

  void measure(size_t mix, double until) {
    meter_.begin(text("trying a plan of {}", size_text(bytes_of(mix))), until);
    measured_[mix] = errors_of(mix, passages_.searched);
    meter_.tell(text("its error is {:.2e}", mean_of(measured_[mix])));
  }

  // What the claim would be if the passages that are held out were a little worse than those searched on.
  double wary(size_t mix) const {
    const Errors& errors = measured_.at(mix);
    const auto count = static_cast<double>(errors.size());
    const double mean = mean_of(errors);
    if (std::isinf(mean)) return mean;
    double squares = 0;
    for (const double error : errors) squares += (error - mean) * (error - mean);
    const double bound = mean_bound(errors, 2 * std::ranges::max(errors), (1 - options_.confidence) * kFirstPartOfRisk,
                                    static_cast<double>(passages_.held_out.size()) / count);
    return std::min(kWidestMargin * mean, bound + std::sqrt(squares) / count);
  }

  void fit() {
    const Errors plain = measured_.at(0);
    RoundedModel before = rounded_;
    meter_.begin("rounding with error feedback", 0.25);
    // The passages are read once for each group of weights, and the bar gives each weight an equal share.
    const auto count = static_cast<double>(passages_.fitted.size());
    double done = 0;
    const auto run_samples = [&](Observer& observer) {
      for (size_t i = 0; i < passages_.fitted.size(); ++i) {
        examiner_.observe(passages_.fitted[i], observer);
        meter_.advance(done + (1 - done) * static_cast<double>(i + 1) / count / 2, 1);
      }
    };
    round_with_feedback(rounded_, subject_.configuration, run_samples, [&](size_t weights, size_t total) {
      if (options_.is_cancelled && options_.is_cancelled()) throw Error(ErrorKind::kCancelled, "tuning was cancelled");
      meter_.advance(done = static_cast<double>(weights) / static_cast<double>(total), 1);
    });
    measure(0, 0.3);
    is_fitted_ = mean_of(measured_.at(0)) < mean_of(plain);
    if (is_fitted_) {
      found_.notes.push_back(text("error feedback took the error with all layers in int4 from {:.2e} to {:.2e}",
                                  mean_of(plain), mean_of(measured_.at(0))));
    } else {
      found_.notes.emplace_back("error feedback did not pay on this text, so the weights are rounded plainly");
      rounded_ = std::move(before);
      measured_[0] = plain;
    }
  }

  // Each runs in int4 among layers in float32. Among layers in int8, their noise would drown its own.
  void measure_layers() {
    if (std::exchange(has_measured_layers_, true)) return;
    meter_.begin(text("measuring {} layers", found_.layers.size()), 0.65);
    const std::unique_ptr<Decoder> low = decoder_of(0);
    std::vector<Examiner::Expected> expected(passages_.probes.size());
    for (size_t i = 0; i < expected.size(); ++i) examiner_.expect(passages_.probes[i], expected[i]);
    double done = 0;
    for (TunedLayer& layer : found_.layers) {
      if (auto program = graft(examiner_.reference().engine.program(), low->engine.program(), layer.nodes)) {
        const std::unique_ptr<Decoder> decoder = examiner_.decoder_of(std::move(program));
        Errors errors;
        for (size_t i = 0; i < expected.size(); ++i)
          errors.push_back(examiner_.divergence(*decoder, passages_.probes[i], expected[i]));
        layer.options.back().error = mean_of(errors);
        layer.options.back().is_estimated = false;
      }
      meter_.advance(++done, static_cast<double>(found_.layers.size()));
    }
    estimate_layers();
    mixes_ = best_mixes(found_.layers);
    largest_ = mixes_.size() - 1;
    while (largest_ > 0 && !fits(largest_)) --largest_;
  }

  // Those that have not been measured get a share of the smallest mix's error, by their size.
  void estimate_layers() {
    for (TunedLayer& layer : found_.layers) {
      LayerOption& low = layer.options.back();
      if (low.is_estimated) low.error = mean_of(measured_.at(0)) * low.bytes / bytes_of(0);
    }
  }

  size_t nearly_best() {
    size_t mix = 0;
    while (mixes_[mix].predicted > kNearlyLeast * mixes_[largest_].predicted) ++mix;
    if (mix < largest_) {
      found_.notes.push_back(text("another {} would fit, but would slow each token to take less than 10% off the error",
                                  size_text(bytes_of(largest_) - bytes_of(mix))));
    }
    return mix;
  }

  // The errors of layers about add up, so the next try is interpolated between the nearest two. If no mix keeps the
  // target, it gives the largest.
  size_t smallest_within(double target) {
    if (wary(0) > target && !measured_.contains(largest_)) measure(largest_, 0.7);
    for (int tries = 0;; ++tries) {
      const auto within =
          std::ranges::find_if(measured_, [&](const auto& entry) { return wary(entry.first) <= target; });
      if (within == measured_.end()) return largest_;
      const size_t good = within->first;
      if (good == 0 || tries == kMostTries || wary(good) >= kNearEnough * target) return good;
      const size_t bad = std::prev(within)->first;
      if (bad + 1 == good) return good;
      const double part =
          std::isinf(wary(bad)) ? 0.5 : ((1 + kNearEnough) / 2 * target - wary(good)) / (wary(bad) - wary(good));
      const double predicted = std::lerp(mixes_[good].predicted, mixes_[bad].predicted, part);
      size_t next = bad + 1;
      while (next + 1 < good && mixes_[next].predicted > predicted) ++next;
      measure(next, 0.74 + 0.02 * tries);
    }
  }

  // Which mixes are checked in turn depends only on how many have failed, so each check can have a part of the risk
  // that is fixed beforehand.
  std::optional<size_t> choose_and_check() {
    double part_of_risk = kFirstPartOfRisk;
    double unspent = 1 - kFirstPartOfRisk;
    size_t least = 0;
    for (double target = options_.max_error;; part_of_risk = unspent /= 2) {
      size_t mix = std::max(least, is_for_size() ? nearly_best() : smallest_within(target));
      while (mix < largest_ && !fits(mix)) ++mix;  // Their sizes were only estimated.
      if (!measured_.contains(mix)) measure(mix, 0.75);
      double error = mean_of(measured_.at(mix));
      if (error <= options_.max_error) {
        meter_.begin("checking the result", 0.98);
        const Errors unseen = errors_of(mix, passages_.held_out);
        error = mean_of(unseen);
        if (error <= options_.max_error && std::isfinite(error)) {
          state_claim(measured_.at(mix), unseen, part_of_risk);
          return mix;
        }
      }
      measure_layers();
      if (is_for_size() || mix == largest_) {
        found_.reason = text("the budget of {:g} cannot be met: the error is {:.2e} {}", options_.max_error, error,
                             mix + 1 < mixes_.size() ? "within that size" : "even with all layers in int8");
        return std::nullopt;
      }
      found_.notes.push_back(text(
          "a smaller mix had an error of {:.2e} on the passages that were held out, which weakens the claim", error));
      target = kRetreat * wary(mix);
      least = mix + 1;
    }
  }

  void state_claim(const Errors& searched, const Errors& unseen, double part_of_risk) {
    found_.searched = searched.size();
    found_.search_error = mean_of(searched);
    found_.held_out = unseen.size();
    found_.held_out_error = mean_of(unseen);
    found_.claim =
        claim_of(Metric::kKl, {.errors = passages_.holds_out_repeats ? Errors() : unseen,
                               .worst_searched = std::ranges::max(searched),
                               .budget = options_.max_error,
                               .confidence = options_.confidence,
                               .part_of_risk = part_of_risk,
                               .first_part_of_risk = kFirstPartOfRisk,
                               .samples_for = [](size_t held_out) { return held_out * Passages::kHeldOutOneIn; }});
    if (passages_.holds_out_repeats || (passages_.holds_out_most && !found_.claim.supports_budget)) {
      found_.claim.samples_needed.reset();
      found_.claim.advice =
          passages_.holds_out_repeats
              ? "they only repeat what the plan was tuned on, so give text that does not repeat itself"
              : "more text would not be read; a lower budget gives a lower bound";
    }
  }

  // The mixes that were not tried are interpolated. Past the largest that was, the error falls with the prediction.
  void draw_curve(std::optional<size_t> chosen) {
    estimate_layers();
    found_.curve = {{.bytes = static_cast<double>(plan_bytes(subject_.whole))}};
    for (size_t mix = mixes_.size(); mix-- > 0;) {
      const auto above = measured_.lower_bound(mix);
      if (above != measured_.end() && above->first == mix) {
        found_.curve.push_back({mean_of(above->second), std::nullopt, bytes_of(mix), mix == chosen});
      } else if (mix % (1 + mixes_.size() / kCurvePoints) == 0) {
        const auto& [below, errors] = *std::prev(above);
        const double least = above != measured_.end() ? mixes_[above->first].predicted : 0;
        const double part = (mixes_[mix].predicted - least) / (mixes_[below].predicted - least);
        const double error = std::lerp(above != measured_.end() ? mean_of(above->second) : 0, mean_of(errors), part);
        found_.curve.push_back({error, std::nullopt, bytes_of(mix), false, true});
      }
    }
  }

  void list_kept(const Mix& mix) {
    for (size_t i = 0; i < found_.layers.size(); ++i) {
      const auto& [nodes, options] = found_.layers[i];
      if (!mix.is_high[i]) continue;
      found_.kept.push_back({nodes, kHigh,
                             text("{} alone adds an error of {:.1e} to save {}", kLow, options.back().error,
                                  size_text(options.front().bytes - options.back().bytes))});
    }
  }

  const LanguageSubject& subject_;
  const Passages& passages_;
  const TuneOptions& options_;
  Meter& meter_;
  bool is_fitted_ = !passages_.fitted.empty();  // Until that turns out not to pay.
  RoundedModel rounded_;
  Examiner examiner_;
  Findings found_;
  std::vector<Mix> mixes_;
  bool has_measured_layers_ = false;  // Until then there is only the smallest mix.
  size_t largest_ = 0;                // The last mix that is within the limit on size.
  size_t smallest_bytes_ = 0;
  std::map<size_t, Errors> measured_;  // On the passages that are searched on.
};

}  // namespace

Report tune_language_model(const LanguageSubject& subject, const Passages& passages, const TuneOptions& options,
                           Meter& meter, DeliverPlan deliver) {
  const Findings found = LanguageSearch(subject, passages, options, meter).run(deliver);
  meter.begin("done", 1);
  meter.advance(1, 1);
  return report_of(found);
}

}  // namespace fractile
