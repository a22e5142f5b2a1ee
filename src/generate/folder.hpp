#pragma once

#include "fractile/generator.hpp"

namespace fractile {

// What the files beside a language model say of it. Any of them may be absent.
struct ModelFolder {
  // `path` is the folder, or one of its files.
  explicit ModelFolder(const std::string& path);

  std::string folder;
  std::string model_path;
  std::optional<std::int64_t> context_length;
  std::optional<std::int64_t> head_size;
  std::vector<Token> end_tokens;
  GenerateOptions sampling;
  std::map<std::string, std::string> usual_names;  // Of inputs and outputs that the model names otherwise.
};

}  // namespace fractile
