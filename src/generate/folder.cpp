#include "generate/folder.hpp"

#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/io/json.hpp"
#include "base/platform/file.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

namespace fs = std::filesystem;

// Calls `read` with the file's object, if there is such a file.
template <class Read>
void read_json(const fs::path& path, Read read) try {
  if (!fs::exists(fs::symlink_status(path))) return;
  const MappedFile file(path);
  const Json json = Json::parse(text_in(file.bytes()));
  if (!json.is_object()) throw invalid_model("it does not hold a JSON object");
  read(json);
} catch (const Json::exception& error) {
  const std::string_view message = error.what();
  throw invalid_model("{}: it is damaged: {}", path.string(), as_text(message.substr(message.find("] ") + 2)));
} catch (const Error& error) {
  throw std::string_view(error.what()).starts_with(path.string()) ? error : within(path.string(), error);
}

// Null if the object lacks it.
const Json& member(const Json& object, const char* key) {
  static const Json kAbsent;
  return object.contains(key) ? object[key] : kAbsent;
}

template <class T>
void take(const Json& object, const char* key, std::optional<T>& number) {
  const Json& value = member(object, key);
  if (value.is_null()) return;
  if (std::is_integral_v<T> ? !value.is_number_integer() : !value.is_number())
    throw invalid_model("\"{}\" must be a {}number", key, std::is_integral_v<T> ? "whole " : "");
  number = value.get<T>();
}

void take_end_tokens(const Json& object, std::vector<Token>& tokens) {
  const Json& value = member(object, "eos_token_id");
  if (!value.is_null()) tokens = value.is_array() ? value.get<std::vector<Token>>() : std::vector{value.get<Token>()};
}

GenerateOptions sampling_in(const Json& object) {
  GenerateOptions options;
  take(object, "repetition_penalty", options.repetition_penalty);
  if (member(object, "do_sample") != true) return options;
  options.temperature = 1;
  take(object, "temperature", options.temperature);
  take(object, "top_k", options.top_k);
  take(object, "top_p", options.top_p);
  return options;
}

std::string only_model_in(const fs::path& folder) {
  std::set<std::string> models;
  for (const char* inner : {"", "onnx"}) {
    if (!fs::is_directory(folder / inner)) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / inner)) {
      const fs::path name = entry.path().filename();
      if (name.extension() == ".onnx" && !name.string().starts_with('.')) models.insert(inner / name);
    }
  }
  for (const char* usual :
       {"model.onnx", "onnx/model.onnx", "decoder_model_merged.onnx", "onnx/decoder_model_merged.onnx"}) {
    if (models.contains(usual)) return folder / usual;
  }
  if (models.size() == 1) return folder / *models.begin();
  if (models.empty()) {
    throw Error(ErrorKind::kIo,
                text("{}: it holds no .onnx file; a model in another format must be exported first", folder.string()));
  }
  throw invalid_argument("{}: it holds several models, so name one of them: {}", folder.string(), join(models));
}

}  // namespace

ModelFolder::ModelFolder(const std::string& path) {
  if (!fs::exists(path)) throw Error(ErrorKind::kIo, text("{}: there is no such folder or file", path));
  fs::path root = path;
  if (!fs::is_directory(root)) {
    if (root.extension() != ".json" && root.extension() != ".jinja") model_path = path;
    root = root.has_parent_path() ? root.parent_path() : ".";
  }
  const auto is_configured = [](const fs::path& at) {
    return fs::exists(at / "genai_config.json") || fs::exists(at / "config.json");
  };
  const fs::path whole = (fs::absolute(root) / "").lexically_normal().parent_path();
  const bool is_inner = whole.filename() == "onnx" && !is_configured(whole) && is_configured(whole.parent_path());
  if (is_inner) root = whole.parent_path();
  folder = is_inner ? whole.parent_path() : whole;

  // A later file overrides an earlier one.
  read_json(root / "config.json", [&](const Json& config) {
    for (const Json* part : {&member(config, "text_config"), &config}) {
      for (const char* key : {"n_ctx", "seq_length", "max_seq_len", "n_positions", "max_position_embeddings"})
        take(*part, key, context_length);
      take(*part, "head_dim", head_size);
      take_end_tokens(*part, end_tokens);
    }
  });
  read_json(root / "generation_config.json", [&](const Json& config) {
    take_end_tokens(config, end_tokens);
    sampling = sampling_in(config);
  });
  read_json(root / "genai_config.json", [&](const Json& config) {
    const Json& model = member(config, "model");
    const Json& decoder = member(model, "decoder");
    take(model, "context_length", context_length);
    take(decoder, "head_size", head_size);
    take_end_tokens(model, end_tokens);
    sampling = sampling_in(member(config, "search"));
    for (const char* side : {"inputs", "outputs"}) {
      for (const auto& entry : member(decoder, side).items()) {
        if (entry.value().is_string()) usual_names[entry.value().get<std::string>()] = entry.key();
      }
    }
    if (model_path.empty() && decoder.contains("filename")) model_path = root / decoder["filename"].get<std::string>();
  });
  if (model_path.empty()) model_path = only_model_in(root);
  if (context_length && *context_length <= 0) context_length.reset();
}

}  // namespace fractile
