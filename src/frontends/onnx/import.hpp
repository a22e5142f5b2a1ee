#pragma once

#include "frontends/front_end.hpp"
#include "frontends/onnx/proto.hpp"

namespace fractile::onnx {

inline constexpr int64_t kNewestOpset = 29;

struct Imported {
  std::unique_ptr<Graph> graph;
  std::string notice;  // See Model::notice().
};

ValueInfo value_info(const ValueInfoProto& proto);

// Inlines functions and constant branches, brings every opset to one form, and infers facts.
Imported import_model(const ModelProto& model, const Source& source, const ImportOptions& options = {});

}  // namespace fractile::onnx
