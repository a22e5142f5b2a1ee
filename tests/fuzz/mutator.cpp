// Mutates one field of a protobuf message and mends the lengths around it. Nearly every change of plain bytes would
// end in the parser.
#include <array>
#include <limits>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <vector>

#include "support.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

namespace fractile::fuzz {
namespace {

using protozero::pbf_wire_type;
using Random = std::minstd_rand;

constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
constexpr std::array<std::int64_t, 10> kOddIntegers{-kLargest - 1, -3, -1, 0, 1, 2, 17, 1LL << 31, 1LL << 40, kLargest};
constexpr std::array<float, 6> kOddFloats{
    0, -1, 1e-30F, 1e30F, std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()};

struct Field {
  protozero::pbf_tag_type tag;
  pbf_wire_type type;
  std::int64_t integer = 0;
  float real = 0;
  std::string bytes;
};

// Nothing if the bytes are no message of the wire types that ONNX commonly has.
std::vector<Field> parse(const std::string& message) try {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(message); reader.next();) {
    Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
    if (field.type == pbf_wire_type::varint) {
      field.integer = reader.get_int64();
    } else if (field.type == pbf_wire_type::fixed32) {
      field.real = reader.get_float();
    } else if (field.type == pbf_wire_type::length_delimited) {
      field.bytes = reader.get_string();
    } else {
      return {};
    }
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string serialize(const std::vector<Field>& fields) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const Field& field : fields) {
    if (field.type == pbf_wire_type::varint) writer.add_int64(field.tag, field.integer);
    if (field.type == pbf_wire_type::fixed32) writer.add_float(field.tag, field.real);
    if (field.type == pbf_wire_type::length_delimited) writer.add_bytes(field.tag, field.bytes);
  }
  return message;
}

std::int64_t changed(std::int64_t integer, Random& random) {
  if (random() % 2 == 0) return kOddIntegers[random() % kOddIntegers.size()];
  return integer % 1000 + static_cast<std::int64_t>(random() % 9) - 4;
}

void mutate_bytes(std::string& bytes, Random& random) {
  const std::size_t size = bytes.size();
  if (size > 0 && size % 8 == 0 && random() % 4 != 0) {  // Likely a tensor's raw data.
    const std::int64_t integer = changed(0, random);
    bytes.replace(random() % size / 8 * 8, 8, reinterpret_cast<const char*>(&integer), 8);
    return;
  }
  bytes.resize(size + 16);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
}

// A changed name leaves a tensor dangling, so fields are picked by how many numbers they hold.
double weight(const Field& field, int depth = 0) {
  if (field.type != pbf_wire_type::length_delimited) return 1;
  double sum = field.tag == 9 ? 2 : 0.05;  // TensorProto.raw_data
  if (depth < 12) {
    for (const Field& inner : parse(field.bytes)) sum += weight(inner, depth + 1);
  }
  return sum;
}

void mutate(std::string& message, Random& random) {
  std::vector<Field> fields = parse(message);
  if (fields.empty()) return mutate_bytes(message, random);
  std::vector<double> weights;
  for (const Field& field : fields) weights.push_back(weight(field));
  const auto field = fields.begin() + std::discrete_distribution(weights.begin(), weights.end())(random);
  if (const auto choice = random() % 40; choice == 0) {
    fields.erase(field);
  } else if (choice == 1) {
    fields.insert(field, Field(*field));
  } else if (field->type == pbf_wire_type::length_delimited) {
    mutate(field->bytes, random);
  } else {
    field->integer = changed(field->integer, random);
    field->real = kOddFloats[random() % kOddFloats.size()];
  }
  message = serialize(fields);
}

}  // namespace
}  // namespace fractile::fuzz

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  using namespace fractile::fuzz;
  Random random(seed);
  if (random() % 8 == 0) return LLVMFuzzerMutate(data, size, capacity);
  std::string model(as_text(data, size));
  mutate(model, random);
  return model.copy(reinterpret_cast<char*>(data), capacity);
}
