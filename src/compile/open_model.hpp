#pragma once

#include "base/tensor.hpp"
#include "compile/model_source.hpp"
#include "frontends/onnx/proto.hpp"

namespace fractile {

// A model whose files are in memory while this lives. Each is opened once, so that all imports find a weight at the
// same address. Any thread may import it.
class OpenModel {
 public:
  explicit OpenModel(const onnx::Source& given);
  explicit OpenModel(const ModelSource& model) : OpenModel(model.open()) {}

  // Whether the tensor lies in one of those files.
  bool holds(const Tensor& tensor) const;

  onnx::Source source;
  onnx::ModelProto proto;

 private:
  struct Files;
  std::shared_ptr<Files> files_;
};

}  // namespace fractile
