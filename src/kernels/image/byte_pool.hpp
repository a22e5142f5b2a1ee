#pragma once

#include "kernels/image/pool.hpp"

namespace fractile::kernels {

// The maximum over windows of dense images of uint8 or int8. It copies each row with its padding, so keep that narrow.
class BytePool {
 public:
  // to[i] is the largest of first[i + t * stride] for t < taps.
  using Routine = void (*)(const std::byte* first, int64_t taps, int64_t stride, int64_t count, std::byte* to);

  BytePool(const PoolProblem& problem, bool is_signed, Threads threads);
  static double estimate_ns(const PoolProblem& problem);  // On one thread.

  size_t workspace_bytes() const { return threads_.count() * 2 * line_bytes_; }
  void run(const void* input, void* output, void* workspace) const;

 private:
  void pool_row(const std::byte* plane, int64_t y, std::byte* line, std::byte* to) const;

  PoolProblem problem_;
  int lowest_;
  int64_t line_bytes_;
  std::vector<int64_t> starts_;  // Of each window in a padded row.
  Threads threads_;
  Routine routine_;
};

}  // namespace fractile::kernels
