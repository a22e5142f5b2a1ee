#pragma once

#include <set>

#include "frontends/onnx/proto.hpp"
#include "frontends/onnx/source.hpp"
#include "ir/graph.hpp"

namespace fractile::onnx {

// The same model with each tensor of its main graph as an output, so that importing it tells what each is.
ModelProto with_all_tensors_returned(ModelProto model);

struct HalfModel {
  std::string bytes;
  size_t half_nodes = 0;
};

// The model, with the named nodes of its main graph in float16 and casts around them. Its inputs and outputs keep
// their types, and so does a node whose operator has no float16 form. `tensors` is with_all_tensors_returned(),
// imported.
HalfModel export_half(const ModelProto& model, const Source& source, const Graph& tensors,
                      const std::set<std::string>& half_nodes);

}  // namespace fractile::onnx
