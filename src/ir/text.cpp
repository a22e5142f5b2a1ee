#include "ir/text_reader.hpp"

namespace fractile {
namespace {

// Never spelled as an integer would be.
template <class Float>
std::string float_text(Float value) {
  const std::string spelling = text("{}", value);
  return spelling.find_first_of(".en") == std::string::npos ? spelling + ".0" : spelling;
}

std::string attribute_text(const Attribute& attribute) {
  using enum Attribute::Kind;
  if (attribute.kind == kTensor) {
    return text("{}{{{}}}", attribute.tensor, elements_text(attribute.tensor));
  }
  const std::string items =
      join(attribute.ints, ",") + joined(attribute.floats, float_text<float>) + joined(attribute.strings, quoted);
  const bool is_list = attribute.kind == kInts || attribute.kind == kFloats || attribute.kind == kStrings;
  return is_list && !items.empty() ? text("[{}]", items) : items;
}

template <class T>
T parse_whole(std::string_view source, T (TextReader::*read)()) {
  TextReader reader(source);
  T result = (reader.*read)();
  reader.expect_end();
  return result;
}

}  // namespace

std::string quoted(std::string_view name) {
  std::string spelling = "\"";
  for (char c : name) {
    if (c == '"' || c == '\\') spelling += '\\';
    spelling += c;
  }
  return spelling + '"';
}

std::string elements_text(const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return joined(tensor.strings(), quoted);
  if (tensor.dtype() == DType::kFloat64) return joined(to_vector<double>(tensor), float_text<double>);
  if (is_float(tensor.dtype())) return joined(to_vector<float>(tensor), float_text<float>);
  return join(to_vector<int64_t>(tensor), ",");
}

std::string to_text(const Attributes& attributes) {
  std::vector<std::string> entries;
  for (const Attribute& attribute : attributes) {
    const std::string value = attribute_text(attribute);
    if (!value.empty()) entries.push_back(text("{} = {}", attribute.name, value));
  }
  return entries.empty() ? "" : text("{{{}}}", join(entries));
}

Attributes parse_attributes(std::string_view source) { return parse_whole(source, &TextReader::attributes); }

Dim parse_dim(std::string_view source) { return parse_whole(source, &TextReader::dim); }

}  // namespace fractile
