#pragma once

#include "fractile/tools.hpp"

namespace fractile {

// Tells the user how far tuning has come.
class Meter {
 public:
  explicit Meter(const TuneOptions& options) : options_(options) {}

  // The stage ends at that fraction of the whole job. One that comes again takes half of what is left.
  void begin(const std::string& stage, double until);
  void advance(double done, double total);
  void finish() const;
  void tell(const std::string& line) const;

 private:
  const TuneOptions& options_;
  Progress progress_;
  double start_ = 0;
  double end_ = 0;
};

}  // namespace fractile
