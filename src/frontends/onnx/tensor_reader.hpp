#pragma once

#include <map>

#include "base/tensor.hpp"
#include "frontends/onnx/proto.hpp"
#include "frontends/source.hpp"

namespace fractile::onnx {

// Throws for strings and complex numbers.
DType element_type(std::int64_t onnx_number);

// Turns a model's TensorProtos into tensors, without copying or touching large ones where their bytes allow.
class TensorReader {
 public:
  explicit TensorReader(const Source& source) : source_(source) {}
  Tensor read(const TensorProto& proto);
  // Its elements as raw_data would hold them.
  Blob bytes_of(const TensorProto& proto);

 private:
  Tensor read_dense(const TensorProto& proto);
  Blob external_bytes(const TensorProto& proto, size_t expected_bytes);

  const Source& source_;
  std::map<std::string, Blob> external_files_;
};

}  // namespace fractile::onnx
