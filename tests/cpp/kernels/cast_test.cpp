#include "kernels/copy/cast.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "base/text.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile::kernels {
namespace {

// Both sides are a byte off their alignment.
void expect_bits_of_convert(DType from, DType to, const std::vector<double>& values) {
  constexpr int64_t kCount = 1100;
  std::vector<std::byte> source(1 + kCount * size_of(from));
  for (int64_t i = 0; i < kCount; ++i)
    convert(DType::kFloat64, &values[i % values.size()], from, &source[1 + i * size_of(from)], 1);
  std::vector<std::byte> expected(1 + kCount * size_of(to));
  convert(from, &source[1], to, &expected[1], kCount);
  const Isa before = active_isa();
  for (Isa isa : supported_isas()) {
    set_active_isa(isa);
    std::vector<std::byte> got(expected.size());
    ElementCast(from, to, Overflow::kInfinity).run(&source[1], &got[1], kCount);
    EXPECT_TRUE(got == expected) << text("{} to {} on {}", from, to, isa);
  }
  set_active_isa(before);
}

TEST(ElementCast, GivesTheBitsOfTheReferenceForEachPair) {
  using enum DType;
  const DType all[] = {kBool,   kUInt8, kInt8,    kUInt16,   kInt16,   kUInt32, kInt32,
                       kUInt64, kInt64, kFloat16, kBFloat16, kFloat32, kFloat64};
  for (DType from : all) {
    for (DType to : all) {
      expect_bits_of_convert(from, to,
                             {0, -0.0, 0.9, -0.9, 1, -1, 127.5, 255.9, 256, -129, 2049, 65519, 65520, 16777217, -2e9});
      expect_bits_of_convert(from, to,
                             {3, NAN, INFINITY, -INFINITY, 0x1p31, -0x1p31, 4e9, 0x1p53, 0x1p63, -1e19, 1e300});
    }
  }
}

}  // namespace
}  // namespace fractile::kernels
