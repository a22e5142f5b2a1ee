#pragma once

#include "frontends/onnx/proto.hpp"
#include "frontends/weights.hpp"

namespace fractile::onnx {

// Turns a model's TensorProtos into tensors, without copying or touching large ones where their bytes allow.
class TensorReader {
 public:
  explicit TensorReader(const Source& source) : source_(source), external_(source) {}
  Tensor read(const TensorProto& proto);
  // Its elements as raw_data would hold them.
  Blob bytes_of(const TensorProto& proto);

 private:
  Tensor read_dense(const TensorProto& proto);
  Blob external_bytes(const TensorProto& proto, size_t expected_bytes);

  const Source& source_;
  ExternalData external_;
};

}  // namespace fractile::onnx
