#include "api/onnxruntime/options.hpp"

#include <cstdio>
#include <utility>

#include "api/onnxruntime/value.hpp"

namespace fractile::ort {
namespace {

const char* value_or_null(const Entries& entries, const char* key) {
  const auto entry = key ? entries.find(key) : entries.end();
  return entry == entries.end() ? nullptr : entry->second.c_str();
}

void list_entries(KeyValuePairs& pairs) {
  pairs.keys.clear();
  pairs.values.clear();
  for (const auto& [key, value] : pairs.entries) {
    pairs.keys.push_back(key.c_str());
    pairs.values.push_back(value.c_str());
  }
}

void CreateKeyValuePairs(KeyValuePairs** out) {
  if (out != nullptr) *out = new KeyValuePairs;
}

void AddKeyValuePair(KeyValuePairs* pairs, const char* key, const char* value) {
  if (pairs == nullptr || key == nullptr || value == nullptr) return;
  pairs->entries[key] = value;
  list_entries(*pairs);
}

void RemoveKeyValuePair(KeyValuePairs* pairs, const char* key) {
  if (pairs == nullptr || key == nullptr) return;
  pairs->entries.erase(key);
  list_entries(*pairs);
}

const char* GetKeyValue(const KeyValuePairs* pairs, const char* key) {
  return pairs ? value_or_null(pairs->entries, key) : nullptr;
}

void GetKeyValuePairs(const KeyValuePairs* pairs, const char* const** keys, const char* const** values, size_t* count) {
  if (keys != nullptr) *keys = pairs ? pairs->keys.data() : nullptr;
  if (values != nullptr) *values = pairs ? pairs->values.data() : nullptr;
  if (count != nullptr) *count = pairs ? pairs->entries.size() : 0;
}

struct ThreadingOptions {
  int threads = 0;
};

void CreateThreadingOptions(ThreadingOptions*& out) { out = new ThreadingOptions; }
void SetGlobalIntraOpNumThreads(ThreadingOptions& options, int threads) { options.threads = threads; }

void CreateEnvWithCustomLoggerAndGlobalThreadPools(Logger::Sink sink, void* parameter, int severity, const char* id,
                                                   const ThreadingOptions* threading, Env*& out) {
  out = new Env{{severity, id ? id : "", sink, parameter}, threading ? threading->threads : 0};
}
void CreateEnvWithCustomLogger(Logger::Sink sink, void* parameter, int severity, const char* id, Env*& out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(sink, parameter, severity, id, nullptr, out);
}
void CreateEnvWithGlobalThreadPools(int severity, const char* id, const ThreadingOptions* threading, Env*& out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(nullptr, nullptr, severity, id, threading, out);
}
void CreateEnv(int severity, const char* id, Env*& out) { CreateEnvWithGlobalThreadPools(severity, id, nullptr, out); }

// The client fills it in, so it is laid out as OrtEnvCreationOptions is.
struct EnvCreationOptions {
  std::uint32_t version;
  std::int32_t severity;
  const char* id;
  Logger::Sink sink;
  void* parameter;
  const ThreadingOptions* threading;
};

void CreateEnvWithOptions(const EnvCreationOptions& options, Env*& out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(options.sink, options.parameter, options.severity, options.id,
                                                options.threading, out);
}

void UpdateEnvWithCustomLogLevel(Env& env, int severity) { env.logger.least_severity = severity; }

void CreateSessionOptions(SessionOptions*& out) { out = new SessionOptions; }
void CloneSessionOptions(const SessionOptions& options, SessionOptions*& out) { out = new SessionOptions(options); }
void SetIntraOpNumThreads(SessionOptions& options, int threads) { options.threads = threads; }
void DisablePerSessionThreads(SessionOptions& options) { options.uses_env_threads = true; }
void EnableProfiling(SessionOptions& options, const char* /*prefix*/) { options.asks_for_profile = true; }
void DisableProfiling(SessionOptions& options) { options.asks_for_profile = false; }
void EnableMemPattern(SessionOptions& options) { options.has_memory_pattern = true; }
void DisableMemPattern(SessionOptions& options) { options.has_memory_pattern = false; }
void GetMemPatternEnabled(const SessionOptions& options, int& out) { out = options.has_memory_pattern ? 1 : 0; }
void SetSessionExecutionMode(SessionOptions& options, int mode) { options.execution_mode = mode; }
void GetSessionExecutionMode(const SessionOptions& options, int& out) { out = options.execution_mode; }
void SetOptimizedModelFilePath(SessionOptions& options, std::string_view path) {
  options.asks_for_optimized_model = !path.empty();
}
void SetSessionLogId(SessionOptions& options, std::string_view id) { options.logger.id = id; }
void SetSessionLogSeverityLevel(SessionOptions& options, int severity) { options.logger.least_severity = severity; }
void SetUserLoggingFunction(SessionOptions& options, Logger::Sink sink, void* parameter) {
  options.logger.sink = sink;
  options.logger.parameter = parameter;
}
void AddFreeDimensionOverrideByName(SessionOptions& options, std::string_view name, std::int64_t extent) {
  options.fixed_extents[std::string(name)] = extent;
}

void add_new(std::map<std::string, Tensor>& initializers, std::string_view name, const Value& value) {
  if (!initializers.emplace(name, value.tensor().to_tensor()).second)
    throw invalid("initializer \"{}\" has already been added", name);
}

void AddInitializer(SessionOptions& options, std::string_view name, const Value& value) {
  add_new(options.initializers, name, value);
}

void AddExternalInitializers(SessionOptions& options, const char* const* names, const Value* const* values,
                             size_t count) {
  for (size_t i = 0; const Value* value : array(values, count, "the array of values")) {
    const char* const name = required(names, "the array of names")[i++];
    add_new(options.external_initializers, required(name, "a name"), *required(value, "a value"));
  }
}

void AddSessionConfigEntry(SessionOptions& options, std::string_view key, std::string_view value) {
  options.entries[std::string(key)] = value;
}

void HasSessionConfigEntry(const SessionOptions& options, std::string_view key, int& out) {
  out = options.entries.contains(key);
}

// Without a buffer, it only says how large one must be.
void GetSessionConfigEntry(const SessionOptions& options, std::string_view key, char* buffer, size_t& bytes) {
  const auto entry = options.entries.find(key);
  if (entry == options.entries.end()) throw invalid("there is no config entry \"{}\"", key);
  const size_t room = std::exchange(bytes, entry->second.size() + 1);
  if (buffer == nullptr) return;
  if (room < bytes) throw invalid("the entry needs {} bytes, but the buffer has {}", bytes, room);
  std::copy_n(entry->second.c_str(), bytes, buffer);
}

void GetSessionOptionsConfigEntries(const SessionOptions& options, KeyValuePairs*& out) {
  out = new KeyValuePairs{options.entries};
  list_entries(*out);
}

void CreateRunOptions(RunOptions*& out) { out = new RunOptions; }
void RunOptionsSetTerminate(RunOptions& options) { *options.terminate = true; }
void RunOptionsUnsetTerminate(RunOptions& options) { *options.terminate = false; }
void RunOptionsSetRunLogSeverityLevel(RunOptions& options, int level) { options.log_severity = level; }
void RunOptionsGetRunLogSeverityLevel(const RunOptions& options, int& out) { out = options.log_severity; }
void RunOptionsSetRunLogVerbosityLevel(RunOptions& options, int level) { options.log_verbosity = level; }
void RunOptionsGetRunLogVerbosityLevel(const RunOptions& options, int& out) { out = options.log_verbosity; }
void RunOptionsSetRunTag(RunOptions& options, const char* tag) { options.tag = tag ? tag : ""; }
void RunOptionsGetRunTag(const RunOptions& options, const char*& out) { out = options.tag.c_str(); }
void AddRunConfigEntry(RunOptions& options, std::string_view key, std::string_view value) {
  options.entries[std::string(key)] = value;
}
const char* GetRunConfigEntry(const RunOptions* options, const char* key) {
  return options ? value_or_null(options->entries, key) : nullptr;
}

}  // namespace

void Logger::warn(const std::string& message) const {
  constexpr int kWarning = 2;
  if (least_severity > kWarning) return;
  if (sink != nullptr) {
    sink(parameter, kWarning, "fractile", id.c_str(), "", message.c_str());
  } else {
    std::fprintf(stderr, "fractile: warning: %s\n", message.c_str());
  }
}

Logger logger_of(const Env& env, const SessionOptions& options) {
  const Logger& own = options.logger;
  const Logger& to = own.sink ? own : env.logger;
  return {(own.least_severity >= 0 ? own : env.logger).least_severity, (own.id.empty() ? env.logger : own).id, to.sink,
          to.parameter};
}

Functions option_functions() {
  return {
      FRACTILE_ORT_PLAIN(CreateKeyValuePairs),
      FRACTILE_ORT_PLAIN(AddKeyValuePair),
      FRACTILE_ORT_PLAIN(RemoveKeyValuePair),
      FRACTILE_ORT_PLAIN(GetKeyValue),
      FRACTILE_ORT_PLAIN(GetKeyValuePairs),
      FRACTILE_ORT_RELEASE(KeyValuePairs),

      FRACTILE_ORT_GUARDED(CreateThreadingOptions),
      FRACTILE_ORT_GUARDED(SetGlobalIntraOpNumThreads),
      FRACTILE_ORT_IGNORED(SetGlobalInterOpNumThreads),
      FRACTILE_ORT_IGNORED(SetGlobalSpinControl),
      FRACTILE_ORT_IGNORED(SetGlobalDenormalAsZero),
      FRACTILE_ORT_IGNORED(SetGlobalIntraOpThreadAffinity),
      FRACTILE_ORT_IGNORED(SetGlobalCustomCreateThreadFn),
      FRACTILE_ORT_IGNORED(SetGlobalCustomThreadCreationOptions),
      FRACTILE_ORT_IGNORED(SetGlobalCustomJoinThreadFn),
      FRACTILE_ORT_RELEASE(ThreadingOptions),

      FRACTILE_ORT_GUARDED(CreateEnv),
      FRACTILE_ORT_GUARDED(CreateEnvWithCustomLogger),
      FRACTILE_ORT_GUARDED(CreateEnvWithGlobalThreadPools),
      FRACTILE_ORT_GUARDED(CreateEnvWithCustomLoggerAndGlobalThreadPools),
      FRACTILE_ORT_GUARDED(CreateEnvWithOptions),
      FRACTILE_ORT_GUARDED(UpdateEnvWithCustomLogLevel),
      FRACTILE_ORT_IGNORED(EnableTelemetryEvents),
      FRACTILE_ORT_IGNORED(DisableTelemetryEvents),
      FRACTILE_ORT_IGNORED(SetLanguageProjection),
      FRACTILE_ORT_RELEASE(Env),

      FRACTILE_ORT_GUARDED(CreateSessionOptions),
      FRACTILE_ORT_GUARDED(CloneSessionOptions),
      FRACTILE_ORT_GUARDED(SetIntraOpNumThreads),
      FRACTILE_ORT_GUARDED(DisablePerSessionThreads),
      FRACTILE_ORT_GUARDED(EnableProfiling),
      FRACTILE_ORT_GUARDED(DisableProfiling),
      FRACTILE_ORT_GUARDED(EnableMemPattern),
      FRACTILE_ORT_GUARDED(DisableMemPattern),
      FRACTILE_ORT_GUARDED(GetMemPatternEnabled),
      FRACTILE_ORT_GUARDED(SetSessionExecutionMode),
      FRACTILE_ORT_GUARDED(GetSessionExecutionMode),
      FRACTILE_ORT_GUARDED(SetOptimizedModelFilePath),
      FRACTILE_ORT_GUARDED(SetSessionLogId),
      FRACTILE_ORT_GUARDED(SetSessionLogSeverityLevel),
      FRACTILE_ORT_GUARDED(SetUserLoggingFunction),
      FRACTILE_ORT_GUARDED(AddFreeDimensionOverrideByName),
      FRACTILE_ORT_GUARDED(AddInitializer),
      FRACTILE_ORT_GUARDED(AddExternalInitializers),
      FRACTILE_ORT_GUARDED(AddSessionConfigEntry),
      FRACTILE_ORT_GUARDED(HasSessionConfigEntry),
      FRACTILE_ORT_GUARDED(GetSessionConfigEntry),
      FRACTILE_ORT_GUARDED(GetSessionOptionsConfigEntries),
      FRACTILE_ORT_IGNORED(AddFreeDimensionOverride),
      FRACTILE_ORT_IGNORED(EnableCpuMemArena),
      FRACTILE_ORT_IGNORED(DisableCpuMemArena),
      FRACTILE_ORT_IGNORED(SetDeterministicCompute),
      FRACTILE_ORT_IGNORED(SetInterOpNumThreads),
      FRACTILE_ORT_IGNORED(SetSessionGraphOptimizationLevel),
      FRACTILE_ORT_IGNORED(SetSessionLogVerbosityLevel),
      FRACTILE_ORT_IGNORED(SessionOptionsSetCustomCreateThreadFn),
      FRACTILE_ORT_IGNORED(SessionOptionsSetCustomThreadCreationOptions),
      FRACTILE_ORT_IGNORED(SessionOptionsSetCustomJoinThreadFn),
      FRACTILE_ORT_IGNORED(SessionOptionsSetLoadCancellationFlag),
      FRACTILE_ORT_RELEASE(SessionOptions),

      FRACTILE_ORT_GUARDED(CreateRunOptions),
      FRACTILE_ORT_GUARDED(RunOptionsSetTerminate),
      FRACTILE_ORT_GUARDED(RunOptionsUnsetTerminate),
      FRACTILE_ORT_GUARDED(RunOptionsSetRunLogSeverityLevel),
      FRACTILE_ORT_GUARDED(RunOptionsGetRunLogSeverityLevel),
      FRACTILE_ORT_GUARDED(RunOptionsSetRunLogVerbosityLevel),
      FRACTILE_ORT_GUARDED(RunOptionsGetRunLogVerbosityLevel),
      FRACTILE_ORT_GUARDED(RunOptionsSetRunTag),
      FRACTILE_ORT_GUARDED(RunOptionsGetRunTag),
      FRACTILE_ORT_GUARDED(AddRunConfigEntry),
      FRACTILE_ORT_PLAIN(GetRunConfigEntry),
      FRACTILE_ORT_RELEASE(RunOptions),
  };
}

}  // namespace fractile::ort
