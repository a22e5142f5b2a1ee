#include "api/onnxruntime/types.hpp"

#include <limits>
#include <utility>

namespace fractile::ort {
namespace {

// Elsewhere ONNX Runtime's numbers are ONNX's.
constexpr std::pair<DType, ElementType> kRenumbered[] = {
    {DType::kUInt2, ElementType{24}}, {DType::kInt2, ElementType{25}}, {DType::kFloat8E8M0, ElementType{26}}};

void CreateTensorTypeAndShapeInfo(TensorTypeAndShapeInfo*& out) {
  out = new TensorTypeAndShapeInfo{.has_shape = false};
}

void SetTensorElementType(TensorTypeAndShapeInfo& info, ElementType type) { info.element_type = type; }

void SetDimensions(TensorTypeAndShapeInfo& info, const std::int64_t* first, size_t rank) {
  const std::span extents = array(first, rank, "the shape");
  info.extents.assign(extents.begin(), extents.end());
  info.names.resize(rank);
  info.has_shape = true;
}

void SetSymbolicDimensions(TensorTypeAndShapeInfo& info, const char** names, size_t count) {
  info.names.assign(std::max(count, info.extents.size()), "");
  info.extents.resize(info.names.size(), -1);
  info.has_shape = true;
  for (size_t axis = 0; const char* name : array(names, count, "the array of names"))
    info.names[axis++] = required(name, "a name");
}

void GetTensorElementType(const TensorTypeAndShapeInfo& info, ElementType& out) { out = info.element_type; }
void GetDimensionsCount(const TensorTypeAndShapeInfo& info, size_t& out) { out = info.extents.size(); }
bool TensorTypeAndShape_HasShape(const TensorTypeAndShapeInfo* info) { return info != nullptr && info->has_shape; }

void GetDimensions(const TensorTypeAndShapeInfo& info, std::int64_t* first, size_t room) {
  const std::span extents = array(first, std::min(room, info.extents.size()), "the array of extents");
  std::copy_n(info.extents.begin(), extents.size(), extents.begin());
}

void GetSymbolicDimensions(const TensorTypeAndShapeInfo& info, const char** first, size_t room) {
  for (size_t axis = 0; const char*& name : array(first, std::min(room, info.names.size()), "the array of names"))
    name = info.names[axis++].c_str();
}

// It is -1 if an extent is open.
void GetTensorShapeElementCount(const TensorTypeAndShapeInfo& info, size_t& out) {
  out = 1;
  for (const std::int64_t extent : info.extents) {
    if (extent < 0) {
      out = std::numeric_limits<size_t>::max();
      return;
    }
    if (__builtin_mul_overflow(out, extent, &out)) throw invalid("the shape has too many elements");
  }
}

void GetOnnxTypeFromTypeInfo(const TypeInfo& type, Kind& out) { out = type.kind; }

void GetDenotationFromTypeInfo(const TypeInfo& /*type*/, const char*& denotation, size_t& length) {
  denotation = "";
  length = 0;
}

void CastTypeInfoToTensorInfo(const TypeInfo& type, const TensorTypeAndShapeInfo*& out) {
  out = type.kind == Kind::kTensor ? &type.tensor : nullptr;
}

template <Kind kKind>
void cast(const TypeInfo& type, const TypeInfo*& out) {
  out = type.kind == kKind ? &type : nullptr;
}

// What a cast gives belongs to the type that was cast.
void release_cast(TypeInfo* /*type*/) {}

void GetMapKeyType(const TypeInfo& map, ElementType& out) { out = map.tensor.element_type; }

void copy_inside(const TypeInfo& type, TypeInfo*& out) {
  out = new TypeInfo(*required(type.inside.get(), "the type that it holds"));
}

}  // namespace

ElementType element_type_of(DType dtype) {
  const auto* const pair = std::ranges::find(kRenumbered, dtype, &std::pair<DType, ElementType>::first);
  return pair == std::end(kRenumbered) ? static_cast<ElementType>(dtype) : pair->second;
}

DType dtype_of(ElementType type) {
  const auto* const pair = std::ranges::find(kRenumbered, type, &std::pair<DType, ElementType>::second);
  const DType dtype = pair == std::end(kRenumbered) ? static_cast<DType>(type) : pair->first;
  if (size_of(dtype) == 0)
    throw Error(ErrorKind::kUnsupported, fmt::format("element type {} is not supported", static_cast<int>(type)));
  return dtype;
}

TypeInfo tensor_type(DType dtype, std::span<const std::int64_t> shape) {
  return {Kind::kTensor,
          {element_type_of(dtype), {shape.begin(), shape.end()}, std::vector<std::string>(shape.size())}};
}

TypeInfo map_type(DType keys, DType values) {
  TypeInfo map = holding(Kind::kMap, tensor_type(values, {}));
  map.tensor.element_type = element_type_of(keys);
  return map;
}

TypeInfo holding(Kind kind, TypeInfo inside) { return {kind, {}, std::make_shared<TypeInfo>(std::move(inside))}; }

TypeInfo type_of(const ValueInfo& info) {
  TypeInfo type = tensor_type(info.dtype, {});
  type.tensor.has_shape = info.shape.has_value();
  for (const auto& [extent, name] : info.shape.value_or(std::vector<Dimension>())) {
    type.tensor.extents.push_back(extent);
    type.tensor.names.push_back(name);
  }
  if (info.key_dtype != DType::kUndefined) type = map_type(info.key_dtype, info.dtype);
  if (info.is_sequence) type = holding(Kind::kSequence, std::move(type));
  if (info.is_optional) type = holding(Kind::kOptional, std::move(type));
  return type;
}

Functions type_functions() {
  return {
      FRACTILE_ORT_GUARDED(CreateTensorTypeAndShapeInfo),
      FRACTILE_ORT_GUARDED(SetTensorElementType),
      FRACTILE_ORT_GUARDED(SetDimensions),
      FRACTILE_ORT_GUARDED(SetSymbolicDimensions),
      FRACTILE_ORT_GUARDED(GetTensorElementType),
      FRACTILE_ORT_GUARDED(GetDimensionsCount),
      FRACTILE_ORT_GUARDED(GetDimensions),
      FRACTILE_ORT_GUARDED(GetSymbolicDimensions),
      FRACTILE_ORT_GUARDED(GetTensorShapeElementCount),
      FRACTILE_ORT_PLAIN(TensorTypeAndShape_HasShape),
      FRACTILE_ORT_RELEASE(TensorTypeAndShapeInfo),
      FRACTILE_ORT_GUARDED(GetOnnxTypeFromTypeInfo),
      FRACTILE_ORT_GUARDED(GetDenotationFromTypeInfo),
      FRACTILE_ORT_GUARDED(CastTypeInfoToTensorInfo),
      FRACTILE_ORT_GUARDED_BY(CastTypeInfoToSequenceTypeInfo, cast<Kind::kSequence>),
      FRACTILE_ORT_GUARDED_BY(CastTypeInfoToMapTypeInfo, cast<Kind::kMap>),
      FRACTILE_ORT_GUARDED_BY(CastTypeInfoToOptionalTypeInfo, cast<Kind::kOptional>),
      FRACTILE_ORT_ENTRY(ReleaseSequenceTypeInfo, release_cast),
      FRACTILE_ORT_ENTRY(ReleaseMapTypeInfo, release_cast),
      FRACTILE_ORT_GUARDED(GetMapKeyType),
      FRACTILE_ORT_GUARDED_BY(GetMapValueType, copy_inside),
      FRACTILE_ORT_GUARDED_BY(GetSequenceElementType, copy_inside),
      FRACTILE_ORT_GUARDED_BY(GetOptionalContainedTypeInfo, copy_inside),
      FRACTILE_ORT_RELEASE(TypeInfo),
  };
}

}  // namespace fractile::ort
