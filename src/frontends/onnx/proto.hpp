#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// The messages of onnx.proto, as far as inference needs them. Text and tensor data point into the parsed bytes.
namespace fractile::onnx {

using KeyValues = std::vector<std::pair<std::string_view, std::string_view>>;
using OpsetImports = std::vector<std::pair<std::string_view, std::int64_t>>;

struct TensorProto {
  std::string_view name;
  std::int64_t data_type = 0;
  std::vector<std::int64_t> dims;
  std::optional<std::string_view> raw_data;
  std::vector<std::string_view> float_data;  // Little-endian pieces of float_data or double_data.
  std::vector<std::int64_t> integer_data;
  std::vector<std::string_view> string_data;
  bool is_external = false;
  KeyValues external_data;
  // Of a sparse tensor, whose values are the data above.
  std::shared_ptr<TensorProto> sparse_indices;
  std::vector<std::int64_t> dense_dims;
  std::string_view bytes;  // The whole message.
};

struct TypeProto {
  struct Dimension {
    std::int64_t value = -1;
    std::string_view param;
  };
  std::int64_t elem_type = 0;
  std::optional<std::vector<Dimension>> shape;
  bool is_sequence = false;
  bool is_optional = false;
  std::int64_t key_type = 0;     // Of a map, whose values have `elem_type`.
  std::string_view unsupported;  // What it is, if it is none of these.
};

struct ValueInfoProto {
  std::string_view name;
  TypeProto type;
};

struct GraphProto;

struct AttributeProto {
  enum class Type {
    kUndefined,
    kFloat,
    kInt,
    kString,
    kTensor,
    kGraph,
    kFloats,
    kInts,
    kStrings,
    kSparseTensor = 11,
    kType = 13
  };
  std::string_view name;
  std::string_view ref_attr_name;
  Type type = Type::kUndefined;
  std::vector<float> floats;
  std::vector<std::int64_t> ints;
  std::vector<std::string_view> strings;
  std::shared_ptr<TensorProto> tensor;
  std::shared_ptr<GraphProto> graph;
  std::shared_ptr<TypeProto> type_proto;
};

struct NodeProto {
  std::string name;  // Unique in the model: a missing or repeated one is made from the operator and the position.
  std::string_view op_type;
  std::string_view domain;  // Empty for ai.onnx.
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
  std::string_view bytes;  // The whole message.
};

struct GraphProto {
  std::string_view name;
  std::string_view doc_string;
  std::vector<NodeProto> nodes;  // In an order in which they can run, whatever the file's was.
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  std::vector<std::string_view> captures;  // The names that it reads from enclosing graphs.
};

struct FunctionProto {
  std::string_view domain;
  std::string_view overload;
  GraphProto body;
  std::vector<AttributeProto> defaults;
  OpsetImports opsets;
};

struct ModelProto {
  std::int64_t ir_version = 0;
  std::string_view producer_name;
  std::string_view domain;
  std::string_view doc_string;
  std::int64_t model_version = 0;
  KeyValues metadata;
  OpsetImports opsets;
  GraphProto graph;
  std::vector<FunctionProto> functions;
};

ModelProto parse_model(std::string_view bytes);

// Sorts the nodes and finds the captures. Throws for a cycle and for a name that is defined twice.
void order_nodes(GraphProto& graph);

}  // namespace fractile::onnx
