#include "frontends/mindir/tensors.hpp"

#include <algorithm>

#include "frontends/importing.hpp"
#include "frontends/wire.hpp"

namespace fractile::mindir {
namespace {

class Detacher {
 public:
  DetachedModel result;
  NewTensors new_tensors;

  Detacher(const Source& source, size_t least_bytes) : reader_(source), least_bytes_(least_bytes) {}

  void visit(const std::vector<AttributeProto>& constants) {
    for (const AttributeProto& constant : constants) {
      visit(constant.tensors);
      visit(constant.values);
    }
  }

  void visit(const std::vector<TensorProto>& tensors) {
    for (const TensorProto& tensor : tensors) {
      if (tensor.external || (tensor.raw_data && tensor.raw_data->size() >= least_bytes_)) detach(tensor);
    }
  }

 private:
  void detach(const TensorProto& tensor) {
    const Blob data = reader_.bytes_of(tensor);
    protozero::pbf_writer writer(new_tensors[tensor.bytes.data()]);
    for (const int64_t extent : tensor.dims) writer.add_int64(kDims, extent);
    writer.add_int64(kDataType, tensor.data_type);
    add_bytes(writer, kTensorName, tensor.name);
    if (data.bytes.size() < least_bytes_) return add_bytes(writer, kRawData, data.bytes);
    protozero::pbf_writer external(writer, kExternalData);
    add_bytes(external, kLocation, files_.location_of(data));
    external.add_int64(kLength, std::ssize(data.bytes));
  }

  TensorReader reader_;
  size_t least_bytes_;
  WeightFiles files_{result.weights};
};

}  // namespace

DType dtype_of(const TensorProto& tensor) {
  constexpr int64_t kOtherFloat64 = 17;  // From here on the numbers are no longer ONNX's.
  if (tensor.data_type == kOtherFloat64) return DType::kFloat64;
  if (tensor.data_type > kOtherFloat64) throw unsupported("element type {} is not supported", tensor.data_type);
  const DType dtype = element_type(tensor.data_type);
  return dtype != DType::kString ? dtype : throw unsupported("tensors of strings are not supported");
}

std::optional<std::vector<Dimension>> shape_of(const TensorProto& type) {
  if (type.dims == std::vector<int64_t>{-2}) return std::nullopt;
  std::vector<Dimension> shape;
  for (const int64_t extent : type.dims) shape.push_back({std::max<int64_t>(extent, -1)});
  return shape;
}

Blob TensorReader::bytes_of(const TensorProto& tensor) {
  if (tensor.is_compressed) throw unsupported("it was quantised or compressed by MindSpore Lite's converter");
  Blob data{tensor.raw_data.value_or(""), source_.model.owner};
  if (const auto& external = tensor.external)
    data = external_.read(std::string(external->location), external->offset, external->length);
  require_stored_bytes(dtype_of(tensor), tensor.dims, data);
  return data;
}

Value* TensorReader::add_to(Graph& graph, const TensorProto& tensor, std::string_view name, const StandIns& stand_ins) {
  try {
    const DType dtype = dtype_of(tensor);
    // detach_weights() gives each tensor a whole file.
    if (stand_ins && tensor.external && tensor.external->offset == 0) {
      checked_bytes(tensor.dims, size_of(dtype));
      if (OpPtr stand_in = stand_ins(std::string(tensor.external->location), dtype, tensor.dims))
        return add_stand_in(graph, std::move(stand_in), name);
    }
    return graph.add_constant(tensor_in(bytes_of(tensor), dtype, tensor.dims), std::string(name));
  } catch (const Error& error) {
    throw within(text("tensor \"{}\"", name), error);
  }
}

DetachedModel detach_weights(const ModelProto& model, const Source& source, size_t least_bytes) {
  Detacher detacher(source, least_bytes);
  detacher.visit(model.graph.parameters);
  detacher.visit(model.constants);
  detacher.result.model = blob_of(replace_tensors(source.model.bytes, detacher.new_tensors));
  return std::move(detacher.result);
}

}  // namespace fractile::mindir
