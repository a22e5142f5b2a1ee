#include "kernels/copy/strided_copy.hpp"

#include <cstring>

#include "base/text.hpp"
#include "kernels/copy_support.hpp"

namespace fractile::kernels {
namespace {

using namespace copy_support;

struct View {
  Shape strides;
  int64_t offset = 0;
  int64_t span = 1;
};

// A transposed slice of some larger tensor. A source may also be reversed or broadcast.
View random_view(Dice& dice, const Shape& shape, bool is_source) {
  Shape order;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) order.insert(dice.roll(0, 1) * dice.roll(0, axis), axis);
  View view{shape};
  for (int64_t axis : order) {
    const int64_t step = dice.pick({1, 1, 1, 1, 1, 1, 2, is_source ? 0 : 1, is_source ? -1 : 1});
    view.strides[axis] = view.span * step;
    if (step < 0) view.offset += (shape[axis] - 1) * view.span;
    view.span *= std::max<int64_t>(shape[axis] * std::abs(step), 1) + dice.pick({0, 0, 0, 1});
  }
  return view;
}

void expect_copies(Dice& dice, const Shape& shape, int64_t bytes, const View& from, const View& to) {
  // The odd byte in front misaligns both sides.
  const Bytes source = dice.bytes(1 + from.span * bytes);
  const Bytes before = dice.bytes(1 + to.span * bytes + 64);
  const std::uint8_t* origin = source.data() + 1 + from.offset * bytes;
  Bytes expected = before;
  Shape index = Shape::filled(shape.size(), 0);
  do {
    std::memcpy(&expected[1 + offset_of(index, to.strides) * bytes], origin + offset_of(index, from.strides) * bytes,
                bytes);
  } while (next_index(index, shape));
  on_each_isa([&] {
    Bytes actual = before;
    StridedCopy(shape, bytes, from.strides, to.strides, Threads(dice.pick({1, 3}))).run(origin, actual.data() + 1);
    EXPECT_TRUE(actual == expected) << text("{} of {} bytes from {} to {}", shape, bytes, from.strides, to.strides);
  });
}

TEST(StridedCopy, MatchesAPlainLoopOnRandomViews) {
  Dice dice;
  for (int trial = 0; trial < 1000; ++trial) {
    Shape shape;
    for (int64_t rank = dice.roll(0, 5); rank > 0 && shape.product() < 600; --rank) {
      shape.push_back(dice.pick({1, 2, 3, 4, 7, 8, 16, 17, 33, 70}));
    }
    const int64_t bytes = dice.pick({1, 2, 4, 8, 3, 16});
    const View from = random_view(dice, shape, true);
    expect_copies(dice, shape, bytes, from, random_view(dice, shape, false));
  }
}

TEST(StridedCopy, TransposesAndFillsAroundEachVectorAndTileEdge) {
  Dice dice;
  for (int64_t bytes : {1, 2, 4, 8}) {
    for (int64_t rows : {2, 5, 8, 15, 16, 17, 32, 33, 129}) {
      for (int64_t columns : {2, 4, 9, 16, 31, 32, 33, 257}) {
        const View dense{{columns, 1}, 0, rows * columns};
        expect_copies(dice, {rows, columns}, bytes, {{1, rows}, 0, rows * columns}, dense);
        expect_copies(dice, {rows, columns}, bytes, {{1, 0}, 0, rows}, dense);
      }
    }
  }
}

TEST(StridedCopy, SplitsRowsThatAreLongerThanATile) {
  Dice dice;
  expect_copies(dice, {3, 20001}, 4, {{20005, 1}, 0, 60015}, {{20001, 1}, 0, 60003});
}

TEST(StridedCopy, TouchesNothingOfAnEmptyTensor) {
  float untouched = 1;
  StridedCopy({3, 0}, 4, {0, 1}, {0, 1}, Threads(2)).run(nullptr, &untouched);
  EXPECT_EQ(untouched, 1);
}

}  // namespace
}  // namespace fractile::kernels
