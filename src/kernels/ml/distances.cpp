#include "kernels/ml/distances.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ml/distances.cpp"
#include "kernels/cpu/each_target-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

using std::int64_t;

// The last vector has `last_lanes` points.
template <int kRows, int kVectors, bool kIsWhole>
HWY_INLINE void distance_tile(const float* x, int64_t features, const float* points, int64_t count, float* y,
                              int64_t last_lanes) {
  Floats sums[kRows * kVectors];
  FRACTILE_UNROLL
  for (Floats& sum : sums) sum = zeros();
  for (int64_t feature = 0; feature < features; ++feature, points += count) {
    FRACTILE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Floats point = kIsWhole ? load(points + v * kLanes) : load_first(points, last_lanes);
      FRACTILE_UNROLL
      for (int64_t row = 0; row < kRows; ++row) {
        const Floats difference = hn::Sub(splat(x[row * features + feature]), point);
        add_product(sums[row * kVectors + v], difference, difference);
      }
    }
  }
  FRACTILE_UNROLL
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    float* to = y + i / kVectors * count + i % kVectors * kLanes;
    kIsWhole ? store(sums[i], to) : store_first(sums[i], to, last_lanes);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void distance_rows(const float* x, int64_t features, const float* points, int64_t count, float* y) {
  constexpr int64_t kWidth = int64_t{kVectors} * kLanes;
  int64_t first = 0;
  for (; first + kWidth <= count; first += kWidth)
    distance_tile<kRows, kVectors, true>(x, features, points + first, count, y + first, kLanes);
  for (; first < count; first += kLanes)
    distance_tile<kRows, 1, false>(x, features, points + first, count, y + first,
                                   std::min<int64_t>(kLanes, count - first));
}

}  // namespace

void squared_distances(const float* x, int64_t rows, int64_t features, const float* points, int64_t count, float* y) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) distance_rows<4, 2>(x + row * features, features, points, count, y + row * count);
  for (; row < rows; ++row) distance_rows<1, 4>(x + row * features, features, points, count, y + row * count);
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

SquaredDistances squared_distances_routine() { return FRACTILE_DISPATCH(squared_distances); }

}  // namespace fractile::kernels
#endif
