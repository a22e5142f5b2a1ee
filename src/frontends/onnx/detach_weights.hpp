#pragma once

#include "frontends/front_end.hpp"
#include "frontends/onnx/proto.hpp"

namespace fractile::onnx {

// Makes each tensor of `least_bytes` or more external, and takes the smaller ones into the model.
DetachedModel detach_weights(const ModelProto& model, const Source& source, size_t least_bytes);

}  // namespace fractile::onnx
