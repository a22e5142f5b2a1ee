#pragma once

#include <array>
#include <initializer_list>

#include "base/platform/threads.hpp"
#include "ir/op.hpp"
#include "ops/rules.hpp"

// Evaluates operators a piece at a time, so that threads share the pieces, and only a piece is ever widened.
// Evaluation::read() and write() convert a whole tensor, which suits small inputs and the tensor's own type alone.
namespace fractile {

// An operator whose reference evaluation can use the threads of a run. Its result must not depend on their number.
struct Threaded : Op {
  virtual void evaluate(Evaluation& tensors, Threads threads) const = 0;
  void reference(Evaluation& tensors) const final { evaluate(tensors, Threads()); }
};

// Threads::run_ranges() over pieces of about that many elements each, with as many threads as they repay. The body may
// throw: the error of the earliest range is passed on.
void share(Threads threads, int64_t pieces, int64_t piece_elements,
           FunctionRef<void(int64_t begin, int64_t end, int worker)> body);

// Scratch memory of `count` elements for each worker.
template <class T>
class PerWorker {
 public:
  PerWorker(Evaluation& tensors, Threads threads, int64_t count)
      : count_(count),
        stride_(round_up(count, kApart)),
        all_(tensors.scratch<T>(checked_mul(stride_, threads.count()))) {}
  std::span<T> operator[](int worker) const { return all_.subspan(worker * stride_, count_); }

 private:
  static constexpr int64_t kApart = ceil_div(64, sizeof(T));  // So that no two share a cache line.
  int64_t count_;
  int64_t stride_;
  std::span<T> all_;
};

// Calls visit(T()) with the type of `dtype`'s elements, which read() and write() need not convert. A dtype that C++
// lacks gives the narrowest type that holds it.
template <class Visit>
void with_own_type(DType dtype, Visit visit) {
  if (is_float(dtype)) return dtype == DType::kFloat64 ? visit(double()) : visit(float());
  const bool is_signed = is_signed_integer(dtype);
  if (size_of(dtype) == 1) return is_signed ? visit(std::int8_t()) : visit(std::uint8_t());
  if (size_of(dtype) == 2) return is_signed ? visit(std::int16_t()) : visit(std::uint16_t());
  if (size_of(dtype) == 4) return is_signed ? visit(std::int32_t()) : visit(std::uint32_t());
  is_signed ? visit(int64_t()) : visit(std::uint64_t());
}

// The same for a dtype of floats.
template <class Visit>
void with_float_type(DType dtype, Visit visit) {
  dtype == DType::kFloat64 ? visit(double()) : visit(float());
}

// One line of input 0 along an axis, and its lines in the outputs, each as consecutive elements of the asked type.
struct Line {
  static constexpr size_t kMostOutputs = 3;
  int64_t index;  // Among the outer * inner.
  int worker;
  const void* input;
  std::array<void*, kMostOutputs> outputs;  // Null for one that the node lacks.

  template <class T>
  const T* x() const {
    return static_cast<const T*>(input);
  }
  template <class T>
  T* y(size_t output = 0) const {
    return static_cast<T*>(outputs[output]);
  }
};

// Input 0 is [outer, extent, inner], and each output differs in its extent alone. `dtypes` has the type in which to
// give the input, and then that of each output which `visit` fills.
void for_each_line(Evaluation& tensors, Threads threads, const AxisSplit& split, std::initializer_list<DType> dtypes,
                   FunctionRef<void(const Line&)> visit);

// The lines that the axes from `first` on make together.
inline AxisSplit trailing_lines(const Shape& shape, size_t first) {
  return {{shape.product(0, first), shape.product(first)}, 1};
}

}  // namespace fractile
