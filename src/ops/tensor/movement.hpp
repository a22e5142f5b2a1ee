#pragma once

#include <cstring>

#include "base/platform/threads.hpp"
#include "ir/op.hpp"

// What the operators that only move elements share.
namespace fractile {

// The contents of an integer input, if they are known. Unlike Inference::dims(), it makes up no symbols, which would
// claim that the contents are not negative.
std::optional<Dims> known_integers(const Inference& facts, size_t input);
// The length of an input that lists one integer per axis. Throws NotKnown.
size_t axis_list_length(const Inference& facts, size_t input);
// The axes that an input lists, without repeats. If it is absent, the first `count` axes.
Shape listed_axes(const Inference& facts, size_t input, size_t count, size_t rank);
// The contents of a short integer input; empty if it is absent.
Shape read_integers(const Evaluation& tensors, size_t input);
// The shape that an input lists. An extent that is not known is a new symbol.
Dims listed_shape(const Inference& facts, size_t input);
// New symbols, for `rank` extents that hold about as many elements as input 0.
Dims unknown_shape_like(const Inference& facts, size_t rank);

// Copies `shape` elements between two strided views, whose strides are in elements.
void copy_strided(const Shape& shape, DType dtype, const void* source, const Shape& source_strides, void* destination,
                  const Shape& destination_strides);
void copy_elements(const TensorView& source, const TensorView& destination, Threads threads = Threads());
// `element` has the tensor's dtype. Null stands for zero.
void fill_with(const TensorView& tensor, const void* element, Threads threads = Threads());

// memcpy, without the call where it moves one element.
inline void copy_bytes(std::byte* destination, const std::byte* source, size_t bytes) {
  if (bytes == 4) {
    std::memcpy(destination, source, 4);
  } else if (bytes == 8) {
    std::memcpy(destination, source, 8);
  } else if (bytes != 0) {
    std::memcpy(destination, source, bytes);
  }
}

}  // namespace fractile
