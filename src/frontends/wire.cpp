#include "frontends/wire.hpp"

namespace fractile {

Error malformed(std::string_view format, std::string_view what) {
  return invalid_model("not {}, or a damaged one: {}", format, what);
}

void parse_as(std::string_view format, FunctionRef<void()> parse) {
  try {
    parse();
  } catch (const WrongWireType& error) {
    throw malformed(format, error.what());
  } catch (const protozero::end_of_buffer_exception&) {
    throw malformed(format, "it ends in the middle of a field, as a truncated file does");
  } catch (const protozero::exception&) {
    throw malformed(format, "it is not a protocol buffer");
  }
}

std::string replace_tensors(std::string_view message, const NewTensors& tensors) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (Fields field(message); field.next();) {
    const unsigned number = field.number();
    const std::string_view body = field.any_value();
    const auto tensor = tensors.lower_bound(body.data());
    if (body.empty() || tensor == tensors.end() || tensor->first >= body.data() + body.size())
      bytes += field.whole();
    else
      add_bytes(writer, number, tensor->first == body.data() ? tensor->second : replace_tensors(body, tensors));
  }
  return bytes;
}

}  // namespace fractile
