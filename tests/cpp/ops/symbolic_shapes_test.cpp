#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "ops/builder.hpp"
#include "ops/tensor/view.hpp"

namespace fractile {
namespace {

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr int64_t kMin = std::numeric_limits<int64_t>::min();

class SymbolicShapes : public testing::Test {
 protected:
  Value* data(Dims shape) { return graph_.add_input("x", {DType::kFloat32, std::move(shape)}); }

  // A list of integers as shape arithmetic leaves it.
  Value* list(const Dims& values) {
    if (std::all_of(values.begin(), values.end(), [](const Dim& value) { return value.is_constant(); })) {
      return builder_.constant(make_tensor({std::ssize(values)}, integers(values)));
    }
    Value* input = fed(std::ssize(values));
    input->fact.values = values;
    return input;
  }

  // A list that only a run gives.
  Value* fed(int64_t length) { return graph_.add_input("list", {DType::kInt64, Dims{length}}); }

  Value* add(std::string_view op, const Values& inputs, Attributes attributes = {}) {
    return builder_.add(op, inputs, std::move(attributes));
  }
  Dims reshaped(const Dims& from, const Dims& to) { return add("Reshape", {data(from), list(to)})->shape(); }
  Dim sliced(const Dim& extent, const Dim& start, const Dim& end, int64_t step = 1) {
    return add("Slice", {data({extent}), list({start}), list({end}), nullptr, list({step})})->shape()[0];
  }

  static std::vector<int64_t> integers(const Dims& dims) {
    const Shape shape = concrete(dims);
    return {shape.begin(), shape.end()};
  }
  static bool is_open(const Dim& dim) { return to_string(dim).starts_with('?'); }

  Graph graph_;
  Builder builder_{graph_, Provenance()};
  const Dim n_ = Dim::symbol("N", 2);
  const Dim s_ = Dim::symbol("S", 9);
};

// Walks the axis as the specification of Slice words it.
int64_t count_by_walking(int64_t extent, int64_t start, int64_t end, int64_t step) {
  if (extent == 0) return 0;
  start = std::clamp<int64_t>(start < 0 ? start + extent : start, 0, step > 0 ? extent : extent - 1);
  end = std::clamp<int64_t>(end < 0 ? end + extent : end, step > 0 ? 0 : -1, step > 0 ? extent : extent - 1);
  int64_t count = 0;
  for (int64_t i = start; step > 0 ? i < end : i > end; i += step) ++count;
  return count;
}

TEST_F(SymbolicShapes, AnExportedChainGivesAnExactShape) {
  Value* x = data({n_, s_, 768});
  const auto extent = [&](int64_t axis) {
    Value* index = builder_.constant(make_tensor<int64_t>({}, {axis}));
    return add("Unsqueeze", {add("Gather", {add("Shape", {x}), index}), list({0})});
  };
  Value* target = add("Concat", {extent(0), extent(-2), list({-1, 64})}, {{"axis", 0}});
  EXPECT_EQ(to_string(add("Reshape", {x, target})->shape()), "[N,S,12,64]");
  EXPECT_EQ(to_string(add("ConstantOfShape", {add("Shape", {x}, {{"end", -1}})})->shape()), "[N,S]");
  EXPECT_EQ(to_string(add("Expand", {data({1, 1, 5}), add("Concat", {extent(1), list({1})}, {{"axis", 0}})})->shape()),
            "[1,S,5]");
  EXPECT_EQ(to_string(*add("Size", {x})->fact.values), "[768*N*S]");
}

TEST_F(SymbolicShapes, ContentsPassThroughThePadsOfAnExport) {
  Value* pairs = add("Reshape", {list({1, s_, n_, 4}), list({-1, 2})});
  Value* reversed = add("Slice", {pairs, list({-1}), list({kMin}), list({0}), list({-1})});
  Value* pads = add("Reshape", {add("Transpose", {reversed}), list({-1})});
  EXPECT_EQ(to_string(*pads->fact.values), "[N,1,4,S]");
  EXPECT_EQ(add("Pad", {data({3, s_}), pads})->shape(), (Dims{n_ + 7, 2 * s_ + 1}));
  EXPECT_EQ(to_string(*builder_.add_multi("Split", {pads}, {}, 2)[1]->fact.values), "[4,S]");
}

TEST_F(SymbolicShapes, ReshapeResolvesZeroAndMinusOne) {
  EXPECT_EQ(reshaped({n_, s_, 6}, {-1, 6}), (Dims{n_ * s_, 6}));
  EXPECT_EQ(reshaped({n_ * s_, 6}, {n_, s_, 6}), (Dims{n_, s_, 6}));
  EXPECT_EQ(reshaped({n_, s_, 6}, {0, 0, 2, -1}), (Dims{n_, s_, 2, 3}));
  EXPECT_EQ(reshaped({n_, s_ - 2, 6}, {s_ - 2, -1}), (Dims{s_ - 2, 6 * n_}));
}

TEST_F(SymbolicShapes, ReshapeDoesNotTrustAnEntryThatMayBeAnInstruction) {
  // S = 0 would copy the input's extent, and S - 1 = -1 would infer it.
  EXPECT_EQ(reshaped({n_, 4}, {s_, 4})[0], n_);
  EXPECT_EQ(reshaped({n_, 4}, {4, 1, s_ - 1})[2], n_);
  EXPECT_TRUE(is_open(reshaped({n_, 4}, {s_, -1})[0]));
}

TEST_F(SymbolicShapes, CommonSlicesKeepTheirSimplestForm) {
  for (const Dim& extent : {s_, s_ - 2}) {
    EXPECT_EQ(sliced(extent, 0, kMax), extent);
    EXPECT_EQ(sliced(extent, 0, extent), extent);
    EXPECT_EQ(sliced(extent, -1, kMin, -1), extent);
    EXPECT_EQ(sliced(extent, 1, kMax), sliced(extent, 0, -1));
    EXPECT_EQ(sliced(extent, -1, kMax), min(extent, 1));
  }
  EXPECT_EQ(sliced(n_ + s_, n_, kMax), s_);
  EXPECT_EQ(sliced(2 * s_, 0, kMax, 2), s_);
  EXPECT_EQ(sliced(512, 0, s_), min(s_, 512));
}

TEST_F(SymbolicShapes, ASymbolicSliceIsRightAtEveryExtent) {
  const Dims bounds{0, 1, 3, -1, -2, -4, kMax, kMin, s_, n_, n_ + 1, -1 - n_, 0 - n_, n_ - 2, s_ - n_};
  int64_t checked = 0;
  const auto check = [&](const Dim& extent, const Dim& start, const Dim& end, int64_t step) {
    const Dim count = sliced(extent, start, end, step);
    for (int64_t run = 0; run < 12 && !is_open(count); ++run) {
      const auto at = [&](const Dim& dim) {
        return dim.substitute([&](const std::string& name) { return Dim(name == "N" ? run % 3 * 2 : run / 3); })
            .value();
      };
      ASSERT_EQ(at(count), count_by_walking(at(extent), at(start), at(end), step))
          << text("{}[{}:{}:{}] is {} at N = {}, S = {}", extent, start, end, step, count, at(n_), at(s_));
      ++checked;
    }
  };
  for (const Dim& start : bounds) {
    for (const Dim& end : bounds) {
      for (int64_t step : {1, 2, -1, -3}) {
        for (const Dim& extent : {s_, Dim(3)}) check(extent, start, end, step);
      }
    }
  }
  EXPECT_GT(checked, 10'000);
}

TEST_F(SymbolicShapes, TheRankFollowsFromTheLengthsOfLists) {
  Value* x = data({n_, 1, 6});
  EXPECT_EQ(add("Reshape", {x, fed(4)})->rank(), 4);
  EXPECT_EQ(add("Squeeze", {x, fed(1)})->rank(), 2);
  EXPECT_EQ(add("Unsqueeze", {x, fed(2)})->rank(), 5);
  EXPECT_EQ(add("Expand", {x, fed(4)})->rank(), 4);
  EXPECT_EQ(add("Pad", {x, fed(6)})->rank(), 3);
  EXPECT_EQ(add("Tile", {x, fed(3)})->rank(), 3);
  EXPECT_FALSE(add("Squeeze", {x})->fact.shape);
  const Dims shape = add("Slice", {x, fed(1), fed(1), list({2})})->shape();
  EXPECT_EQ(shape[0], n_);
  EXPECT_TRUE(is_open(shape[2]));
}

TEST_F(SymbolicShapes, AnElementOfASplitKeepsItsShape) {
  Value* parts = add("SplitToSequence", {data({n_, 7}), builder_.scalar(3, DType::kInt64)}, {{"axis", 1}});
  EXPECT_EQ(add("SequenceAt", {parts, builder_.scalar(-1, DType::kInt64)})->shape(), (Dims{n_, 1}));
}

std::vector<int64_t> offsets(const Shape& shape, const Shape& strides) {
  std::vector<int64_t> all;
  Shape index = Shape::filled(shape.size(), 0);
  do {
    all.push_back(offset_of(index, strides));
  } while (next_index(index, shape));
  return all;
}

// The only strides that could give `visited`: those of the first step along each axis.
Shape first_steps(const Shape& shape, const std::vector<int64_t>& visited) {
  Shape strides = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] = shape[axis] > 1 ? visited[strides[axis]] : 0;
  return strides;
}

TEST(Reshaping, GivesAViewExactlyWhenStridesCanExpressIt) {
  const Shape from{2, 1, 3, 4};
  const std::vector<Shape> layouts{{12, 12, 4, 1}, {24, 7, 8, 2}, {20, 0, 4, 1},    {15, 1, 5, 1}, {1, 9, 2, 6},
                                   {0, 0, 0, 1},   {0, 5, 0, 0},  {-12, 1, -4, -1}, {3, 3, 1, 6}};
  const std::vector<Shape> targets{{24}, {6, 4}, {2, 12}, {4, 6}, {3, 2, 4}, {2, 3, 2, 2}, {1, 2, 6, 1, 2, 1}, {8, 3}};
  for (const Shape& strides : layouts) {
    for (const Shape& to : targets) {
      const TensorView input{DType::kFloat32, from};
      TensorView output{DType::kFloat32, to};
      const std::optional<Strided> view = Reshape().view(strides, Evaluation({&input, 1}, {&output, 1}), 0);
      const std::vector<int64_t> expected = offsets(from, strides);
      SCOPED_TRACE(text("strides {} to shape {}", strides, to));
      ASSERT_EQ(view.has_value(), offsets(to, first_steps(to, expected)) == expected);
      if (view) {
        EXPECT_EQ(offsets(to, view->strides), expected);
      }
    }
  }
}

}  // namespace
}  // namespace fractile
