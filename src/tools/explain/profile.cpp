#include "tools/explain/profile.hpp"

#include <algorithm>
#include <cmath>

#include "tools/steps.hpp"

namespace fractile {
namespace {

std::vector<TensorView> shapes_of(const std::vector<SlotId>& slots, const Frame& frame) {
  std::vector<Operand> operands;
  for (SlotId slot : slots) operands.push_back(frame.operand(slot));
  return views_of(operands);
}

}  // namespace

double seconds_of(FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double percentile(std::span<const double> sorted, double fraction) {
  return sorted[std::max<size_t>(1, static_cast<size_t>(std::ceil(fraction * static_cast<double>(sorted.size())))) - 1];
}

double Profiler::Row::median_seconds() const {
  std::vector<double> sorted = seconds;
  std::sort(sorted.begin(), sorted.end());
  return percentile(sorted, 0.5);
}

void Profiler::start_run() {
  ++runs_;
  spans_.clear();
  open_.clear();
  for (Row& row : rows_) {
    row.seconds.push_back(0);
    row.flops = 0;
  }
  run_start_ = Clock::now();
}

void Profiler::before(const KernelInfo& /*step*/, const Frame& /*frame*/) { open_.push_back({Clock::now()}); }

void Profiler::after(const KernelInfo& step, const Frame& frame) {
  const auto seconds_between = [](Clock::time_point a, Clock::time_point b) {
    return std::chrono::duration<double>(b - a).count();
  };
  const Open open = open_.back();
  const double seconds = seconds_between(open.start, Clock::now());
  open_.pop_back();
  const std::vector<TensorView> inputs = shapes_of(step.inputs, frame);
  std::vector<TensorView> outputs = shapes_of(step.outputs, frame);
  const auto [found, is_new] = row_of_.try_emplace(&step, rows_.size());
  if (is_new) {
    std::vector<Shape> shapes;
    for (size_t i = 0; i < std::min<size_t>(inputs.size(), 2); ++i) shapes.push_back(inputs[i].shape);
    rows_.push_back({&step, name_of(frame.plan(), step), text("{} -> {}", join(shapes, " "), outputs[0].shape), 0,
                     std::vector<double>(runs_)});
  }
  Row& row = rows_[found->second];
  row.seconds.back() += seconds - open.inner_seconds;
  if (step.role == KernelInfo::Role::kNode) row.flops += step.node->op().flops(Evaluation(inputs, outputs));
  spans_.push_back({found->second, seconds_between(run_start_, open.start), seconds});
  if (!open_.empty()) open_.back().inner_seconds += seconds_between(open.start, Clock::now());
}

}  // namespace fractile
