// Plain loops, which the compiler vectorises for the baseline instruction set.
#include "kernels/vector/integers.hpp"

#include <algorithm>
#include <functional>

namespace fractile::kernels {
namespace {

template <class T, auto kFunction>
void map(const IntegerRun& run) {
  const auto* a = static_cast<const T*>(run.operands[0]);
  const auto* b = static_cast<const T*>(run.operands[1]);
  auto* output = static_cast<decltype(kFunction(*a, *b))*>(run.output);
  if (run.repeats[0] && run.repeats[1]) {
    std::fill_n(output, run.length, kFunction(*a, *b));
  } else if (run.repeats[0]) {
    std::transform(b, b + run.length, output, [first = *a](T second) { return kFunction(first, second); });
  } else if (run.repeats[1]) {
    std::transform(a, a + run.length, output, [second = *b](T first) { return kFunction(first, second); });
  } else {
    std::transform(a, a + run.length, b, output, kFunction);
  }
}

template <class T>
void select(const IntegerRun& run) {
  const auto at = [&]<class Element>(Element, size_t operand, int64_t i) {
    return static_cast<const Element*>(run.operands[operand])[run.repeats[operand] ? 0 : i];
  };
  for (int64_t i = 0; i < run.length; ++i) {
    const T choices[] = {at(T(), 2, i), at(T(), 1, i)};
    static_cast<T*>(run.output)[i] = choices[at(std::uint8_t(), 0, i) != 0 ? 1 : 0];
  }
}

template <class T>
IntegerRoutine routine_for(IntegerOp op) {
  using Wrapping = std::make_unsigned_t<T>;
  constexpr IntegerRoutine kRoutines[] = {
      map<Wrapping, std::plus<>{}>,
      map<Wrapping, std::minus<>{}>,
      map<Wrapping, std::multiplies<>{}>,
      map<T, [](T a, T b) { return std::min(a, b); }>,
      map<T, [](T a, T b) { return std::max(a, b); }>,
      map<T, std::equal_to<>{}>,
      map<T, std::less<>{}>,
      map<T, std::less_equal<>{}>,
      map<T, std::greater<>{}>,
      map<T, std::greater_equal<>{}>,
      select<T>,
  };
  return kRoutines[static_cast<size_t>(op)];
}

}  // namespace

IntegerRoutine integer_routine(IntegerOp op, DType dtype) {
  if (dtype == DType::kInt32) return routine_for<std::int32_t>(op);
  return dtype == DType::kInt64 ? routine_for<int64_t>(op) : nullptr;
}

}  // namespace fractile::kernels
