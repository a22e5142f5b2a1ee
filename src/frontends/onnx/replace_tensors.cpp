#include "frontends/onnx/replace_tensors.hpp"

#include <set>

#include "frontends/onnx/tensor_reader.hpp"
#include "frontends/onnx/wire.hpp"

namespace fractile::onnx {
namespace {

void collect_initializers(const GraphProto& graph, std::vector<const TensorProto*>& found) {
  for (const TensorProto& initializer : graph.initializers) found.push_back(&initializer);
  for (const NodeProto& node : graph.nodes) {
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) collect_initializers(*attribute.graph, found);
    }
  }
}

}  // namespace

std::string encode_tensor(std::string_view name, const Tensor& tensor) {
  if (bit_width(tensor.dtype()) < 8 && tensor.dtype() != DType::kBool)
    throw unsupported("\"{}\" cannot be written into the model: it is narrower than a byte", name);
  std::string bytes = encode_header(name, static_cast<int>(tensor.dtype()), tensor.shape());
  protozero::pbf_writer writer(bytes);
  if (tensor.dtype() == DType::kString) {
    constexpr unsigned kStringData = 6;
    for (const std::string_view string : tensor.strings()) add_bytes(writer, kStringData, string);
  } else {
    add_bytes(writer, kRawData, {static_cast<const char*>(tensor.data()), tensor.size_bytes()});
  }
  return bytes;
}

std::string replace_initializers(std::string_view model, const std::map<std::string, Tensor>& tensors,
                                 bool must_exist) {
  constexpr size_t kLargestBytes = 0xFFFFFFFF;  // protozero writes lengths of 32 bits.
  const ModelProto proto = parse_model(model);
  std::vector<const TensorProto*> initializers;
  collect_initializers(proto.graph, initializers);
  NewTensors encoded;
  std::set<std::string_view> replaced;
  size_t total_bytes = model.size();
  for (const TensorProto* old : initializers) {
    const auto given = tensors.find(std::string(old->name));
    if (given == tensors.end()) continue;
    const auto& [name, tensor] = *given;
    if (old->sparse_indices) throw unsupported("initializer \"{}\" is sparse, and cannot be replaced", name);
    if (const DType dtype = element_type(old->data_type); dtype != tensor.dtype())
      throw invalid_argument("initializer \"{}\" must be {}, but is {}", name, dtype, tensor.dtype());
    total_bytes += tensor.size_bytes() - old->bytes.size();
    if (total_bytes > kLargestBytes) throw unsupported("with initializer \"{}\", the model is over 4 GiB", name);
    encoded[old->bytes.data()] = encode_tensor(name, tensor);
    replaced.insert(name);
  }
  for (const auto& [name, tensor] : tensors) {
    if (must_exist && !replaced.contains(name)) throw invalid_argument("there is no initializer \"{}\"", name);
  }
  return replace_tensors(model, encoded);
}

std::string add_outputs(std::string_view model, const std::vector<std::string>& names) {
  constexpr unsigned kGraphOutput = 12;
  constexpr unsigned kValueName = 1;
  const GraphProto graph = parse_model(model).graph;
  std::set<std::string_view> inner;
  for (const NodeProto& node : graph.nodes) inner.insert(node.outputs.begin(), node.outputs.end());
  for (const ValueInfoProto& output : graph.outputs) inner.erase(output.name);
  // A reader merges a second graph into the first.
  std::string addition;
  {
    protozero::pbf_writer writer(addition);
    protozero::pbf_writer added(writer, kGraph);
    for (const std::string& name : names) {
      if (inner.erase(name) != 0) protozero::pbf_writer(added, kGraphOutput).add_string(kValueName, name);
    }
  }
  return std::string(model).append(addition);
}

}  // namespace fractile::onnx
