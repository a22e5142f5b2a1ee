#pragma once

#include <array>

#include "base/function_ref.hpp"
#include "base/tensor.hpp"

// Walks tensors in short runs of elements, so that an evaluation widens only what fits the first-level cache.
namespace fractile {

inline constexpr int64_t kChunkLength = 256;
template <class T>
using Chunk = std::array<T, kChunkLength>;

// Where a run lies in an operand: consecutive elements, or one that repeats.
struct RunOperand {
  int64_t offset = 0;
  bool repeats = false;
};

// Consecutive elements of a dense tensor, and those that up to three operands broadcast to them.
struct Run {
  int64_t start = 0;
  int64_t length = 0;
  std::array<RunOperand, 3> operands;
};

// Covers `shape` in order. Each operand is dense, and its shape broadcasts to `shape`.
void for_each_run(const Shape& shape, std::initializer_list<Shape> operands, FunctionRef<void(const Run&)> visit,
                  int64_t longest = kChunkLength);

// convert(), with vectors where that gives the same bits.
void convert_run(DType from, const void* source, DType to, void* destination, int64_t count,
                 Overflow overflow = Overflow::kInfinity);

template <class T>
void load_chunk(const TensorView& tensor, const RunOperand& at, int64_t length, Chunk<T>& chunk) {
  const std::byte* first = tensor.bytes() + at.offset * size_of(tensor.dtype);
  convert_run(tensor.dtype, first, dtype_of<T>(), chunk.data(), at.repeats ? 1 : length);
  for (int64_t i = 1; at.repeats && i < length; ++i) chunk[i] = chunk[0];
}

template <class T>
void store_chunk(const Chunk<T>& chunk, const Run& run, const TensorView& tensor,
                 Overflow overflow = Overflow::kInfinity) {
  convert_run(dtype_of<T>(), chunk.data(), tensor.dtype, tensor.bytes() + run.start * size_of(tensor.dtype), run.length,
              overflow);
}

// output[i] = function(i), computed in T and in order.
template <class T, class Function>
void generate_elements(const TensorView& output, Function function) {
  for_each_run(output.shape, {}, [&](const Run& run) {
    Chunk<T> chunk;
    for (int64_t i = 0; i < run.length; ++i) chunk[i] = function(run.start + i);
    store_chunk(chunk, run, output);
  });
}

// output[i] = function(input[i]), computed in T.
template <class T, class Function>
void map_elements(const TensorView& input, const TensorView& output, Function function) {
  for_each_run(output.shape, {}, [&](const Run& run) {
    Chunk<T> chunk;
    load_chunk(input, {run.start}, run.length, chunk);
    for (int64_t i = 0; i < run.length; ++i) chunk[i] = function(chunk[i]);
    store_chunk(chunk, run, output);
  });
}

}  // namespace fractile
