#pragma once

#include "frontends/front_end.hpp"
#include "frontends/onnx/proto.hpp"

namespace fractile::onnx {

// The model, with the named nodes of its main graph in float16 and casts around them. A node whose operator has no
// float16 form keeps its type.
HalfModel export_half(const ModelProto& model, const Source& source, const ImportOptions& options,
                      const std::set<std::string>& half_nodes);

}  // namespace fractile::onnx
