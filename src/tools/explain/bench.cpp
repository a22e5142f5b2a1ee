#include "tools/explain/bench.hpp"

#include <algorithm>
#include <random>

#include "base/io/json.hpp"
#include "base/platform/file_writer.hpp"
#include "base/platform/system.hpp"
#include "kernels/cpu/isa.hpp"
#include "tools/explain/profile.hpp"
#include "tools/steps.hpp"
#include "tools/wording.hpp"

namespace fractile {
namespace {

constexpr size_t kLeastRuns = 5;
constexpr size_t kMostProfiledRuns = 200;

std::vector<double> sorted_latencies(FunctionRef<void()> run, const BenchOptions& options) {
  std::vector<double> latencies;
  double total = 0;
  while (options.runs > 0 ? std::ssize(latencies) < options.runs
                          : total < options.seconds || latencies.size() < kLeastRuns) {
    total += latencies.emplace_back(seconds_of(run));
  }
  std::sort(latencies.begin(), latencies.end());
  return latencies;
}

Json profile_table(const Profiler& profiler, std::string& lines) {
  double total = 0;
  for (const Profiler::Row& row : profiler.rows()) total += row.median_seconds();
  Json rows = Json::array();
  std::map<std::string, double> by_kernel;
  lines += text("{:>9} {:>6} {:>9} {:>8}  {:<26} {}\n", "median", "share", "predicted", "GFLOP/s", "kernel", "node");
  for (const Profiler::Row& row : profiler.rows()) {
    const double seconds = row.median_seconds();
    const double gflops = seconds > 0 ? row.flops / seconds * 1e-9 : 0;
    const Signature& signature = row.step->signature;
    rows.push_back({{"name", row.name},
                    {"op", op_of(*row.step)},
                    {"provider", row.step->signature.provider},
                    {"kernel", signature.name},
                    {"shapes", row.shapes},
                    {"time_us", seconds * 1e6},
                    {"predicted_us", signature.cost_ns / 1e3},
                    {"gflops", gflops}});
    by_kernel[text("{} {}", kernel_of(*row.step), op_of(*row.step))] += seconds;
    if (seconds < total * 1e-4) continue;
    lines += text("{:>9} {:>5.1f}% {:>9} {:>8}  {:<26} {} \"{}\" {}\n", duration_text(seconds), 100 * seconds / total,
                  duration_text(signature.cost_ns * 1e-9), gflops > 0 ? text("{:.1f}", gflops) : "",
                  kernel_of(*row.step), op_of(*row.step), printable(row.name), row.shapes);
  }
  std::vector<std::pair<double, std::string>> totals;
  for (const auto& [kernel, seconds] : by_kernel) totals.emplace_back(seconds, kernel);
  std::sort(totals.rbegin(), totals.rend());
  lines += "\nby kernel\n";
  for (const auto& [seconds, kernel] : totals) {
    if (seconds >= total * 1e-3)
      lines += text("{:>9} {:>5.1f}%  {}\n", duration_text(seconds), 100 * seconds / total, printable(kernel));
  }
  lines += "\npredictions are for one thread, at the shapes that kernels were chosen for\n";
  return rows;
}

void write_trace(const std::string& path, const Profiler& profiler) {
  Json events = Json::array();
  for (const auto& [index, start_seconds, seconds] : profiler.spans()) {
    const Profiler::Row& row = profiler.rows()[index];
    events.push_back({{"name", row.name},
                      {"cat", op_of(*row.step)},
                      {"ph", "X"},
                      {"ts", start_seconds * 1e6},
                      {"dur", seconds * 1e6},
                      {"pid", 1},
                      {"tid", row.step->stream + 1},
                      {"args", {{"kernel", kernel_of(*row.step)}, {"shapes", row.shapes}}}});
  }
  write_file(path, dump({{"traceEvents", events}}));
}

Tensor made_up(DType dtype, const Shape& shape, std::minstd_rand& random) {
  const size_t count = checked_bytes(shape, 1);
  if (dtype == DType::kString) return Tensor::of_strings(shape, std::vector<std::string_view>(count, "1"));
  std::vector<float> values(count, 1);
  if (is_float(dtype))
    std::generate(values.begin(), values.end(), [&] { return std::uniform_real_distribution<float>()(random); });
  return make_tensor(shape, values, dtype);
}

}  // namespace

bool make_up_inputs(const Plan& plan, std::span<Data> inputs) {
  bool has_made_any = false;
  std::minstd_rand random;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const Fact& fact = plan.slots[plan.inputs[i]].type;
    if (!inputs[i].is_none() || !(fact.is_map() || (fact.is_tensor() && fact.shape))) continue;
    inputs[i] = fact.is_map() ? Data(Map{made_up(fact.key_dtype, {1}, random), made_up(fact.dtype, {1}, random)})
                              : Data(made_up(fact.dtype, typical_shape(fact), random));
    has_made_any = true;
  }
  return has_made_any;
}

Report bench(const BenchSubject& subject, FunctionRef<void(Observer*)> run, const BenchOptions& options) {
  if (options.runs < 0 || !(options.seconds >= 0))
    throw invalid_argument("the runs and the seconds must not be negative");
  const auto run_unobserved = [&] { run(nullptr); };
  const double first_seconds = seconds_of(run_unobserved);
  const std::vector<double> latencies = sorted_latencies(run_unobserved, options);
  const size_t peak_bytes = peak_resident_bytes();
  const std::string isa = to_string(kernels::active_isa());
  Json json{{"target", subject.program.target.name}, {"isa", isa},
            {"threads", subject.threads.count()},    {"runs", latencies.size()},
            {"load_ms", subject.load_seconds * 1e3}, {"first_run_ms", first_seconds * 1e3},
            {"peak_memory_bytes", peak_bytes}};
  std::string lines;
  if (options.profile || !options.trace.empty()) {
    Profiler profiler;
    for (size_t i = 0; i < std::min(latencies.size(), kMostProfiledRuns); ++i) {
      profiler.start_run();
      run(&profiler);
    }
    if (options.profile) json["profile"] = profile_table(profiler, lines);
    if (!options.trace.empty()) write_trace(options.trace, profiler);
  }
  const Plan& plan = subject.program.plan;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    if (subject.inputs[i].is_tensor())
      lines += text("input    {} {}\n", printable(plan.slots[plan.inputs[i]].name), subject.inputs[i].tensor());
  }
  lines += text("target   {} ({}), threads {}, runs {}\nlatency", subject.program.target.name, isa,
                subject.threads.count(), latencies.size());
  for (const auto& [label, fraction] :
       {std::pair{"min", 0.0}, {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1.0}}) {
    json["latency_ms"][label] = percentile(latencies, fraction) * 1e3;
    lines += text("  {} {}", label, duration_text(percentile(latencies, fraction)));
  }
  lines += text("\nload     {}, first run {}\nmemory   {} at the peak\n", duration_text(subject.load_seconds),
                duration_text(first_seconds), size_text(static_cast<double>(peak_bytes)));
  return {lines, dump(json)};
}

}  // namespace fractile
