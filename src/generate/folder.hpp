#pragma once

#include <exception>

#include "compile/plan_file/plan_file.hpp"
#include "fractile/generator.hpp"

namespace fractile {

// What the files beside a language model, or those that its plan carries, say of it. Any of them may be absent.
struct ModelFolder {
  // `path` is the folder, or one of its files.
  explicit ModelFolder(const std::string& path);

  // Null if there is none. Throws if it could not be read.
  const std::string* file(const std::string& name) const;
  // All of them, without the white space of their JSON.
  CarriedFiles files_to_carry() const;

  std::string folder;  // The plan's path, if the files are all its own.
  std::string model_path;
  std::vector<std::string> paths;  // Of the files that lie in the folder.
  std::optional<std::int64_t> context_length;
  std::optional<std::int64_t> head_size;
  std::optional<Token> start_token;
  std::vector<Token> end_tokens;
  GenerateOptions sampling;
  std::map<std::string, std::string> usual_names;  // Of inputs and outputs that the model names otherwise.

 private:
  void read_files(const std::string& root);
  void read_settings();

  CarriedFiles files_;
  std::map<std::string, std::exception_ptr> failures_;  // Token ids need no tokenizer, so these wait until asked for.
};

}  // namespace fractile
