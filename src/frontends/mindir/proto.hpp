#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

// The messages of mind_ir.proto, as far as inference needs them. Text and tensor data point into the parsed bytes.
namespace fractile::mindir {

// The numbers of the fields that are also written.
enum TensorField { kDims = 1, kDataType = 2, kTensorName = 7, kRawData = 9, kExternalData = 12 };
enum ExternalField { kLocation = 1, kOffset, kLength };

struct TensorProto {
  struct External {
    std::string_view location;
    std::int64_t offset = 0;
    std::int64_t length = 0;
  };
  std::string_view name;
  std::int64_t data_type = 0;
  std::vector<std::int64_t> dims;  // In a type, -1 is an open extent, and -2 alone an open rank.
  std::optional<std::string_view> raw_data;
  std::optional<External> external;
  bool is_compressed = false;
  std::string_view bytes;  // The whole message.
};

// A constant, an option of a primitive, or the type of a value.
struct AttributeProto {
  // The numbers below kTensor are those of the dtypes.
  enum Type : std::int64_t {
    kTensor = 17,
    kTensors = 19,
    kTuple = 20,
    kList = 21,
    kMemoryMonad = 23,
    kIoMonad = 24,
    kNone = 25,
    kScalar = 39,
  };
  std::string_view name;
  std::int64_t type = 0;
  std::optional<std::int64_t> integer;
  std::optional<double> real;
  std::optional<std::string_view> string;
  std::vector<TensorProto> tensors;
  std::vector<AttributeProto> values;
  bool has_open_length = false;  // Of a tuple's type. Its first value is then the type of every item.

  bool is_tuple() const { return type == kTuple || type == kList; }
};

// Null if there is none.
const AttributeProto* find_attribute(const std::vector<AttributeProto>& attributes, std::string_view name);

struct ValueInfoProto {
  std::string_view name;
  AttributeProto type;
};

struct PrimitiveProto {
  std::string_view op_type;
  std::vector<AttributeProto> attributes;
};

struct NodeProto {
  std::string_view name;  // With its scope, as MindSpore's users know it: Default/conv1-Conv2d/Conv2D-op0.
  std::string_view output;
  std::string_view callee;                    // A primitive, a function or a value.
  const PrimitiveProto* primitive = nullptr;  // Set if it is the first.
  std::vector<std::string_view> inputs;
  std::vector<AttributeProto> attributes;

  bool is(std::string_view op_type) const { return primitive != nullptr && primitive->op_type == op_type; }
};

// The main graph, or a function.
struct GraphProto {
  std::string_view name;
  std::vector<NodeProto> nodes;  // Without the constants, in an order in which they can run.
  std::vector<TensorProto> parameters;
  std::vector<ValueInfoProto> inputs;
  ValueInfoProto output;
};

template <class T>
using ByName = std::unordered_map<std::string_view, T>;

struct ModelProto {
  std::string_view producer_name;
  std::string_view model_version;
  std::string_view description;
  std::vector<std::pair<std::string_view, std::string_view>> user_info;
  GraphProto graph;
  std::vector<GraphProto> functions;
  std::vector<AttributeProto> constants;  // Named as their nodes' outputs. Any graph may read any of them.
  ByName<PrimitiveProto> primitives;
};

// Its nodes point to its primitives, so it may be moved but not copied.
ModelProto parse_model(std::string_view bytes);

// Without the name of its graph: "conv1.weight" for "12_Net_construct_3:conv1.weight".
std::string_view own_name(std::string_view name);

}  // namespace fractile::mindir
