#pragma once

#include <atomic>

#include "ir/graph.hpp"

namespace fractile {

// An operator that draws random numbers. It counts its evaluations, so that with a seed of its own it gives new
// numbers in each run and iteration, and the same series in each session.
class DrawingOp : public Op {
 public:
  // Has each such node of `variant` go on with the series of its namesake in `original`. Call it before `variant` runs.
  friend void share_draws(const Graph& original, const Graph& variant);

 protected:
  // The number of earlier calls. Any thread may call it.
  std::uint64_t next_draw() const { return draws_->fetch_add(1, std::memory_order_relaxed); }

 private:
  mutable std::shared_ptr<std::atomic<std::uint64_t>> draws_ = std::make_shared<std::atomic<std::uint64_t>>(0);
};

void share_draws(const Graph& original, const Graph& variant);

}  // namespace fractile
