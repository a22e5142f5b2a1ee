#include <gtest/gtest.h>

#include <cmath>

#include "base/tensor.hpp"

namespace fractile {
namespace {

using enum DType;

double through(DType dtype, double value, Overflow overflow = Overflow::kInfinity) {
  return to_vector<double>(converted(make_tensor<double>({}, {value}), dtype, overflow))[0];
}

TEST(Convert, RoundsToNearestEven) {
  EXPECT_EQ(through(kFloat16, 2049), 2048);
  EXPECT_EQ(through(kFloat16, 2051), 2052);
  EXPECT_EQ(through(kFloat16, 0x1p-25), 0);
  EXPECT_EQ(through(kFloat16, 0x1.01p-25), 0x1p-24);
  EXPECT_EQ(through(kBFloat16, 257), 256);
  EXPECT_EQ(through(kFloat8E4M3FN, 19), 20);
  EXPECT_EQ(through(kFloat4E2M1, 5), 4);
}

TEST(Convert, OverflowsOrSaturates) {
  EXPECT_EQ(through(kFloat16, 65519), 65504);
  EXPECT_EQ(through(kFloat16, -65520), -INFINITY);
  EXPECT_EQ(through(kFloat16, INFINITY, Overflow::kSaturate), 65504);
  EXPECT_TRUE(std::isnan(through(kFloat16, NAN, Overflow::kSaturate)));
  EXPECT_TRUE(std::isnan(through(kFloat8E4M3FN, 500)));
  EXPECT_EQ(through(kFloat8E4M3FN, 500, Overflow::kSaturate), 448);
}

TEST(Convert, TruncatesAndWrapsIntegers) {
  EXPECT_EQ(through(kInt32, -2.9), -2);
  EXPECT_EQ(through(kInt64, NAN), 0);
  EXPECT_EQ(through(kBool, 0.1), 1);
  EXPECT_EQ(to_vector<int>(make_tensor<int>({3}, {7, 8, -9}, kInt4)), std::vector({7, -8, 7}));
  const std::vector<int64_t> beyond_double = {(int64_t{1} << 60) + 1};
  EXPECT_EQ(to_vector<int64_t>(make_tensor({1}, beyond_double, kUInt64)), beyond_double);
}

}  // namespace
}  // namespace fractile
