#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "api/onnxruntime/function.hpp"
#include "fractile/fractile.hpp"

namespace fractile::ort {

enum class Kind : int { kUnknown = 0, kTensor = 1, kSequence = 2, kMap = 3, kOptional = 6 };

// ONNXTensorElementDataType.
enum class ElementType : int {};
ElementType element_type_of(DType dtype);
DType dtype_of(ElementType type);

struct TensorTypeAndShapeInfo {
  ElementType element_type{};
  std::vector<std::int64_t> extents;  // -1 where one is open.
  std::vector<std::string> names;     // As many as there are extents.
  bool has_shape = true;
};

// It also serves as OrtSequenceTypeInfo, OrtMapTypeInfo and OrtOptionalTypeInfo.
struct TypeInfo {
  Kind kind = Kind::kUnknown;
  TensorTypeAndShapeInfo tensor;           // A map has the type of its keys here.
  std::shared_ptr<const TypeInfo> inside;  // The elements of a sequence, the values of a map, or what is optional.
};

TypeInfo tensor_type(DType dtype, std::span<const std::int64_t> shape);
TypeInfo map_type(DType keys, DType values);
TypeInfo holding(Kind kind, TypeInfo inside);
TypeInfo type_of(const ValueInfo& info);

}  // namespace fractile::ort
