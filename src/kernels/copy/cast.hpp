#pragma once

#include <cstddef>

#include "base/convert_elements.hpp"
#include "base/shape.hpp"

namespace fractile::kernels {

// convert() for one pair of dtypes, with the same bits. It uses vectors between float32 and float16 or bfloat16, which
// keep a bfloat16 denormal even where the thread flushes them, and from int32, bytes and bool to float32.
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
