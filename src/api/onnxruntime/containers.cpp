#include <cstring>
#include <map>

#include "api/onnxruntime/value.hpp"

// Sequences and maps. What goes into one or comes out of one is copied, as in ONNX Runtime.
namespace fractile::ort {
namespace {

Value copy_of(const Value& value, Allocator& allocator) {
  if (value.kind == Kind::kTensor) return {Kind::kTensor, value.array.copy(allocator)};
  return value;  // No function gives the address of a map's own elements.
}

// The position of each key's first occurrence, in the order of the keys.
template <class Key>
std::vector<size_t> order_of(std::span<const Key> keys) {
  std::map<Key, size_t> first;
  for (size_t i = 0; i < keys.size(); ++i) first.try_emplace(keys[i], i);
  std::vector<size_t> order;
  for (const auto& entry : first) order.push_back(entry.second);
  return order;
}

Value gathered(const Array& from, const std::vector<size_t>& order) {
  const std::int64_t shape[] = {static_cast<std::int64_t>(order.size())};
  const Array to = Array::allocate(from.dtype, shape);
  const size_t bytes = size_of(from.dtype);
  for (size_t i = 0; i < order.size(); ++i) {
    if (from.dtype == DType::kString) {
      to.strings()[i] = from.strings()[order[i]];
    } else {
      std::memcpy(static_cast<char*>(to.data) + i * bytes, static_cast<char*>(from.data) + order[i] * bytes, bytes);
    }
  }
  return {Kind::kTensor, to};
}

Value map_of(const Array& keys, const Array& values) {
  constexpr DType kValueTypes[] = {DType::kString, DType::kInt64, DType::kFloat32, DType::kFloat64};
  if (keys.dtype != DType::kString && keys.dtype != DType::kInt64)
    throw invalid("the keys of a map must be strings or int64, not {}", to_string(keys.dtype));
  if (std::ranges::count(kValueTypes, values.dtype) == 0)
    throw invalid("the values of a map must be strings, int64, float32 or float64, not {}", to_string(values.dtype));
  if (keys.size != values.size) throw invalid("there are {} keys, but {} values", keys.size, values.size);
  const std::vector<size_t> order = keys.dtype == DType::kString
                                        ? order_of<std::string>(keys.strings())
                                        : order_of<std::int64_t>(keys.to_tensor().elements<std::int64_t>());
  return {Kind::kMap, {}, {gathered(keys, order), gathered(values, order)}};
}

Value sequence_of(std::span<const Value* const> elements) {
  if (elements.empty()) throw invalid("a sequence needs at least one element");
  const Value& first = *elements.front();
  if (first.kind != Kind::kTensor && first.kind != Kind::kMap) throw invalid("a sequence holds tensors or maps");
  Value sequence{Kind::kSequence, {first.array.dtype}};
  for (const Value* element : elements) {
    if (element->kind != first.kind || element->array.dtype != first.array.dtype)
      throw invalid("element {} has another type than the first", sequence.parts.size());
    sequence.parts.push_back(copy_of(*element, default_allocator()));
  }
  return sequence;
}

void CreateValue(const Value* const* given, size_t count, Kind kind, Value*& out) {
  const std::span parts = array(given, count, "the array of values");
  for (const Value* part : parts) required(part, "a value");
  if (kind == Kind::kSequence) {
    out = new Value(sequence_of(parts));
  } else if (kind == Kind::kMap && count == 2) {
    out = new Value(map_of(parts[0]->tensor(), parts[1]->tensor()));
  } else {
    throw invalid("it makes a sequence, or a map from two tensors");
  }
}

void GetValueCount(const Value& value, size_t& out) {
  if (value.kind != Kind::kSequence && value.kind != Kind::kMap) throw invalid("the value must be a sequence or a map");
  out = value.parts.size();
}

void GetValue(const Value& value, int index, Allocator& allocator, Value*& out) {
  size_t count = 0;
  GetValueCount(value, count);
  if (index < 0 || static_cast<size_t>(index) >= count) throw invalid("there is no element {} among {}", index, count);
  out = new Value(copy_of(value.parts[index], allocator));
}

void GetValueType(const Value& value, Kind& out) { out = value.kind; }

TypeInfo type_held_by(const Value& value) {
  if (value.kind == Kind::kUnknown) return {};
  if (value.kind == Kind::kTensor) return tensor_type(value.array.dtype, value.array.shape);
  if (value.kind == Kind::kMap) return map_type(value.parts[0].array.dtype, value.parts[1].array.dtype);
  if (!value.parts.empty() && value.parts[0].kind == Kind::kMap)
    return holding(Kind::kSequence, type_held_by(value.parts[0]));
  TypeInfo element = tensor_type(value.array.dtype, {});
  element.tensor.has_shape = false;
  return holding(Kind::kSequence, element);
}

void GetTypeInfo(const Value& value, TypeInfo*& out) { out = new TypeInfo(type_held_by(value)); }

}  // namespace

Functions container_functions() {
  return {
      FRACTILE_ORT_GUARDED(CreateValue),  FRACTILE_ORT_GUARDED(GetValueCount), FRACTILE_ORT_GUARDED(GetValue),
      FRACTILE_ORT_GUARDED(GetValueType), FRACTILE_ORT_GUARDED(GetTypeInfo),
  };
}

}  // namespace fractile::ort
