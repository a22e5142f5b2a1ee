#include "tools/tune/meter.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace fractile {

void Meter::begin(const std::string& stage, double until) {
  start_ = end_;
  end_ = until > start_ ? until : (start_ + 1) / 2;
  progress_.stage = stage;
  tell(stage);
  advance(0, 1);
}

void Meter::advance(double done, double total) {
  progress_.fraction = std::max(progress_.fraction, start_ + (end_ - start_) * std::min(done / total, 1.0));
  if (options_.on_advance) options_.on_advance(progress_);
}

void Meter::finish() const {
  if (options_.on_advance) options_.on_advance({"done", 1});
}

void Meter::tell(const std::string& line) const {
  if (options_.on_progress) options_.on_progress(line);
}

std::string ProgressBar::show(const Progress& progress) {
  constexpr int kWidth = 24;
  const auto percent_of = [](const Progress& one) {
    return static_cast<int>(100 * std::clamp(one.fraction, 0.0, 1.0));
  };
  const int percent = percent_of(progress);
  if (progress.stage == shown_.stage && percent < percent_of(shown_) + (is_terminal_ ? 1 : 10)) return "";
  shown_ = progress;
  if (!is_terminal_) return text("{:3}% {}\n", percent, progress.stage);
  return text("\r[{:.<{}}] {:3}% {}\033[K", std::string(percent * kWidth / 100, '#'), kWidth, percent, progress.stage);
}

std::string ProgressBar::clear() const { return is_terminal_ ? "\r\033[K" : ""; }

}  // namespace fractile
