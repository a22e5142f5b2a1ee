#pragma once

#include <functional>
#include <map>
#include <set>

#include "frontends/onnx/proto.hpp"
#include "frontends/onnx/source.hpp"
#include "ir/graph.hpp"
#include "ops/registry.hpp"

namespace fractile::onnx {

inline constexpr int64_t kNewestOpset = 29;

struct ImportOptions {
  const OpRegistry* ops = &builtin_ops();
  // By input name. Costs are taken at these; the inputs stay as dynamic as the model declares them.
  std::map<std::string, Shape> typical_shapes;
  // Initializers, listed as inputs too, that runs feed. The others are constants.
  std::set<std::string> fed_initializers;
  // Whether extents of different inputs that have the same name may be taken to be equal.
  bool trust_dimension_names = true;
  std::function<Precision(const std::string& node_name)> precision;
  // Whether an extent that a Reshape's target computes may be taken for the result's, though a 0 would copy another.
  bool trust_computed_extents = true;
};

// Inlines functions and constant branches, brings every opset to one form, and infers facts.
std::unique_ptr<Graph> import_model(const ModelProto& model, const Source& source, const ImportOptions& options = {});

// The operators that a model may use, sorted.
std::vector<std::string> importable_ops(const OpRegistry& ops = builtin_ops());

}  // namespace fractile::onnx
