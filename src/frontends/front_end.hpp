#pragma once

#include <map>
#include <set>

#include "fractile/fractile.hpp"
#include "frontends/source.hpp"
#include "ir/graph.hpp"
#include "ops/registry.hpp"

// A front end turns the bytes of one file format into a graph and weights. api/front_ends.cpp lists them.
namespace fractile {

// Gives an operator without inputs that computes the weight at a location of external data, or null to have it read.
using StandIns = std::function<OpPtr(const std::string& location, DType dtype, const Shape& shape)>;

struct ImportOptions {
  const OpRegistry* ops = &builtin_ops();
  // By input name. Costs are taken at these; the inputs stay as dynamic as the model declares them.
  std::map<std::string, Shape> typical_shapes;
  // The overridable inputs that runs feed. The others are constants.
  std::set<std::string> fed_initializers;
  // Whether extents of different inputs that have the same name may be taken to be equal.
  bool trust_dimension_names = true;
  std::function<Precision(const std::string& node_name)> precision;
  // Whether an extent that a Reshape's target computes may be taken for the result's, though a 0 would copy another.
  bool trust_computed_extents = true;
  StandIns stand_ins;
};

// What a model says of itself.
struct Declarations {
  ModelInfo info;
  std::vector<ValueInfo> inputs;       // Those that every run must feed.
  std::vector<ValueInfo> overridable;  // Those that have a default.
  std::vector<ValueInfo> outputs;
  bool computes_reshape_targets = false;
};

// A model in its own format, in which each large weight is a file of external data. It refers to no other file.
struct DetachedModel {
  Blob model;
  std::map<std::string, Blob> weights;  // By location.
};

struct HalfModel {
  std::string bytes;
  size_t half_nodes = 0;
};

// A model that a front end has read. Any thread may call it.
class Model {
 public:
  Declarations declared;

  virtual ~Model() = default;
  virtual std::unique_ptr<Graph> import(const ImportOptions& options) const = 0;
  // What the last import had to assume and the user should know, if anything.
  virtual std::string notice() const { return {}; }
  virtual Tensor default_value(const std::string& overridable_input) const = 0;
  virtual DetachedModel detach_weights(size_t least_bytes) const = 0;
  // The model in its own format, with the named nodes in float16. Its inputs and outputs keep their types.
  virtual HalfModel export_half(const ImportOptions& options, const std::set<std::string>& half_nodes) const = 0;
};

// Gives null if the model is in another format.
using FrontEnd = std::unique_ptr<Model> (*)(const Source& source);

}  // namespace fractile
