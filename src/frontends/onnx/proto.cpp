#include "frontends/onnx/proto.hpp"

#include <cstring>
#include <unordered_set>

#include "base/limits.hpp"
#include "frontends/onnx/wire.hpp"

namespace fractile::onnx {
namespace {

std::string_view normal_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

void require_depth(size_t depth) {
  if (depth > limits::kNesting) throw unsupported("graphs or types are nested more than {} deep", limits::kNesting);
}

KeyValues::value_type parse_key_value(std::string_view bytes) {
  KeyValues::value_type entry;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1)
      entry.first = field.bytes();
    else if (field.number() == 2)
      entry.second = field.bytes();
    else
      field.skip();
  }
  return entry;
}

OpsetImports::value_type parse_opset(std::string_view bytes) {
  OpsetImports::value_type entry;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1)
      entry.first = normal_domain(field.bytes());
    else if (field.number() == 2)
      entry.second = field.integer();
    else
      field.skip();
  }
  return entry;
}

TensorProto parse_tensor(std::string_view bytes) {
  TensorProto tensor{.bytes = bytes};
  for (Fields field(bytes); field.next();) {
    // clang-format off
    switch (field.number()) {
      case 1: field.append_integers(tensor.dims); break;
      case 2: tensor.data_type = field.integer(); break;
      case 4: case 10: tensor.float_data.push_back(field.fixed_width_bytes()); break;
      case 5: case 7: case 11: field.append_integers(tensor.integer_data); break;
      case 6: tensor.string_data.push_back(field.bytes()); break;
      case 8: tensor.name = field.bytes(); break;
      case 9: tensor.raw_data = field.bytes(); break;
      case 13: tensor.external_data.push_back(parse_key_value(field.bytes())); break;
      case 14: tensor.is_external = field.integer() == 1; break;
      default: field.skip();
    }
    // clang-format on
  }
  return tensor;
}

TensorProto parse_sparse_tensor(std::string_view bytes) {
  TensorProto values;
  auto indices = std::make_shared<TensorProto>();
  std::vector<std::int64_t> dims;
  for (Fields field(bytes); field.next();) {
    // clang-format off
    switch (field.number()) {
      case 1: values = parse_tensor(field.bytes()); break;
      case 2: *indices = parse_tensor(field.bytes()); break;
      case 3: field.append_integers(dims); break;
      default: field.skip();
    }
    // clang-format on
  }
  values.sparse_indices = std::move(indices);
  values.dense_dims = std::move(dims);
  return values;
}

TypeProto::Dimension parse_dimension(std::string_view bytes) {
  TypeProto::Dimension dimension;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1)
      dimension.value = field.integer();
    else if (field.number() == 2)
      dimension.param = field.bytes();
    else
      field.skip();
  }
  return dimension;
}

TypeProto parse_tensor_type(std::string_view bytes) {
  TypeProto type;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1)
      type.elem_type = field.integer();
    else
      field.skip();
  }
  if (const auto shape = find_field(bytes, 2)) {
    type.shape.emplace();
    for (Fields field(*shape); field.next();) {
      if (field.number() == 1)
        type.shape->push_back(parse_dimension(field.bytes()));
      else
        field.skip();
    }
  }
  return type;
}

TypeProto parse_map_type(std::string_view bytes) {
  const auto values = find_field(find_field(bytes, 2).value_or(""), 1);
  if (!values) return {.unsupported = "a map of other values than numbers or strings"};
  TypeProto type{parse_tensor_type(*values).elem_type};
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1)
      type.key_type = field.integer();
    else
      field.skip();
  }
  if (type.key_type == 0) type.unsupported = "a map without a type of keys";
  return type;
}

TypeProto parse_type(std::string_view bytes, size_t depth = 0) {
  require_depth(depth);
  if (const auto map = find_field(bytes, 5)) return parse_map_type(*map);
  if (const auto tensor = find_field(bytes, 1)) return parse_tensor_type(*tensor);
  const auto sequence = find_field(bytes, 4);
  const auto optional = find_field(bytes, 9);
  if (!sequence && !optional) return {.unsupported = bytes.empty() ? "" : "a sparse tensor or an opaque type"};
  TypeProto type = parse_type(find_field(sequence ? *sequence : *optional, 1).value_or(""), depth + 1);
  if (type.is_optional || (sequence && type.is_sequence)) type.unsupported = "a nested sequence or optional";
  (sequence ? type.is_sequence : type.is_optional) = true;
  return type;
}

ValueInfoProto parse_value_info(std::string_view bytes) {
  return {find_field(bytes, 1).value_or(""), parse_type(find_field(bytes, 2).value_or(""))};
}

class Parser {
 public:
  ModelProto model(std::string_view bytes) {
    ModelProto model;
    bool has_graph = false;
    for (Fields field(bytes); field.next();) {
      has_graph |= field.number() == 7;
      // clang-format off
      switch (field.number()) {
        case 1: model.ir_version = field.integer(); break;
        case 2: model.producer_name = field.bytes(); break;
        case 4: model.domain = field.bytes(); break;
        case 5: model.model_version = field.integer(); break;
        case 6: model.doc_string = field.bytes(); break;
        case 7: model.graph = graph(field.bytes(), 0); break;
        case 8: model.opsets.push_back(parse_opset(field.bytes())); break;
        case 14: model.metadata.push_back(parse_key_value(field.bytes())); break;
        case 25: model.functions.push_back(Parser().function(field.bytes())); break;
        default: field.skip();
      }
      // clang-format on
    }
    if (!has_graph) throw malformed(kFormat, "it has no graph");
    return model;
  }

 private:
  FunctionProto function(std::string_view bytes) {
    FunctionProto function;
    for (Fields field(bytes); field.next();) {
      // clang-format off
      switch (field.number()) {
        case 1: function.body.name = field.bytes(); break;
        case 4: function.body.inputs.push_back({field.bytes()}); break;
        case 5: function.body.outputs.push_back({field.bytes()}); break;
        case 7: function.body.nodes.push_back(node(field.bytes(), 0)); break;
        case 9: function.opsets.push_back(parse_opset(field.bytes())); break;
        case 10: function.domain = normal_domain(field.bytes()); break;
        case 11: function.defaults.push_back(attribute(field.bytes(), 0)); break;
        case 13: function.overload = field.bytes(); break;
        default: field.skip();
      }
      // clang-format on
    }
    order_nodes(function.body);
    return function;
  }

  GraphProto graph(std::string_view bytes, size_t depth) {
    require_depth(depth);
    GraphProto graph;
    for (Fields field(bytes); field.next();) {
      // clang-format off
      switch (field.number()) {
        case 1: graph.nodes.push_back(node(field.bytes(), depth)); break;
        case 2: graph.name = field.bytes(); break;
        case 5: graph.initializers.push_back(parse_tensor(field.bytes())); break;
        case 10: graph.doc_string = field.bytes(); break;
        case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
        case 12: graph.outputs.push_back(parse_value_info(field.bytes())); break;
        case 15: graph.initializers.push_back(parse_sparse_tensor(field.bytes())); break;
        default: field.skip();
      }
      // clang-format on
    }
    order_nodes(graph);
    return graph;
  }

  NodeProto node(std::string_view bytes, size_t depth) {
    const size_t position = node_count_++;
    if (position >= limits::kNodes) throw unsupported("the model is past the limit of {} nodes", limits::kNodes);
    NodeProto node{.bytes = bytes};
    for (Fields field(bytes); field.next();) {
      // clang-format off
      switch (field.number()) {
        case 1: node.inputs.push_back(field.bytes()); break;
        case 2: node.outputs.push_back(field.bytes()); break;
        case 3: node.name = field.bytes(); break;
        case 4: node.op_type = field.bytes(); break;
        case 5: node.attributes.push_back(attribute(field.bytes(), depth)); break;
        case 7: node.domain = normal_domain(field.bytes()); break;
        case 8: node.overload = field.bytes(); break;
        default: field.skip();
      }
      // clang-format on
    }
    if (node.name.empty()) node.name = text("{}_{}", node.op_type, position);
    while (!node_names_.insert(node.name).second) node.name += text("_{}", position);
    return node;
  }

  AttributeProto attribute(std::string_view bytes, size_t depth) {
    AttributeProto attribute;
    for (Fields field(bytes); field.next();) {
      // clang-format off
      switch (field.number()) {
        case 1: attribute.name = field.bytes(); break;
        case 2: case 7: append_floats(field.fixed_width_bytes(), attribute.floats); break;
        case 3: case 8: field.append_integers(attribute.ints); break;
        case 4: case 9: attribute.strings.push_back(field.bytes()); break;
        case 5: attribute.tensor = std::make_shared<TensorProto>(parse_tensor(field.bytes())); break;
        case 6: attribute.graph = std::make_shared<GraphProto>(graph(field.bytes(), depth + 1)); break;
        case 14: attribute.type_proto = std::make_shared<TypeProto>(parse_type(field.bytes())); break;
        case 20: attribute.type = static_cast<AttributeProto::Type>(field.integer()); break;
        case 21: attribute.ref_attr_name = field.bytes(); break;
        case 22: attribute.tensor = std::make_shared<TensorProto>(parse_sparse_tensor(field.bytes())); break;
        default: field.skip();
      }
      // clang-format on
    }
    return attribute;
  }

  static void append_floats(std::string_view bytes, std::vector<float>& values) {
    if (bytes.size() % sizeof(float) != 0) throw malformed(kFormat, "a list of floats is cut short");
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof(float)) {
      std::memcpy(&values.emplace_back(), bytes.data() + offset, sizeof(float));
    }
  }

  size_t node_count_ = 0;
  std::unordered_set<std::string> node_names_;
};

}  // namespace

ModelProto parse_model(std::string_view bytes) {
  if (bytes.empty()) throw malformed(kFormat, "it is empty");
  ModelProto model;
  parse_as(kFormat, [&] { model = Parser().model(bytes); });
  return model;
}

}  // namespace fractile::onnx
