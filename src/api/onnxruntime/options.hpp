#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "api/onnxruntime/function.hpp"
#include "fractile/tensor.hpp"

namespace fractile::ort {

using Entries = std::map<std::string, std::string, std::less<>>;

struct KeyValuePairs {
  Entries entries;
  // Into the entries, for GetKeyValuePairs.
  std::vector<const char*> keys;
  std::vector<const char*> values;
};

// Where warnings go. Fractile logs nothing else.
struct Logger {
  using Sink = void (*)(void* parameter, int severity, const char* category, const char* id, const char* location,
                        const char* message);

  int least_severity = -1;  // A session's is negative if it takes the environment's.
  std::string id;
  Sink sink = nullptr;
  void* parameter = nullptr;

  void warn(const std::string& message) const;  // To standard error if there is no sink.
};

struct Env {
  Logger logger;
  int threads = 0;  // For the sessions that have none of their own.
};

struct SessionOptions {
  int threads = 0;
  bool uses_env_threads = false;
  bool asks_for_profile = false;
  bool asks_for_optimized_model = false;
  // These two are only kept to be read back.
  bool has_memory_pattern = true;
  int execution_mode = 0;
  Logger logger;
  Entries entries;
  std::map<std::string, std::int64_t, std::less<>> fixed_extents;  // By the name of the dimension.
  // Values for the model's initializers. It must have each of the external ones.
  std::map<std::string, Tensor> initializers;
  std::map<std::string, Tensor> external_initializers;
};

// The session's own, with the environment's settings for those that it lacks.
Logger logger_of(const Env& env, const SessionOptions& options);

struct RunOptions {
  // The runs of RunAsync share it.
  std::shared_ptr<std::atomic<bool>> terminate = std::make_shared<std::atomic<bool>>();
  int log_severity = -1;
  int log_verbosity = 0;
  std::string tag;
  Entries entries;
};

}  // namespace fractile::ort
