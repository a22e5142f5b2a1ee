#pragma once

#include "frontends/front_end.hpp"

namespace fractile::onnx {

// The front end. It throws for bytes that are not ONNX.
std::unique_ptr<Model> read_model(const Source& source);

}  // namespace fractile::onnx
