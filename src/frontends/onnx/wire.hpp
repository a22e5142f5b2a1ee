#pragma once

#include <span>

#include "frontends/wire.hpp"

namespace fractile::onnx {

// The numbers of onnx.proto's fields.
enum ModelField { kIrVersion = 1, kGraph = 7 };
enum GraphField { kNode = 1, kInitializer = 5, kGraphInput = 11, kValueInfo = 13, kSparseInitializer = 15 };
enum NodeField { kInput = 1, kOutput = 2, kNodeName = 3, kOpType = 4, kAttribute = 5 };
enum AttributeField { kAttributeName = 1, kInteger = 3, kTensor = 5, kAttributeType = 20 };
enum TensorField { kDims = 1, kDataType = 2, kTensorName = 8, kRawData = 9, kExternalData = 13, kDataLocation };
enum EntryField { kKey = 1, kValue };

inline constexpr std::string_view kFormat = "an ONNX model";

// A tensor's message without its data.
inline std::string encode_header(std::string_view name, std::int64_t data_type, std::span<const std::int64_t> dims) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const std::int64_t extent : dims) writer.add_int64(kDims, extent);
  writer.add_int64(kDataType, data_type);
  add_bytes(writer, kTensorName, name);
  return bytes;
}

}  // namespace fractile::onnx
