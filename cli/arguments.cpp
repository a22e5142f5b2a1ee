#include <algorithm>
#include <charconv>
#include <cstdio>
#include <filesystem>

#include "commands.hpp"

namespace fractile::cli {
namespace {

// Without the white space around them, and without the empty ones.
std::vector<std::string> read_lines(const std::string& path) {
  constexpr const char* kSpace = " \t\r\n";
  const std::string text = load_text(path);
  std::vector<std::string> lines;
  for (size_t end = 0, start = 0; (start = text.find_first_not_of(kSpace, end)) != std::string::npos;) {
    end = text.find_first_of("\r\n", start);
    lines.push_back(text.substr(start, text.find_last_not_of(kSpace, end) + 1 - start));
  }
  return lines;
}

// NAME=SHAPE, NAME:SHAPE or NAME[SHAPE], or a shape alone for the only input. A name may hold those signs too.
void add_shape(const std::string& given, SessionOptions& options) {
  size_t end = given.rfind('=');
  if (end == std::string::npos) end = given.find_last_of(":[");
  std::string name = end == std::string::npos ? "" : given.substr(0, end);
  if (name.ends_with(' ') || (name.ends_with(':') && given[end] == '[')) name.pop_back();
  if (!options.shapes.emplace(name, parse_shape(given.substr(end + 1))).second)
    throw bad_usage("--shape: that of \"" + name + "\" is given twice");
}

// It protects the files that they name.
SessionOptions session_options(const Arguments& arguments) {
  protect_file(arguments.session.precision, "the recipe");
  protect_file(arguments.keep_dtype, "the keep-dtype list");
  for (const std::string& plugin : arguments.session.plugins) protect_file(plugin, "a plugin");
  SessionOptions options = arguments.session;
  if (!arguments.keep_dtype.empty()) options.keep_dtype = read_lines(arguments.keep_dtype);
  for (const std::string& shape : arguments.shapes) add_shape(shape, options);
  return options;
}

}  // namespace

Error bad_usage(const std::string& message) { return {ErrorKind::kInvalidArgument, message}; }

Error needs_tokenizer(const std::string& command, const std::string& usage) {
  return {ErrorKind::kUnsupported,
          "a language model's text needs a tokenizer, so this is a command of the Python package: run pip install "
          "'fractile[text]', and then python -m fractile " +
              command + " " + usage};
}

void note(const std::string& message) { std::fprintf(stderr, "fractile: note: %s\n", message.c_str()); }

std::vector<std::int64_t> parse_shape(const std::string& text) {
  std::string_view rest = text;
  const auto skip_any = [&](std::string_view signs) {
    rest.remove_prefix(std::min(rest.find_first_not_of(signs), rest.size()));
  };
  std::vector<std::int64_t> shape;
  skip_any(" [(");
  while (rest.find_first_not_of(" ])") != std::string_view::npos) {
    const auto [end, failure] = std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
    if (failure != std::errc() || shape.back() < 0)
      throw bad_usage("expected a shape such as 1x3x224x224, with a number for each axis, got \"" + text + "\"");
    rest.remove_prefix(end - rest.data());
    skip_any(" ");
    for (const std::string_view separator : {"x", "X", ",", ";", "*", "×"}) {
      if (!rest.starts_with(separator)) continue;
      rest.remove_prefix(separator.size());
      break;
    }
    skip_any(" ");
  }
  return shape;
}

void protect_dump(const std::string& folder) {
  std::error_code failure;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, failure)) {
    const std::filesystem::path extension = entry.path().extension();
    if (extension == ".npy" || extension == ".bin" || extension == ".csv" || extension == ".json")
      protect_file(entry.path(), "a file of the dump");
  }
}

Session open_session(const Arguments& arguments) {
  Session session(arguments.model, session_options(arguments));
  for (const std::string& notice : session.notices()) note(notice);
  return session;
}

Generator open_generator(const Arguments& arguments) {
  Generator generator(arguments.model, session_options(arguments));
  for (const std::string& notice : generator.notices()) note(notice);
  return generator;
}

Session open_protected_session(const Arguments& arguments) {
  Session session = open_session(arguments);
  for (const std::string& file : model_files(session)) protect_file(file, "the model");
  return session;
}

}  // namespace fractile::cli
