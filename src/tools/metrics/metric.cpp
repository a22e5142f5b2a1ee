#include "tools/metrics/metric.hpp"

#include <array>

#include "base/error.hpp"
#include "base/spelling.hpp"

namespace fractile {

Metric metric_named(std::string_view name) {
  std::string word = plain_word(name);
  std::erase_if(word, [](char c) { return c == '_' || c == ' '; });
  for (const Metric metric : {Metric::kL2, Metric::kCosine, Metric::kTop1, Metric::kAccuracy, Metric::kKl}) {
    if (word == to_string(metric)) return metric;
  }
  throw invalid_argument("unknown metric \"{}\": expected l2, cosine, top1, accuracy or kl", name);
}

Metric metric_of(const TuneOptions& options) {
  const bool has_function = options.metric || options.set_metric;
  if ((options.metric && options.set_metric) || (has_function && !options.metric_name.empty()))
    throw invalid_argument("several metrics were given: give a name or one function");
  if (has_function && !options.metric_output.empty())
    throw invalid_argument("a function takes all the outputs, so none can be named for it");
  if (has_function) return options.metric ? Metric::kFunction : Metric::kSetFunction;
  return options.metric_name.empty() ? Metric::kL2 : metric_named(options.metric_name);
}

std::string to_string(Metric metric) {
  constexpr std::array kNames{"l2", "cosine", "top1", "accuracy", "kl", "function", "function"};
  return kNames[static_cast<size_t>(metric)];
}

Pooling pooling_of(Metric metric) {
  if (metric == Metric::kTop1 || metric == Metric::kAccuracy) return Pooling::kShare;
  if (metric == Metric::kKl) return Pooling::kMean;
  return metric == Metric::kSetFunction ? Pooling::kWhole : Pooling::kWorst;
}

double power_of(Metric metric) { return metric == Metric::kCosine || metric == Metric::kKl ? 2 : 1; }

std::string error_text(Metric metric, double error) {
  return pooling_of(metric) == Pooling::kShare ? percent_text(error) : text("{:.2e}", error);
}

std::string percent_text(double share) { return text("{:.3g}%", 100 * share); }

}  // namespace fractile
