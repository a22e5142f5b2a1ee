#pragma once

#include "device/kernel.hpp"
#include "kernels/copy/strided_copy.hpp"

namespace fractile::cpu {

// Copies boxes of elements between the tensors of one task, in the order in which they were added. Each tensor is a
// plain view, channels-last or blocked, and the two ends of a copy agree on the size of a block.
class BoxCopies {
 public:
  // The elements at origin + index * steps. Without steps, each is 1.
  struct Source {
    enum class Kind { kInput, kOutput, kZero };
    Kind kind;
    size_t index;
    Shape origin;
    Shape steps;
  };

  explicit BoxCopies(const BindArguments& arguments) : arguments_(arguments) {}

  // A box that reaches the output's last channel also sets the padding behind it.
  void copy(const Source& source, size_t output, const Shape& origin, const Shape& extents);
  // With the one element of an input, or zero if that is absent.
  void fill(size_t input, size_t output, const Shape& origin, const Shape& extents);

  // It skips a box that is already in its place.
  Task task() &&;

 private:
  struct Box {
    kernels::StridedCopy copy;
    Source::Kind source_kind;
    size_t source;
    size_t output;
    int64_t source_offset_bytes;
    int64_t output_offset_bytes;
  };
  struct Walk;

  void add(Source::Kind kind, size_t source, const Walk& from, size_t output, const Walk& to, const Shape& extents);
  void zero_padding(size_t output, Shape origin, Shape extents);

  const BindArguments& arguments_;
  std::vector<Box> boxes_;
};

double stored_bytes(const Operand& operand);

}  // namespace fractile::cpu
