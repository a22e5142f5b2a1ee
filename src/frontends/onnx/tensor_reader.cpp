#include "frontends/onnx/tensor_reader.hpp"

#include <charconv>
#include <cstring>

#include "base/error.hpp"
#include "base/strings.hpp"

namespace fractile::onnx {
namespace {

Tensor unpack(DType dtype, const Shape& shape, std::string_view bytes) {
  Tensor tensor(dtype, shape);
  const int bits = bit_width(dtype);
  const std::span<std::uint8_t> elements = tensor.elements<std::uint8_t>();
  for (size_t i = 0; i < elements.size(); ++i) {
    const size_t first = i * bits / 8;
    unsigned window = static_cast<std::uint8_t>(bytes[first]);
    if (first + 1 < bytes.size()) window |= static_cast<std::uint8_t>(bytes[first + 1]) << 8U;
    elements[i] = (window >> (i * bits % 8)) & ((1U << bits) - 1);
  }
  return tensor;
}

// The typed fields, as raw_data would hold them.
Blob typed_bytes(const TensorProto& proto, DType dtype) {
  std::string joined;
  for (std::string_view piece : proto.float_data) joined.append(piece);
  for (const int64_t& value : proto.integer_data) joined.append(reinterpret_cast<const char*>(&value), size_of(dtype));
  return blob_of(std::move(joined));
}

size_t parse_size(std::string_view key, std::string_view digits) {
  size_t value = 0;
  const auto [end, failure] = std::from_chars(digits.begin(), digits.end(), value);
  if (failure != std::errc() || end != digits.end())
    throw invalid_model("the {} of its external data is \"{}\"", key, digits);
  return value;
}

Tensor densify(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const std::vector<int64_t> coordinates = to_vector<int64_t>(indices);
  const Shape extents = indices.shape().size() == 2 ? shape : Shape{shape.product()};
  if (coordinates.size() != values.size() * extents.size()) {
    throw invalid_model("its sparse indices {} do not fit its values {}", indices, values);
  }
  Tensor dense = zeros(values.dtype(), shape);
  const size_t bytes = size_of(values.dtype());
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const int64_t index = coordinates[i * extents.size() + axis];
      if (index < 0 || index >= extents[axis])
        throw invalid_model("sparse index {} is out of range for {}", index, shape);
      offset = offset * extents[axis] + index;
    }
    std::memcpy(view_of(dense).bytes() + offset * bytes, view_of(values).bytes() + i * bytes, bytes);
  }
  return dense.dtype() == DType::kString ? with_own_strings(view_of(dense)) : dense;
}

}  // namespace

Tensor TensorReader::read(const TensorProto& proto) {
  try {
    const Tensor tensor = read_dense(proto);
    return proto.sparse_indices ? densify(tensor, read_dense(*proto.sparse_indices), proto.dense_dims) : tensor;
  } catch (const Error& error) {
    throw within(text("tensor \"{}\"", proto.name), error);
  }
}

Blob TensorReader::bytes_of(const TensorProto& proto) {
  const DType dtype = element_type(proto.data_type);
  if (dtype == DType::kString) throw invalid_model("strings cannot be raw or external data");
  const size_t expected_bytes = stored_bytes(dtype, proto.dims);
  Blob data{proto.raw_data.value_or(proto.float_data.size() == 1 ? proto.float_data[0] : ""), source_.model.owner};
  if (proto.is_external) {
    data = external_bytes(proto, expected_bytes);
  } else if (data.bytes.empty()) {
    data = typed_bytes(proto, dtype);
  }
  require_stored_bytes(dtype, proto.dims, data);
  return data;
}

Tensor TensorReader::read_dense(const TensorProto& proto) {
  const DType dtype = element_type(proto.data_type);
  if (dtype == DType::kString && !proto.is_external && proto.raw_data.value_or("").empty())
    return string_constant(proto.dims, proto.string_data);
  const Blob data = bytes_of(proto);
  return bit_width(dtype) < 8 ? unpack(dtype, proto.dims, data.bytes) : tensor_in(data, dtype, proto.dims);
}

Blob TensorReader::external_bytes(const TensorProto& proto, size_t expected_bytes) {
  std::string location;
  size_t offset = 0;
  size_t length = expected_bytes;
  for (const auto& [key, value] : proto.external_data) {
    if (key == "location") location = value;
    if (key == "offset") offset = parse_size(key, value);
    if (key == "length") length = parse_size(key, value);
  }
  if (length == 0) length = expected_bytes;  // Some writers put 0 for a length that they leave to the shape.
  return external_.read(location, offset, length);
}

}  // namespace fractile::onnx
