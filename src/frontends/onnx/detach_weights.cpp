#include "frontends/onnx/detach_weights.hpp"

#include "frontends/onnx/nchwc/block_size.hpp"
#include "frontends/onnx/tensor_reader.hpp"
#include "frontends/onnx/wire.hpp"

namespace fractile::onnx {
namespace {

class Detacher {
 public:
  DetachedModel result;

  Detacher(const Source& source, size_t least_bytes) : reader_(source), least_bytes_(least_bytes) {}

  void visit(const GraphProto& graph) {
    for (const TensorProto& initializer : graph.initializers) visit(initializer);
    for (const NodeProto& node : graph.nodes) visit(node.attributes);
  }

  void visit(const std::vector<AttributeProto>& attributes) {
    for (const AttributeProto& attribute : attributes) {
      if (attribute.tensor) visit(*attribute.tensor);
      if (attribute.graph) visit(*attribute.graph);
    }
  }

  std::string rewritten(std::string_view model) const { return replace_tensors(model, new_tensors_); }

 private:
  void visit(const TensorProto& tensor) {
    if (tensor.sparse_indices) visit(*tensor.sparse_indices);
    Blob data;
    try {
      data = reader_.bytes_of(tensor);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kOutOfMemory) throw;
      return;  // The model has loaded, so this tensor holds strings or is in a part that it never reaches.
    }
    // Integers that the file spells out one by one mostly take less room so.
    if (!tensor.is_external && (data.bytes.size() < least_bytes_ || !tensor.integer_data.empty())) return;
    std::string& bytes = new_tensors_[tensor.bytes.data()] = encode_header(tensor.name, tensor.data_type, tensor.dims);
    protozero::pbf_writer writer(bytes);
    if (data.bytes.size() < least_bytes_) return add_bytes(writer, kRawData, data.bytes);
    writer.add_int32(kDataLocation, 1);
    protozero::pbf_writer entry(writer, kExternalData);
    entry.add_string(kKey, "location");
    entry.add_string(kValue, files_.location_of(data));
  }

  TensorReader reader_;
  size_t least_bytes_;
  NewTensors new_tensors_;
  WeightFiles files_{result.weights};
};

}  // namespace

DetachedModel detach_weights(const ModelProto& model, const Source& source, size_t least_bytes) {
  Detacher detacher(source, least_bytes);
  detacher.visit(model.graph);
  for (const FunctionProto& function : model.functions) {
    detacher.visit(function.body);
    detacher.visit(function.defaults);
  }
  detacher.result.model = blob_of(detacher.rewritten(source.model.bytes) + block_size_record(model, source));
  return std::move(detacher.result);
}

}  // namespace fractile::onnx
