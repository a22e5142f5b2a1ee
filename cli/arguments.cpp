#include <charconv>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "commands.hpp"

namespace fractile::cli {
namespace {

Error bad_usage(const std::string& message) { return {ErrorKind::kInvalidArgument, message}; }

// Without the white space around them, and without the empty ones.
std::vector<std::string> read_lines(const std::string& path) {
  constexpr const char* kSpace = " \t\r";
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    const size_t first = line.find_first_not_of(kSpace);
    if (first != std::string::npos) lines.push_back(line.substr(first, line.find_last_not_of(kSpace) + 1 - first));
  }
  if (!file.eof()) throw Error(ErrorKind::kIo, "cannot read " + path);
  return lines;
}

// An input's name may hold an equals sign, and so may a path.
size_t end_of_name(const std::string& input, const Session& session) {
  size_t end = input.find('=');
  for (const ValueInfo& known : session.inputs()) {
    if (input.starts_with(known.name + '=')) end = std::max(end, known.name.size());
  }
  return end;
}

}  // namespace

std::vector<std::int64_t> parse_shape(const std::string& text) {
  std::vector<std::int64_t> shape;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    if (!shape.empty() && *next == 'x') ++next;
    const std::from_chars_result parsed = std::from_chars(next, end, shape.emplace_back());
    if (parsed.ec != std::errc() || shape.back() < 0)
      throw bad_usage("expected a shape such as 1x3x224x224, got \"" + text + "\"");
    next = parsed.ptr;
  }
  return shape;
}

NamedData narrowed_for(const Session& session, NamedData inputs) {
  for (const ValueInfo& info : session.inputs()) {
    const auto given = inputs.find(info.name);
    const bool npy_lacks_it =
        info.dtype >= DType::kBFloat16 && to_string(info.dtype).find("float") != std::string::npos;
    if (npy_lacks_it && given != inputs.end() && given->second.tensor().dtype() == DType::kFloat32)
      given->second = to_format(given->second.tensor(), {}, info.dtype);
  }
  return inputs;
}

NamedData load_inputs(const Arguments& arguments, const Session& session) {
  NamedData inputs;
  for (const std::string& input : arguments.inputs) {
    const size_t equals = end_of_name(input, session);
    if (equals == std::string::npos) throw bad_usage("-i: expected NAME=FILE.npy, got \"" + input + "\"");
    const std::string name = input.substr(0, equals);
    if (inputs.contains(name)) throw bad_usage("-i: input \"" + name + "\" is given twice");
    inputs[name] = load_npy(input.substr(equals + 1));
  }
  return narrowed_for(session, std::move(inputs));
}

SessionOptions session_options(const Arguments& arguments) {
  SessionOptions options = arguments.session;
  if (!arguments.keep_dtype.empty()) options.keep_dtype = read_lines(arguments.keep_dtype);
  for (const std::string& shape : arguments.shapes) {
    const size_t equals = shape.rfind('=');
    if (equals == std::string::npos) throw bad_usage("--shape: expected NAME=1x3x224x224, got \"" + shape + "\"");
    options.shapes[shape.substr(0, equals)] = parse_shape(shape.substr(equals + 1));
  }
  return options;
}

void refuse_to_replace_model(const Arguments& arguments, const std::string& path) {
  std::error_code absent;
  if (std::filesystem::equivalent(arguments.model, path, absent))
    throw bad_usage(path + ": writing it would replace the model");
}

Session open_session(const Arguments& arguments) {
  Session session(arguments.model, session_options(arguments));
  for (const std::string& notice : session.notices()) std::fprintf(stderr, "fractile: note: %s\n", notice.c_str());
  return session;
}

}  // namespace fractile::cli
