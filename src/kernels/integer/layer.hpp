#pragma once

#include <memory>

#include "kernels/integer/filter.hpp"

namespace fractile::kernels {

// An IntegerProblem with its tiles fixed. It holds no tensor in wider elements than it came in, only a band of one.
class IntegerLayer {
 public:
  virtual ~IntegerLayer() = default;

  virtual double estimate_ns() const = 0;
  virtual size_t workspace_bytes() const = 0;  // A multiple of kAlignment.
  virtual void run(const IntegerArguments& arguments, void* workspace) const = 0;
};

std::unique_ptr<const IntegerLayer> make_integer_layer(const IntegerProblem& problem, Threads threads);

// For make_integer_layer().
std::unique_ptr<const IntegerLayer> make_depthwise_layer(const IntegerProblem& problem, Threads threads);

}  // namespace fractile::kernels
