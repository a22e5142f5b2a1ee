#pragma once

#include <map>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

#include "base/error.hpp"
#include "base/function_ref.hpp"

// Reading and writing the fields of a protocol buffer.
namespace fractile {

using protozero::pbf_wire_type;

struct WrongWireType : Error {
  explicit WrongWireType(unsigned field) : Error(invalid_model("field {} has the wrong wire type", field)) {}
};

// `format` is what the bytes were taken for, such as "an ONNX model".
Error malformed(std::string_view format, std::string_view what);
// Calls `parse`, and reports damaged fields so.
void parse_as(std::string_view format, FunctionRef<void()> parse);

// A message's fields. protozero only asserts on a wire type, so each getter checks it.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() {
    start_ = reader_.data().data();
    return reader_.next();
  }
  bool has_length() const { return reader_.wire_type() == pbf_wire_type::length_delimited; }
  // The field with its number and length, once its value has been read or skipped.
  std::string_view whole() const { return {start_, reader_.data().data()}; }
  unsigned number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  std::int64_t integer() {
    expect(pbf_wire_type::varint);
    return reader_.get_int64();
  }

  std::string_view bytes() {
    expect(pbf_wire_type::length_delimited);
    // protozero's own lengths have 32 bits, and would wrap for a larger field.
    const protozero::data_view rest = reader_.data();
    const char* start = rest.data();
    const char* end = start + rest.size();
    const std::uint64_t length = protozero::decode_varint(&start, end);
    if (length > static_cast<std::uint64_t>(end - start)) throw protozero::end_of_buffer_exception();
    reader_ = protozero::pbf_reader(start + length, end - start - length);
    return {start, length};
  }

  // Passes over a field of any type, and gives its bytes if it has a length.
  std::string_view any_value() {
    if (has_length()) return bytes();
    skip();
    return {};
  }

  // Repeated fields come packed or one by one.
  void append_integers(std::vector<std::int64_t>& values) {
    if (reader_.wire_type() == pbf_wire_type::varint) return values.push_back(integer());
    const std::string_view packed = bytes();
    const char* end = packed.data() + packed.size();
    for (const char* cursor = packed.data(); cursor != end;) {
      values.push_back(static_cast<std::int64_t>(protozero::decode_varint(&cursor, end)));
    }
  }

  std::string_view fixed_width_bytes() {
    if (has_length()) return bytes();
    if (reader_.wire_type() != pbf_wire_type::fixed64) expect(pbf_wire_type::fixed32);
    const char* start = reader_.data().data();
    skip();
    return {start, reader_.data().data()};
  }

 private:
  void expect(pbf_wire_type type) const {
    if (reader_.wire_type() != type) throw WrongWireType(number());
  }

  protozero::pbf_reader reader_;
  const char* start_ = nullptr;
};

// The last length-delimited field of that number.
inline std::optional<std::string_view> find_field(std::string_view bytes, unsigned number) {
  std::optional<std::string_view> found;
  for (Fields field(bytes); field.next();) {
    if (field.number() == number)
      found = field.bytes();
    else
      field.skip();
  }
  return found;
}

inline void add_bytes(protozero::pbf_writer& writer, unsigned field, std::string_view bytes) {
  writer.add_bytes(field, bytes.data(), bytes.size());
}

// Encoded tensors, by the address of the message that each replaces.
using NewTensors = std::map<const char*, std::string>;

// The message with those tensors in their new forms, however deep they lie in it.
std::string replace_tensors(std::string_view message, const NewTensors& tensors);

}  // namespace fractile
