#pragma once

#include <map>

#include "base/tensor.hpp"
#include "frontends/source.hpp"

// The tensors that a model stores, in itself or in other files.
namespace fractile {

// By ONNX's numbers, which MindIR's tensors have too. Throws for complex numbers.
DType element_type(std::int64_t onnx_number);

// The bytes that a tensor takes in a file, where narrow elements are packed. Throws past the limits.
size_t stored_bytes(DType dtype, const Shape& shape);
void require_stored_bytes(DType dtype, const Shape& shape, const Blob& data);
// Neither copies nor touches a large tensor.
Tensor tensor_in(const Blob& data, DType dtype, const Shape& shape);

// A model's other files, each opened once.
class ExternalData {
 public:
  explicit ExternalData(const Source& source) : source_(source) {}
  Blob read(const std::string& location, size_t offset, size_t length);

 private:
  const Source& source_;
  std::map<std::string, Blob> files_;
};

// Makes each weight of a DetachedModel a file. Tensors that share their bytes go on sharing them.
class WeightFiles {
 public:
  explicit WeightFiles(std::map<std::string, Blob>& files) : files_(files) {}
  const std::string& location_of(const Blob& data);

 private:
  std::map<std::string, Blob>& files_;
  std::map<std::pair<const char*, size_t>, std::string> locations_;
};

}  // namespace fractile
