#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fractile/tensor.hpp"

namespace fractile {

FRACTILE_API std::string version();
// The instruction set that CPU kernels use: "avx512", "avx2", "neon" or "baseline". FRACTILE_ISA caps it.
FRACTILE_API std::string isa();

// For a plan, an option that is left empty is the one that the plan was saved with.
struct SessionOptions {
  std::string target;  // "cpu" (the default), "generic", "ascend-sim" or "cuda".
  int threads = 0;     // 0 takes all that affinity and the cgroup quota allow.
  // "fp32" (the default), "bf16", "int16", "int8", "int7", "fp16", or a recipe: its path or its JSON.
  std::string precision;
  bool fuse = true;  // Without fusion each of the model's tensors exists in a run.
  // The input shapes that kernels are chosen for. Others still run.
  std::map<std::string, std::vector<std::int64_t>> shapes;
  std::vector<std::string> plugins;   // Paths of shared libraries.
  std::string external_data;          // The folder of the model's external data, if not that of its file.
  std::optional<std::uint64_t> seed;  // Of random operators. Without one, sessions differ.
  bool verify = false;                // With map_weights, checks the checksums of a plan's weights all the same.

  // For "ascend-sim". docs/ascend.md defines each.
  std::string precision_mode;           // "force_fp16" by default.
  std::string overflow_mode;            // "inf" (the default) or "saturate".
  std::vector<std::string> keep_dtype;  // Names of nodes, or "OpType::" and a type, that are never narrowed.
  int streams = 0;                      // 0 takes the target's default.

  // Reads weights where they lie in a plan or a model's files, so that processes share them. Those files must then not
  // be written to while the session lives.
  bool map_weights = false;
};

struct Dimension {
  std::int64_t extent = -1;  // -1 if it is open.
  std::string name;          // Of an open one, if it has one.
};

// An input or output, as the model declares it.
struct ValueInfo {
  std::string name;
  DType dtype = DType::kUndefined;  // Of the elements, for a sequence, and of the values, for a map.
  std::optional<std::vector<Dimension>> shape;
  bool is_sequence = false;
  bool is_optional = false;
  DType key_dtype = DType::kUndefined;  // Set for a map, and for a sequence of maps. Both are a Map in a run.
};

struct ModelInfo {
  std::string producer_name;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  std::int64_t version = 0;
  std::map<std::string, std::string> metadata;
};

// What a tool found, for people and for programs.
struct Report {
  std::string text;
  std::string json;  // One object.
  std::string html;  // One page that needs no other file, from the tools that make one.
  bool passed = true;
};

class Dump;  // See <fractile/tools.hpp>.

struct RunOptions {
  // Asked on the running thread between kernels. True ends the run with ErrorKind::kCancelled.
  std::function<bool()> is_cancelled;
  const Dump* dump = nullptr;
  // Ends the run with ErrorKind::kOverflow at the first node that makes a NaN or an Inf, unless that only masks a
  // softmax.
  bool check_overflow = false;
};

using NamedData = std::map<std::string, Data>;

// A compiled model. Copies share it, and any number of threads may use it at once.
class FRACTILE_API Session {
 public:
  // From an ONNX, MindIR or plan file.
  explicit Session(const std::string& path, const SessionOptions& options = {});
  // From the contents of one. They are copied, unless `owner` keeps them alive and unchanged.
  explicit Session(std::span<const std::byte> bytes, const SessionOptions& options = {},
                   std::shared_ptr<const void> owner = nullptr);

  const std::vector<ValueInfo>& inputs() const;
  // The inputs that have a default in the model.
  const std::vector<ValueInfo>& overridable_inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  const ModelInfo& model_info() const;
  // What a user should hear, such as that a plan's weights had to be converted. If a run has to take a slower kernel
  // than was planned, later calls give a longer list.
  const std::vector<std::string>& notices() const;

  // An input is never written, unless it is also given as an output. Outputs outlive the session.
  NamedData run(const NamedData& inputs, const RunOptions& options = {}) const;
  // By position: inputs(), which overridable_inputs() may follow, and outputs(). An output that is a tensor already is
  // filled, and must overlap no other output and hold no strings. It may overlap an input: a cache that is given as
  // both is updated in place. At shapes that it has seen, this allocates only the other outputs.
  void run(std::span<const Data> inputs, std::span<Data> outputs, const RunOptions& options = {}) const;
  // Ends the runs that are in progress with ErrorKind::kCancelled.
  void cancel() const;

  Report explain() const;
  // Writes a plan file.
  void save(const std::string& path) const;
  // The bytes of a plan. Unlike save(), it does not narrow weights, so a copy can do all that this session can.
  std::string serialize() const;
  // Frees the memory that is kept for later runs.
  void trim() const;

  struct State;
  State& state() const { return *state_; }  // For Fractile's own tools.

 private:
  std::shared_ptr<State> state_;
};

}  // namespace fractile
