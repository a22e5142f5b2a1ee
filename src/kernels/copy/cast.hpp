#pragma once

#include <cstddef>

#include "base/convert_elements.hpp"
#include "base/shape.hpp"

namespace fractile::kernels {

// convert() for one pair of dtypes, with the same bits. It uses vectors among bool, whole-byte integers, float32 and
// float64, and for most casts of float16 and bfloat16. A bfloat16 denormal is kept even where the thread flushes them.
class ElementCast {
 public:
  using Function = void (*)(const std::byte* source, std::byte* destination, int64_t count);

  ElementCast() = default;
  ElementCast(DType from, DType to, Overflow overflow);

  bool is_identity() const { return from_ == to_; }
  double ns_per_element() const;
  // Neither pointer need be aligned.
  void run(const std::byte* source, std::byte* destination, int64_t count) const {
    vectorised_ != nullptr ? vectorised_(source, destination, count)
                           : convert(from_, source, to_, destination, count, overflow_);
  }

 private:
  DType from_ = DType::kUInt8;
  DType to_ = DType::kUInt8;
  Overflow overflow_ = Overflow::kInfinity;
  Function vectorised_ = nullptr;
};

}  // namespace fractile::kernels
