#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/onnxruntime/memory.hpp"
#include "api/onnxruntime/types.hpp"

namespace fractile::ort {

// A tensor as ONNX Runtime stores it: a string is a std::string, and types narrower than a byte are packed. Copies
// share the elements.
struct Array {
  // Each throws if the shape is not valid.
  static Array at(DType dtype, std::span<const std::int64_t> shape, void* data, std::shared_ptr<const void> owner = {});
  static Array allocate(DType dtype, std::span<const std::int64_t> shape, Allocator& allocator = default_allocator());
  // It shares the tensor's elements where both store them alike.
  static Array of(const Tensor& tensor);

  size_t size_bytes() const;
  std::span<std::string> strings() const;  // Throws for another dtype.
  // Whether a session can read and write the elements where they are.
  bool is_direct() const;
  Tensor to_tensor() const;
  void copy_from(const Array& source) const;  // Throws unless the types and shapes are equal.
  Array copy(Allocator& allocator = default_allocator()) const;

  DType dtype = DType::kUndefined;
  std::vector<std::int64_t> shape;
  size_t size = 0;
  void* data = nullptr;
  std::shared_ptr<const void> owner;
};

struct Value {
  static Value of(const Data& data, DType dtype);  // `dtype` is that of an empty sequence's elements.
  Data to_data() const;
  const Array& tensor() const;  // Throws for another kind.

  Kind kind = Kind::kUnknown;  // That is an optional without a value.
  Array array;                 // An empty sequence has only the dtype.
  std::vector<Value> parts;    // The elements of a sequence, or the keys of a map in their order and then its values.
};

}  // namespace fractile::ort
