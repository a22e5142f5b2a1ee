#include "ops/runs.hpp"

#include <algorithm>

#include "kernels/copy/cast.hpp"

namespace fractile {
namespace {

// The axes of a walk, innermost first, with neighbours merged wherever every operand allows it.
struct Walk {
  Shape extents{1};
  std::array<Shape, 3> strides{Shape{1}, Shape{1}, Shape{1}};

  Walk(const Shape& shape, std::initializer_list<Shape> operands) {
    std::array<Shape, 3> full;
    for (size_t i = 0; i < operands.size(); ++i) {
      full[i] = broadcast_strides(operands.begin()[i], dense_strides(operands.begin()[i]), shape.size());
    }
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      bool continues = true;
      for (size_t i = 0; i < operands.size(); ++i) {
        if (extents.back() == 1) strides[i].back() = full[i][axis];
        continues &= full[i][axis] == strides[i].back() * extents.back();
      }
      if (continues) {
        extents.back() *= shape[axis];
        continue;
      }
      extents.push_back(shape[axis]);
      for (size_t i = 0; i < operands.size(); ++i) strides[i].push_back(full[i][axis]);
    }
  }
};

}  // namespace

void convert_run(DType from, const void* source, DType to, void* destination, int64_t count, Overflow overflow) {
  constexpr int64_t kLeastVectorised = 16;
  if (count < kLeastVectorised) return convert(from, source, to, destination, count, overflow);
  kernels::ElementCast(from, to, overflow)
      .run(static_cast<const std::byte*>(source), static_cast<std::byte*>(destination), count);
}

void for_each_run(const Shape& shape, std::initializer_list<Shape> operands, FunctionRef<void(const Run&)> visit,
                  int64_t longest) {
  const int64_t size = shape.product();
  if (size == 0) return;
  const Walk walk(shape, operands);
  Shape index = Shape::filled(walk.extents.size(), 0);
  Run run;
  for (size_t i = 0; i < operands.size(); ++i) run.operands[i].repeats = walk.strides[i][0] == 0;
  const auto move = [&](size_t axis, int64_t steps) {
    index[axis] += steps;
    for (size_t i = 0; i < operands.size(); ++i) run.operands[i].offset += steps * walk.strides[i][axis];
  };
  for (; run.start < size; run.start += run.length) {
    run.length = std::min(longest, walk.extents[0] - index[0]);
    visit(run);
    move(0, run.length);
    for (size_t axis = 0; axis + 1 < index.size() && index[axis] == walk.extents[axis]; ++axis) {
      move(axis, -walk.extents[axis]);
      move(axis + 1, 1);
    }
  }
}

}  // namespace fractile
