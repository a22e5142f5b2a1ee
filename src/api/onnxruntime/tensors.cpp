#include "api/onnxruntime/options.hpp"
#include "api/onnxruntime/value.hpp"

namespace fractile::ort {
namespace {

void CreateTensorAsOrtValue(Allocator& allocator, const std::int64_t* shape, size_t rank, ElementType type,
                            Value*& out) {
  out = new Value{Kind::kTensor, Array::allocate(dtype_of(type), array(shape, rank, "the shape"), allocator)};
}

void CreateTensorWithDataAsOrtValue(const MemoryInfo& memory, void* data, size_t bytes, const std::int64_t* shape,
                                    size_t rank, ElementType type, Value*& out) {
  require_host(memory);
  const Array tensor = Array::at(dtype_of(type), array(shape, rank, "the shape"), data);
  if (tensor.dtype == DType::kString) throw invalid("a tensor of strings must be made by CreateTensorAsOrtValue");
  if (bytes < tensor.size_bytes())
    throw invalid("the tensor needs {} bytes, but the buffer has {}", tensor.size_bytes(), bytes);
  if (tensor.size > 0) required(data, "the buffer");
  out = new Value{Kind::kTensor, tensor};
}

void CreateTensorWithDataAndDeleterAsOrtValue(Allocator& deleter, void* data, size_t bytes, const std::int64_t* shape,
                                              size_t rank, ElementType type, Value*& out) {
  CreateTensorWithDataAsOrtValue(*required(deleter.info(&deleter), "the deleter's memory info"), data, bytes, shape,
                                 rank, type, out);
  out->array.owner = owned_by(deleter, data);
}

void IsTensor(const Value& value, int& out) { out = value.kind == Kind::kTensor; }
void IsSparseTensor(const Value& /*value*/, int& out) { out = 0; }
void HasValue(const Value& value, int& out) { out = value.kind != Kind::kUnknown; }
void GetTensorData(const Value& value, void*& out) { out = value.tensor().data; }

void GetTensorSizeInBytes(const Value& value, size_t& out) {
  if (value.tensor().dtype == DType::kString) throw invalid("a tensor of strings has no size in bytes");
  out = value.array.size_bytes();
}

void GetTensorMemoryInfo(const Value& /*value*/, const MemoryInfo*& out) { out = &host_memory(); }

void GetTensorTypeAndShape(const Value& value, TensorTypeAndShapeInfo*& out) {
  out = new TensorTypeAndShapeInfo(tensor_type(value.tensor().dtype, value.array.shape).tensor);
}

void GetTensorElementTypeAndShapeDataReference(const Value& value, ElementType& type, const std::int64_t*& shape,
                                               size_t& rank) {
  type = element_type_of(value.tensor().dtype);
  shape = value.array.shape.data();
  rank = value.array.shape.size();
}

void TensorAt(Value& value, const std::int64_t* indices, size_t count, void*& out) {
  const Array& tensor = value.tensor();
  if (tensor.dtype == DType::kString || tensor.size_bytes() < tensor.size)
    throw invalid("an element of type {} has no address", to_string(tensor.dtype));
  if (count != tensor.shape.size()) throw invalid("the tensor has {} axes, not {}", tensor.shape.size(), count);
  std::int64_t offset = 0;
  for (size_t axis = 0; const std::int64_t index : array(indices, count, "the array of indices")) {
    const std::int64_t extent = tensor.shape[axis++];
    if (index < 0 || index >= extent) throw invalid("index {} is outside an axis of {}", index, extent);
    offset = offset * extent + index;
  }
  out = static_cast<std::byte*>(tensor.data) + offset * size_of(tensor.dtype);
}

void CopyTensors(const Env& /*env*/, const Value* const* sources, Value* const* destinations, void* /*stream*/,
                 size_t count) {
  for (size_t i = 0; const Value* source : array(sources, count, "the array of sources")) {
    const Value* const destination = required(destinations, "the array of destinations")[i++];
    required(destination, "a destination")->tensor().copy_from(required(source, "a source")->tensor());
  }
}

std::string& string_at(const Value& value, size_t index) {
  const std::span strings = value.tensor().strings();
  if (index >= strings.size()) throw invalid("there is no element {} among {}", index, strings.size());
  return strings[index];
}

void FillStringTensor(Value& value, const char* const* given, size_t count) {
  const std::span strings = value.tensor().strings();
  if (count != strings.size()) throw invalid("the tensor has {} elements, not {}", strings.size(), count);
  for (size_t i = 0; const char* string : array(given, count, "the array of strings"))
    strings[i++] = required(string, "a string");
}

void FillStringTensorElement(Value& value, std::string_view string, size_t index) { string_at(value, index) = string; }

void GetResizedStringTensorElementBuffer(Value& value, size_t index, size_t bytes, char*& out) {
  std::string& string = string_at(value, index);
  string.resize(bytes);
  out = string.data();
}

void GetStringTensorDataLength(const Value& value, size_t& out) {
  out = 0;
  for (const std::string& string : value.tensor().strings()) out += string.size();
}

void GetStringTensorElementLength(const Value& value, size_t index, size_t& out) {
  out = string_at(value, index).size();
}

char* with_room(void* buffer, size_t room, size_t bytes) {
  if (room < bytes) throw invalid("the strings need {} bytes, but the buffer has {}", bytes, room);
  return array(static_cast<char*>(buffer), bytes, "the buffer").data();
}

void GetStringTensorElement(const Value& value, size_t room, size_t index, void* buffer) {
  const std::string& string = string_at(value, index);
  std::ranges::copy(string, with_room(buffer, room, string.size()));
}

void GetStringTensorContent(const Value& value, void* buffer, size_t room, size_t* offsets, size_t count) {
  const std::span strings = value.tensor().strings();
  if (count != strings.size()) throw invalid("the tensor has {} elements, not {}", strings.size(), count);
  size_t bytes = 0;
  GetStringTensorDataLength(value, bytes);
  char* const first = with_room(buffer, room, bytes);
  char* next = first;
  for (size_t i = 0; size_t & offset : array(offsets, count, "the array of offsets")) {
    offset = next - first;
    next = std::ranges::copy(strings[i++], next).out;
  }
}

}  // namespace

Functions tensor_functions() {
  return {
      FRACTILE_ORT_GUARDED(CreateTensorAsOrtValue),
      FRACTILE_ORT_GUARDED(CreateTensorWithDataAsOrtValue),
      FRACTILE_ORT_GUARDED(CreateTensorWithDataAndDeleterAsOrtValue),
      FRACTILE_ORT_GUARDED(IsTensor),
      FRACTILE_ORT_GUARDED(IsSparseTensor),
      FRACTILE_ORT_GUARDED(HasValue),
      FRACTILE_ORT_GUARDED(GetTensorData),
      FRACTILE_ORT_GUARDED_BY(GetTensorMutableData, GetTensorData),
      FRACTILE_ORT_GUARDED(GetTensorSizeInBytes),
      FRACTILE_ORT_GUARDED(GetTensorMemoryInfo),
      FRACTILE_ORT_GUARDED(GetTensorTypeAndShape),
      FRACTILE_ORT_GUARDED(GetTensorElementTypeAndShapeDataReference),
      FRACTILE_ORT_GUARDED(TensorAt),
      FRACTILE_ORT_GUARDED(CopyTensors),
      FRACTILE_ORT_GUARDED(FillStringTensor),
      FRACTILE_ORT_GUARDED(FillStringTensorElement),
      FRACTILE_ORT_GUARDED(GetResizedStringTensorElementBuffer),
      FRACTILE_ORT_GUARDED(GetStringTensorDataLength),
      FRACTILE_ORT_GUARDED(GetStringTensorElementLength),
      FRACTILE_ORT_GUARDED(GetStringTensorElement),
      FRACTILE_ORT_GUARDED(GetStringTensorContent),
      FRACTILE_ORT_RELEASE(Value),
  };
}

}  // namespace fractile::ort
