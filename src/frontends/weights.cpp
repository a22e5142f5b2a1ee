#include "frontends/weights.hpp"

#include "base/error.hpp"

namespace fractile {

DType element_type(std::int64_t onnx_number) {
  if (const std::optional<DType> dtype = dtype_from_onnx(onnx_number)) return *dtype;
  if (onnx_number == 0) throw invalid_model("its element type is missing");
  if (onnx_number == 14 || onnx_number == 15) throw unsupported("complex tensors are not supported");
  throw unsupported("element type {} is not supported", onnx_number);
}

size_t stored_bytes(DType dtype, const Shape& shape) {
  checked_bytes(shape, size_of(dtype));
  return ceil_div(shape.product() * bit_width(dtype), 8);
}

void require_stored_bytes(DType dtype, const Shape& shape, const Blob& data) {
  if (const size_t expected = stored_bytes(dtype, shape); data.bytes.size() != expected)
    throw invalid_model("{}{} takes {} bytes, but it has {}", short_name(dtype), shape, expected, data.bytes.size());
}

Tensor tensor_in(const Blob& data, DType dtype, const Shape& shape) {
  // Smaller tensors are copied, so that attributes and shape constants are aligned and do not hold the file open.
  constexpr size_t kLeastBorrowedBytes = 1024;
  const Tensor borrowed = Tensor::borrow(dtype, shape, data.bytes.data(), data.owner);
  return data.bytes.size() < kLeastBorrowedBytes ? copy_of(view_of(borrowed)) : borrowed;
}

Blob ExternalData::read(const std::string& location, size_t offset, size_t length) {
  if (length == 0) return {};
  if (!files_.contains(location)) files_[location] = source_.open_external(location);
  const Blob& file = files_[location];
  if (offset > file.bytes.size() || length > file.bytes.size() - offset) {
    throw invalid_model("it needs {} bytes at offset {} of \"{}\", which has only {}", length, offset, location,
                        file.bytes.size());
  }
  return {file.bytes.substr(offset, length), file.owner};
}

const std::string& WeightFiles::location_of(const Blob& data) {
  const std::pair range(data.bytes.data(), data.bytes.size());
  const std::string& location = locations_.try_emplace(range, text("weight {}", locations_.size())).first->second;
  files_[location] = data;
  return location;
}

}  // namespace fractile
