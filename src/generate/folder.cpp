#include "generate/folder.hpp"

#include <array>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/io/json.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFileNames{"config.json",        "generation_config.json", "genai_config.json",
                                "tokenizer.json",     "tokenizer_config.json",  "special_tokens_map.json",
                                "chat_template.json", "chat_template.jinja"};

// Calls `read` with the file's object, if there is such a file.
template <class Read>
void read_json(const ModelFolder& folder, const std::string& name, Read read) {
  const std::string* bytes = folder.file(name);
  if (bytes == nullptr) return;
  const std::string path = fs::path(folder.folder) / name;
  try {
    const Json json = Json::parse(text_in(*bytes));
    if (!json.is_object()) throw invalid_model("it does not hold a JSON object");
    read(json);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw invalid_model("{}: it is damaged: {}", path, as_text(message.substr(message.find("] ") + 2)));
  } catch (const Error& error) {
    throw within(path, error);
  }
}

// That halves a tokenizer.
std::string without_white_space(std::string_view json) {
  std::string kept;
  bool is_in_string = false;
  bool is_escaped = false;
  for (const char letter : json) {
    if (is_in_string || (letter != ' ' && letter != '\n' && letter != '\r' && letter != '\t')) kept += letter;
    if (letter == '"' && !is_escaped) is_in_string = !is_in_string;
    is_escaped = letter == '\\' && !is_escaped;
  }
  return kept;
}

// Empty unless it is a plan.
CarriedFiles files_carried_by(const std::string& path) {
  if (!fs::is_regular_file(path)) return {};
  const Blob bytes = map_file(path);
  try {
    return is_plan(bytes.bytes) ? read_plan(bytes, /*verifies_weights=*/false).carried : CarriedFiles();
  } catch (const Error& error) {
    throw within(path, error);
  }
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

void take_special_tokens(const Json& object, ModelFolder& folder) {
  if (const Json& start = member(object, "bos_token_id"); start.is_number_integer())
    folder.start_token = start.get<Token>();
  const Json& value = member(object, "eos_token_id");
  if (!value.is_null())
    folder.end_tokens = value.is_array() ? value.get<std::vector<Token>>() : std::vector{value.get<Token>()};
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

std::set<std::string> models_in(const fs::path& folder, std::string_view extension) {
  std::set<std::string> models;
  for (const char* inner : {"", "onnx"}) {
    if (!fs::is_directory(folder / inner)) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder / inner)) {
      const fs::path name = entry.path().filename();
      if (name.extension() == extension && !name.string().starts_with('.')) models.insert(inner / name);
    }
  }
  return models;
}

// A plan is taken only where no .onnx file is. `named` is what the settings call the model, if they do.
std::string only_model_in(const fs::path& folder, const std::string& named) {
  std::set<std::string> models = models_in(folder, ".onnx");
  const std::set<std::string> plans = models_in(folder, ".plan");
  if (!named.empty() && (fs::exists(folder / named) || !models.empty() || plans.empty())) return folder / named;
  if (models.empty()) models = plans;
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

  if (!model_path.empty()) files_ = files_carried_by(model_path);
  if (!files_.empty()) {
    folder = fs::absolute(model_path).lexically_normal();
  } else {
    read_files(root);
  }
  if (model_path.empty()) {
    std::string named;
    read_json(*this, "genai_config.json", [&](const Json& config) {
      const Json& name = member(member(member(config, "model"), "decoder"), "filename");
      if (!name.is_null()) name.get_to(named);
    });
    model_path = only_model_in(root, named);
    files_.merge(files_carried_by(model_path));
  }
  read_settings();
}

void ModelFolder::read_files(const std::string& root) {
  for (const char* name : kFileNames) {
    const fs::path path = fs::path(root) / name;
    if (!fs::exists(fs::symlink_status(path))) continue;
    try {
      files_[name] = std::string(read_file(path).bytes);
      paths.push_back(fs::absolute(path));
    } catch (const Error&) {
      failures_[name] = std::current_exception();
    }
  }
}

const std::string* ModelFolder::file(const std::string& name) const {
  if (failures_.contains(name)) std::rethrow_exception(failures_.at(name));
  return files_.contains(name) ? &files_.at(name) : nullptr;
}

CarriedFiles ModelFolder::files_to_carry() const {
  CarriedFiles carried;
  for (const std::string name : kFileNames) {
    if (const std::string* bytes = file(name))
      carried[name] = name.ends_with(".json") && Json::accept(*bytes) ? without_white_space(*bytes) : *bytes;
  }
  return carried;
}

// A later file overrides an earlier one.
void ModelFolder::read_settings() {
  read_json(*this, "config.json", [&](const Json& config) {
    for (const Json* part : {&member(config, "text_config"), &config}) {
      for (const char* key : {"n_ctx", "seq_length", "max_seq_len", "n_positions", "max_position_embeddings"})
        take(*part, key, context_length);
      take(*part, "head_dim", head_size);
      take_special_tokens(*part, *this);
    }
  });
  read_json(*this, "generation_config.json", [&](const Json& config) {
    take_special_tokens(config, *this);
    sampling = sampling_in(config);
  });
  read_json(*this, "genai_config.json", [&](const Json& config) {
    const Json& model = member(config, "model");
    const Json& decoder = member(model, "decoder");
    take(model, "context_length", context_length);
    take(decoder, "head_size", head_size);
    take_special_tokens(model, *this);
    sampling = sampling_in(member(config, "search"));
    for (const char* side : {"inputs", "outputs"}) {
      for (const auto& entry : member(decoder, side).items()) {
        if (entry.value().is_string()) usual_names[entry.value().get<std::string>()] = entry.key();
      }
    }
  });
  if (context_length && *context_length <= 0) context_length.reset();
}

}  // namespace fractile
