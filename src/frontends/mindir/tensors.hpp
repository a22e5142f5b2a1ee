#pragma once

#include "frontends/front_end.hpp"
#include "frontends/mindir/proto.hpp"
#include "frontends/weights.hpp"

namespace fractile::mindir {

DType dtype_of(const TensorProto& tensor);
// Nothing for an open rank.
std::optional<std::vector<Dimension>> shape_of(const TensorProto& type);

// Turns a model's TensorProtos into constants, without copying or touching large ones.
class TensorReader {
 public:
  explicit TensorReader(const Source& source) : source_(source), external_(source) {}

  Blob bytes_of(const TensorProto& tensor);
  Value* add_to(Graph& graph, const TensorProto& tensor, std::string_view name, const StandIns& stand_ins);

 private:
  const Source& source_;
  ExternalData external_;
};

// Makes each tensor of `least_bytes` or more external, and takes the smaller ones into the model.
DetachedModel detach_weights(const ModelProto& model, const Source& source, size_t least_bytes);

}  // namespace fractile::mindir
