#include "api/onnxruntime/session.hpp"

#include <filesystem>
#include <fstream>
#include <utility>

#include "api/onnxruntime/memory.hpp"
#include "api/onnxruntime/types.hpp"
#include "fractile/initializers.hpp"

namespace fractile::ort {
namespace {

size_t position_in(const std::map<std::string_view, size_t>& positions, std::string_view name, std::string_view role) {
  if (const auto found = positions.find(name); found != positions.end()) return found->second;
  std::string names;
  for (const auto& entry : positions) names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", entry.first);
  throw invalid("there is no {} \"{}\"; the model has {}", role, name, names.empty() ? "none" : names);
}

std::span<const std::byte> bytes_of(const std::string& text) { return std::as_bytes(std::span(text)); }

bool replaces_initializers(const SessionOptions& options) {
  return !options.initializers.empty() || !options.external_initializers.empty();
}

fractile::SessionOptions translate(const Env& env, const SessionOptions& options) {
  fractile::SessionOptions own;
  own.threads = std::max(0, options.uses_env_threads ? env.threads : options.threads);
  const auto folder = options.entries.find("session.model_external_initializers_file_folder_path");
  if (folder != options.entries.end()) own.external_data = folder->second;
  return own;
}

fractile::Session compile(std::span<const std::byte> bytes, const SessionOptions& options,
                          const fractile::SessionOptions& own) {
  if (!replaces_initializers(options)) return fractile::Session(bytes, own);
  const auto model = std::make_shared<std::string>(
      replace_initializers(bytes_of(replace_initializers(bytes, options.external_initializers)), options.initializers,
                           /*must_exist=*/false));
  return fractile::Session(bytes_of(*model), own, model);
}

fractile::Session compile(const std::string& path, const SessionOptions& options, fractile::SessionOptions own) {
  if (!replaces_initializers(options)) return fractile::Session(path, own);
  std::error_code failure;
  const std::uintmax_t size = std::filesystem::file_size(path, failure);
  std::string contents(failure ? 0 : size, '\0');
  if (failure || !std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents)))
    throw Error(ErrorKind::kIo, path + ": cannot read it");
  if (own.external_data.empty()) own.external_data = std::filesystem::absolute(path).parent_path();
  return compile(bytes_of(contents), options, own);
}

template <class Source>
Session* open(const Env& env, const Source& source, const SessionOptions* given) {
  const SessionOptions options = given ? *given : SessionOptions();
  const auto model =
      std::make_shared<Model>(compile(source, options, translate(env, options)), logger_of(env, options));
  model->pass_on_notices();
  if (options.asks_for_profile) model->logger.warn("EnableProfiling is ignored, and no file is written");
  if (options.asks_for_optimized_model)
    model->logger.warn("SetOptimizedModelFilePath is ignored, and no file is written");
  return new Session{model, options.fixed_extents};
}

void CreateSession(const Env& env, std::string_view path, const SessionOptions* options, Session*& out) {
  out = open(env, std::string(path), options);
}

void CreateSessionFromArray(const Env& env, const std::byte& first, size_t bytes, const SessionOptions* options,
                            Session*& out) {
  out = open(env, std::span(&first, bytes), options);
}

void CreateSessionWithPrepackedWeightsContainer(const Env& env, std::string_view path, const SessionOptions* options,
                                                void* /*container*/, Session*& out) {
  CreateSession(env, path, options, out);
}

void CreateSessionFromArrayWithPrepackedWeightsContainer(const Env& env, const std::byte& first, size_t bytes,
                                                         const SessionOptions* options, void* /*container*/,
                                                         Session*& out) {
  CreateSessionFromArray(env, first, bytes, options, out);
}

// The functions on one of a session's three lists.
template <const std::vector<ValueInfo>& (fractile::Session::*kList)() const>
struct Listed {
  static const ValueInfo& at(const Session& session, size_t index) {
    const std::vector<ValueInfo>& list = (session.model->session.*kList)();
    if (index >= list.size()) throw invalid("there is no entry {} among {}", index, list.size());
    return list[index];
  }

  static void count(const Session& session, size_t& out) { out = (session.model->session.*kList)().size(); }

  static void name(const Session& session, size_t index, Allocator& allocator, char*& out) {
    out = copy_text(allocator, at(session, index).name);
  }

  // Clients size their buffers by these extents, so a dimension that they have overridden must show as fixed.
  static void type(const Session& session, size_t index, TypeInfo*& out) {
    ValueInfo info = at(session, index);
    for (Dimension& dimension : info.shape ? std::span(*info.shape) : std::span<Dimension>()) {
      const auto fixed = session.fixed_extents.find(dimension.name);
      if (fixed != session.fixed_extents.end()) dimension = {fixed->second};
    }
    out = new TypeInfo(type_of(info));
  }
};
using Inputs = Listed<&fractile::Session::inputs>;
using Outputs = Listed<&fractile::Session::outputs>;
using Overridable = Listed<&fractile::Session::overridable_inputs>;

void SessionEndProfiling(Session& /*session*/, Allocator& allocator, char*& out) { out = copy_text(allocator, ""); }
void SessionGetProfilingStartTimeNs(const Session& /*session*/, std::uint64_t& out) { out = 0; }

using ModelMetadata = ModelInfo;

void SessionGetModelMetadata(const Session& session, ModelMetadata*& out) {
  out = new ModelMetadata(session.model->session.model_info());
}

template <std::string ModelMetadata::*kField>
void copy_field(const ModelMetadata& model, Allocator& allocator, char*& out) {
  out = copy_text(allocator, model.*kField);
}

void ModelMetadataGetVersion(const ModelMetadata& model, std::int64_t& out) { out = model.version; }

void ModelMetadataLookupCustomMetadataMap(const ModelMetadata& model, Allocator& allocator, std::string_view key,
                                          char*& out) {
  const auto entry = model.metadata.find(std::string(key));
  out = entry == model.metadata.end() ? nullptr : copy_text(allocator, entry->second);
}

void ModelMetadataGetCustomMetadataMapKeys(const ModelMetadata& model, Allocator& allocator, char**& out,
                                           std::int64_t& count) {
  std::vector<char*> keys;
  for (const auto& entry : model.metadata) keys.push_back(copy_text(allocator, entry.first));
  out = copy_array(allocator, keys);
  count = std::ssize(keys);
}

}  // namespace

Model::Model(fractile::Session compiled, Logger given) : session(std::move(compiled)), logger(std::move(given)) {
  size_t position = 0;
  for (const ValueInfo& info : session.inputs()) inputs.emplace(info.name, position++);
  for (const ValueInfo& info : session.overridable_inputs()) inputs.emplace(info.name, position++);
  position = 0;
  for (const ValueInfo& info : session.outputs()) outputs.emplace(info.name, position++);
}

size_t Model::input_position(std::string_view name) const { return position_in(inputs, name, "input"); }
size_t Model::output_position(std::string_view name) const { return position_in(outputs, name, "output"); }

void Model::pass_on_notices() const {
  const std::vector<std::string>& notices = session.notices();
  for (size_t next = notices_passed; next < notices.size();) {
    if (notices_passed.compare_exchange_strong(next, next + 1)) logger.warn(notices[next++]);
  }
}

Functions session_functions() {
  return {
      FRACTILE_ORT_GUARDED(CreateSession),
      FRACTILE_ORT_GUARDED(CreateSessionFromArray),
      FRACTILE_ORT_GUARDED(CreateSessionWithPrepackedWeightsContainer),
      FRACTILE_ORT_GUARDED(CreateSessionFromArrayWithPrepackedWeightsContainer),
      FRACTILE_ORT_GUARDED_BY(SessionGetInputCount, Inputs::count),
      FRACTILE_ORT_GUARDED_BY(SessionGetInputName, Inputs::name),
      FRACTILE_ORT_GUARDED_BY(SessionGetInputTypeInfo, Inputs::type),
      FRACTILE_ORT_GUARDED_BY(SessionGetOutputCount, Outputs::count),
      FRACTILE_ORT_GUARDED_BY(SessionGetOutputName, Outputs::name),
      FRACTILE_ORT_GUARDED_BY(SessionGetOutputTypeInfo, Outputs::type),
      FRACTILE_ORT_GUARDED_BY(SessionGetOverridableInitializerCount, Overridable::count),
      FRACTILE_ORT_GUARDED_BY(SessionGetOverridableInitializerName, Overridable::name),
      FRACTILE_ORT_GUARDED_BY(SessionGetOverridableInitializerTypeInfo, Overridable::type),
      FRACTILE_ORT_GUARDED(SessionEndProfiling),
      FRACTILE_ORT_GUARDED(SessionGetProfilingStartTimeNs),
      FRACTILE_ORT_IGNORED(SessionReleaseCapturedGraph),
      FRACTILE_ORT_RELEASE(Session),

      FRACTILE_ORT_GUARDED(SessionGetModelMetadata),
      FRACTILE_ORT_GUARDED_BY(ModelMetadataGetProducerName, copy_field<&ModelMetadata::producer_name>),
      FRACTILE_ORT_GUARDED_BY(ModelMetadataGetGraphName, copy_field<&ModelMetadata::graph_name>),
      FRACTILE_ORT_GUARDED_BY(ModelMetadataGetGraphDescription, copy_field<&ModelMetadata::graph_description>),
      FRACTILE_ORT_GUARDED_BY(ModelMetadataGetDomain, copy_field<&ModelMetadata::domain>),
      FRACTILE_ORT_GUARDED_BY(ModelMetadataGetDescription, copy_field<&ModelMetadata::description>),
      FRACTILE_ORT_GUARDED(ModelMetadataGetVersion),
      FRACTILE_ORT_GUARDED(ModelMetadataLookupCustomMetadataMap),
      FRACTILE_ORT_GUARDED(ModelMetadataGetCustomMetadataMapKeys),
      FRACTILE_ORT_RELEASE(ModelMetadata),
  };
}

}  // namespace fractile::ort
