#pragma once

#include "fractile/fractile.hpp"

// What the commands do, as functions.
namespace fractile {

FRACTILE_API Tensor load_npy(const std::string& path);
FRACTILE_API void save_npy(const std::string& path, const Tensor& tensor);
// Writes NAME.npy for each tensor and NAME.0.npy, NAME.1.npy... for each sequence, and makes the folder if need be.
// What a file name cannot hold is percent-encoded.
FRACTILE_API void save_npy_folder(const std::string& folder, const NamedData& values);

// The type and range of each value.
FRACTILE_API Report summarize(const std::vector<ValueInfo>& order, const NamedData& values);

struct BenchOptions {
  int runs = 0;  // 0 runs for `seconds`, and at least five times.
  double seconds = 2;
  bool profile = false;  // Adds each node's time.
  std::string trace;     // A file for the nodes of one run, in the Trace Event format that Perfetto opens.
};

// Latency, load time and the process's peak memory. Missing inputs are made up, at the session's typical shapes.
FRACTILE_API Report bench(const Session& session, const NamedData& inputs, const BenchOptions& options = {});

}  // namespace fractile
