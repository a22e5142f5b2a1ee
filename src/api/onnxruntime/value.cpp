#include "api/onnxruntime/value.hpp"

#include <cstring>

namespace fractile::ort {
namespace {

size_t bits_of(DType dtype) {
  switch (dtype) {
    case DType::kInt2:
    case DType::kUInt2:
      return 2;
    case DType::kInt4:
    case DType::kUInt4:
    case DType::kFloat4E2M1:
      return 4;
    case DType::kString:
      return 8 * sizeof(std::string);
    default:
      return 8 * size_of(dtype);
  }
}

std::string describe(const Array& array) {
  std::string extents;
  for (const std::int64_t extent : array.shape) extents += fmt::format("{}{}", extents.empty() ? "" : ",", extent);
  return fmt::format("{} [{}]", to_string(array.dtype), extents);
}

Value tensor_value(Array array) { return {Kind::kTensor, std::move(array)}; }

// Row `row` of a matrix.
Array row_of(const Array& rows, size_t row) {
  const size_t offset = row * (rows.size_bytes() / rows.shape[0]);
  return Array::at(rows.dtype, std::span(rows.shape).subspan(1), static_cast<std::byte*>(rows.data) + offset,
                   rows.owner);
}

}  // namespace

Array Array::at(DType dtype, std::span<const std::int64_t> shape, void* data, std::shared_ptr<const void> owner) {
  // A tensor checks its shape against Fractile's limits.
  const DType as = dtype == DType::kString ? DType::kInt64 : dtype;
  const auto size = static_cast<size_t>(Tensor::borrow(as, shape, data).size());
  return {dtype, {shape.begin(), shape.end()}, size, data, std::move(owner)};
}

Array Array::allocate(DType dtype, std::span<const std::int64_t> shape, Allocator& allocator) {
  Array array = at(dtype, shape, nullptr);
  if (dtype == DType::kString) {
    const auto strings = std::make_shared<std::vector<std::string>>(array.size);
    array.data = strings->data();
    array.owner = strings;
  } else {
    array.data = allocate_with(allocator, array.size_bytes());
    array.owner = owned_by(allocator, array.data);
  }
  return array;
}

Array Array::of(const Tensor& tensor) {
  const size_t bits = bits_of(tensor.dtype());
  if (bits >= 8 && tensor.dtype() != DType::kString)
    return at(tensor.dtype(), tensor.shape(), tensor.data(), std::make_shared<Tensor>(tensor));
  Array array = allocate(tensor.dtype(), tensor.shape());
  if (tensor.dtype() == DType::kString) {
    std::ranges::copy(tensor.strings(), array.strings().begin());
    return array;
  }
  const std::span packed(static_cast<std::uint8_t*>(array.data), array.size_bytes());
  std::ranges::fill(packed, 0);
  for (size_t bit = 0; const std::uint8_t element : tensor.elements<std::uint8_t>()) {
    packed[bit / 8] |= (element & ((1 << bits) - 1)) << bit % 8;
    bit += bits;
  }
  return array;
}

size_t Array::size_bytes() const { return (size * bits_of(dtype) + 7) / 8; }

std::span<std::string> Array::strings() const {
  if (dtype != DType::kString) throw invalid("the tensor must hold strings, but is {}", describe(*this));
  return {static_cast<std::string*>(data), size};
}

bool Array::is_direct() const {
  return dtype != DType::kString && bits_of(dtype) >= 8 && reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0;
}

Tensor Array::to_tensor() const {
  if (is_direct()) return Tensor::borrow(dtype, shape, data, owner);
  if (dtype == DType::kString)
    return Tensor::of_strings(shape, std::vector<std::string_view>(strings().begin(), strings().end()));
  const size_t bits = bits_of(dtype);
  if (bits >= 8) return copy().to_tensor();
  Tensor tensor(dtype, shape);
  for (size_t bit = 0; std::uint8_t & element : tensor.elements<std::uint8_t>()) {
    element = static_cast<const std::uint8_t*>(data)[bit / 8] >> bit % 8 & ((1 << bits) - 1);
    bit += bits;
  }
  return tensor;
}

void Array::copy_from(const Array& source) const {
  if (source.dtype != dtype || source.shape != shape)
    throw invalid("a tensor of {} cannot take one of {}", describe(*this), describe(source));
  if (dtype == DType::kString) {
    std::ranges::copy(source.strings(), strings().begin());
  } else if (size > 0) {
    std::memmove(data, source.data, size_bytes());
  }
}

Array Array::copy(Allocator& allocator) const {
  Array copied = allocate(dtype, shape, allocator);
  copied.copy_from(*this);
  return copied;
}

Value Value::of(const Data& data, DType dtype) {
  if (data.is_none()) return {};
  if (data.is_tensor()) return tensor_value(Array::of(data.tensor()));
  Value sequence{Kind::kSequence, {dtype}};
  if (data.is_sequence()) {
    for (const Tensor& tensor : data.sequence()) sequence.parts.push_back(of(tensor, dtype));
    return sequence;
  }
  const Value keys = of(data.map().keys, dtype);
  const Array values = Array::of(data.map().values);
  if (values.shape.size() == 1) return {Kind::kMap, {}, {keys, tensor_value(values)}};
  for (std::int64_t row = 0; row < values.shape[0]; ++row)
    sequence.parts.push_back({Kind::kMap, {}, {keys, tensor_value(row_of(values, row))}});
  return sequence;
}

Data Value::to_data() const {
  if (kind == Kind::kUnknown) return {};
  if (kind == Kind::kTensor) return array.to_tensor();
  if (kind == Kind::kMap) return Map{parts[0].array.to_tensor(), parts[1].array.to_tensor()};
  std::vector<Tensor> tensors;
  for (const Value& part : parts) {
    if (part.kind == Kind::kMap) throw Error(ErrorKind::kUnsupported, "a sequence of maps cannot be an input");
    tensors.push_back(part.array.to_tensor());
  }
  return tensors;
}

const Array& Value::tensor() const {
  if (kind != Kind::kTensor) {
    throw invalid("the value must be a tensor, but is {}", kind == Kind::kSequence ? "a sequence"
                                                           : kind == Kind::kMap    ? "a map"
                                                                                   : "an optional without a value");
  }
  return array;
}

}  // namespace fractile::ort
