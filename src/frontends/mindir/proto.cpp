#include "frontends/mindir/proto.hpp"

#include <algorithm>
#include <cstring>

#include "base/limits.hpp"
#include "frontends/wire.hpp"

namespace fractile::mindir {
namespace {

constexpr std::string_view kFormat = "a MindIR model";
constexpr std::int64_t kNewestVersion = 3;

template <class T>
double real_in(Fields& field) {
  const std::string_view bytes = field.fixed_width_bytes();
  if (bytes.size() != sizeof(T)) throw WrongWireType(field.number());
  T value = 0;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

TensorProto::External parse_external(std::string_view bytes) {
  TensorProto::External external;
  for (Fields field(bytes); field.next();) {
    // clang-format off
    switch (field.number()) {
      case kLocation: external.location = field.bytes(); break;
      case kOffset: external.offset = field.integer(); break;
      case kLength: external.length = field.integer(); break;
      default: field.skip();
    }
    // clang-format on
  }
  return external;
}

TensorProto parse_tensor(std::string_view bytes) {
  TensorProto tensor{.bytes = bytes};
  for (Fields field(bytes); field.next();) {
    // clang-format off
    switch (field.number()) {
      case kDims: field.append_integers(tensor.dims); break;
      case kDataType: tensor.data_type = field.integer(); break;
      case kTensorName: tensor.name = field.bytes(); break;
      case kRawData: tensor.raw_data = field.bytes(); break;
      case kExternalData: tensor.external = parse_external(field.bytes()); break;
      case 16: tensor.is_compressed |= field.integer() != 0; break;
      case 17: tensor.is_compressed |= !field.bytes().empty(); break;
      default: field.skip();
    }
    // clang-format on
  }
  return tensor;
}

bool says_open_length(std::string_view sequence_info) {
  for (Fields field(sequence_info); field.next(); field.skip()) {
    if (field.number() == 1) return field.integer() != 0;
  }
  return false;
}

// A number inside a tuple is in the repeated field of its type, and elsewhere in the single one.
AttributeProto parse_attribute(std::string_view bytes, size_t depth = 0) {
  if (depth > limits::kNesting) throw unsupported("tuples are nested more than {} deep", limits::kNesting);
  AttributeProto attribute;
  std::string_view sequence_info;
  for (Fields field(bytes); field.next();) {
    // clang-format off
    switch (field.number()) {
      case 1: attribute.name = field.bytes(); break;
      case 2: case 8: attribute.real = real_in<float>(field); break;
      case 3: case 10: attribute.integer = field.integer(); break;
      case 4: case 9: attribute.real = real_in<double>(field); break;
      case 5: case 11: attribute.string = field.bytes(); break;
      case 6: case 12: attribute.tensors.push_back(parse_tensor(field.bytes())); break;
      case 16: attribute.type = field.integer(); break;
      case 17: attribute.values.push_back(parse_attribute(field.bytes(), depth + 1)); break;
      case 18: sequence_info = field.bytes(); break;
      default: field.skip();
    }
    // clang-format on
  }
  attribute.has_open_length = says_open_length(sequence_info);
  if (const auto item = find_field(sequence_info, 2); item && attribute.has_open_length)
    attribute.values = {parse_attribute(*item, depth + 1)};
  return attribute;
}

ValueInfoProto parse_value_info(std::string_view bytes) {
  ValueInfoProto info{find_field(bytes, 1).value_or(""), parse_attribute(find_field(bytes, 5).value_or(""))};
  if (const auto tensor = find_field(bytes, 2); tensor && info.type.type == 0)
    info.type = {.type = AttributeProto::kTensors, .tensors = {parse_tensor(*tensor)}};
  return info;
}

class Parser {
 public:
  explicit Parser(ModelProto& model) : model_(model) {}

  void model(std::string_view bytes) {
    bool has_graph = false;
    for (Fields field(bytes); field.next();) {
      has_graph |= field.number() == 7;
      // clang-format off
      switch (field.number()) {
        case 2: model_.producer_name = field.bytes(); break;
        case 5: model_.model_version = field.bytes(); break;
        case 6: model_.description = field.bytes(); break;
        case 7: model_.graph = graph(field.bytes()); break;
        case 8: model_.functions.push_back(graph(field.bytes())); break;
        case 10: require_little_endian(field.integer() != 0); break;
        case 12: primitive(field.bytes()); break;
        case 13: require_version(field.integer()); break;
        case 14: user_info(field.bytes()); break;
        default: field.skip();
      }
      // clang-format on
    }
    if (!has_graph) throw malformed(kFormat, "it has no graph");
    link(model_.graph);
    for (GraphProto& function : model_.functions) link(function);
  }

 private:
  static void require_little_endian(bool is_little_endian) {
    if (!is_little_endian) throw unsupported("it was exported on a big-endian machine");
  }

  static void require_version(std::int64_t version) {
    if (version > kNewestVersion)
      throw unsupported("MindIR version {} is newer than {}, the newest supported", version, kNewestVersion);
  }

  void user_info(std::string_view bytes) {
    model_.user_info.emplace_back(find_field(bytes, 1).value_or(""), find_field(bytes, 2).value_or(""));
  }

  void primitive(std::string_view bytes) {
    PrimitiveProto& primitive = model_.primitives[find_field(bytes, 1).value_or("")];
    for (Fields field(bytes); field.next();) {
      // clang-format off
      switch (field.number()) {
        case 2: primitive.op_type = field.bytes(); break;
        case 3: primitive.attributes.push_back(parse_attribute(field.bytes())); break;
        default: field.skip();
      }
      // clang-format on
    }
  }

  GraphProto graph(std::string_view bytes) {
    GraphProto graph;
    size_t outputs = 0;
    for (Fields field(bytes); field.next();) {
      outputs += field.number() == 6 ? 1 : 0;
      // clang-format off
      switch (field.number()) {
        case 1: node(field.bytes(), graph); break;
        case 2: graph.name = field.bytes(); break;
        case 3: graph.parameters.push_back(parse_tensor(field.bytes())); break;
        case 5: graph.inputs.push_back(parse_value_info(field.bytes())); break;
        case 6: graph.output = parse_value_info(field.bytes()); break;
        case 10: throw unsupported("it has a MapParameter, which is not supported");
        default: field.skip();
      }
      // clang-format on
    }
    if (outputs != 1) throw malformed(kFormat, text("graph \"{}\" has {} outputs", graph.name, outputs));
    return graph;
  }

  void node(std::string_view bytes, GraphProto& graph) {
    if (++node_count_ > limits::kNodes) throw unsupported("the model is past the limit of {} nodes", limits::kNodes);
    NodeProto node;
    for (Fields field(bytes); field.next();) {
      // clang-format off
      switch (field.number()) {
        case 1: node.inputs.push_back(field.bytes()); break;
        case 2: node.output = field.bytes(); break;
        case 4: node.callee = field.bytes(); break;
        case 5: node.attributes.push_back(parse_attribute(field.bytes())); break;
        case 7: node.name = field.bytes(); break;  // The schema calls it the domain.
        default: field.skip();
      }
      // clang-format on
    }
    if (node.name.empty()) node.name = node.output;
    if (node.callee != "Constant") return graph.nodes.push_back(std::move(node));
    if (node.attributes.size() != 1) throw malformed(kFormat, text("constant \"{}\" has no one value", node.output));
    model_.constants.emplace_back(std::move(node.attributes[0])).name = node.output;
  }

  void link(GraphProto& graph) const {
    constexpr std::string_view kReference = "REF::";
    for (NodeProto& node : graph.nodes) {
      if (!node.callee.starts_with(kReference)) {
        throw unsupported("node \"{}\" ({}) is in the form of an old MindSpore; export the model with MindSpore 2",
                          node.name, node.callee);
      }
      node.callee.remove_prefix(kReference.size());
      if (const auto found = model_.primitives.find(node.callee); found != model_.primitives.end())
        node.primitive = &found->second;
    }
  }

  ModelProto& model_;
  size_t node_count_ = 0;
};

}  // namespace

const AttributeProto* find_attribute(const std::vector<AttributeProto>& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &AttributeProto::name);
  return found != attributes.end() ? &*found : nullptr;
}

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  parse_as(kFormat, [&] { Parser(model).model(bytes); });
  return model;
}

std::string_view own_name(std::string_view name) { return name.substr(name.find(':') + 1); }

}  // namespace fractile::mindir
