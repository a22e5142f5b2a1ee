#pragma once

#include <chrono>
#include <unordered_map>

#include "runtime/observer.hpp"

namespace fractile {

// Times each step over any number of runs. The time of a loop or a branch leaves out that of its steps.
class Profiler final : public Observer {
 public:
  struct Row {
    const KernelInfo* step;
    std::string name;
    std::string shapes;
    double flops = 0;             // In the latest run.
    std::vector<double> seconds;  // By run.

    double median_seconds() const;
  };
  struct Span {
    size_t row;
    double start_seconds;
    double seconds;
  };

  void start_run();
  void before(const KernelInfo& step, const Frame& frame) override;
  void after(const KernelInfo& step, const Frame& frame) override;

  const std::vector<Row>& rows() const { return rows_; }     // In the order in which they first ended.
  const std::vector<Span>& spans() const { return spans_; }  // Of the latest run.

 private:
  using Clock = std::chrono::steady_clock;
  struct Open {
    Clock::time_point start;
    double inner_seconds = 0;
  };

  std::vector<Row> rows_;
  std::unordered_map<const KernelInfo*, size_t> row_of_;
  std::vector<Span> spans_;
  std::vector<Open> open_;
  Clock::time_point run_start_;
  size_t runs_ = 0;
};

double seconds_of(FunctionRef<void()> work);

// Of sorted values, by the nearest rank.
double percentile(std::span<const double> sorted, double fraction);

}  // namespace fractile
