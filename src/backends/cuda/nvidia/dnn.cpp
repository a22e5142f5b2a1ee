#include "backends/cuda/nvidia/dnn.hpp"

#include <algorithm>

namespace fractile::cuda {
namespace {

constexpr int64_t kMostWorkspaceBytes = int64_t{256} << 20;
constexpr size_t kMostKeptAnswers = 512;

class DnnCall final : public LibraryCall {
 public:
  DnnCall(DnnGraph graph, Descriptor plan, size_t workspace_bytes)
      : graph_(std::move(graph)), plan_(std::move(plan)), workspace_bytes_(workspace_bytes) {}

  size_t workspace_bytes() const override { return workspace_bytes_ + kWorkspaceAlignment; }

  void queue(const Tensors& tensors, void* workspace, Stream& stream) const override {
    require_aligned(tensors);
    alignas(kVectorBytes) float scale = graph_.scale.value_or(1);
    std::array<void*, DnnGraph::kScale + 1> addresses{};
    for (size_t i = 0; i < graph_.tensors.size(); ++i)
      addresses[i] = graph_.tensors[i] == DnnGraph::kScale ? &scale : tensors[graph_.tensors[i]];
    const OnGpu on_gpu;
    const Descriptor pack =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Shape(graph_.tensors))
            .set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, graph_.tensors.size(),
                       addresses.data())
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, aligned_workspace(workspace))
            .finalize();
    const std::lock_guard lock(mutex_);
    check(cudnnBackendExecute(GpuStream::of(stream).dnn(), plan_.handle(), pack.handle()), "launch a kernel");
  }

 private:
  DnnGraph graph_;
  Descriptor plan_;
  size_t workspace_bytes_;
  mutable std::mutex mutex_;  // Concurrent runs share the plan.
};

std::vector<Descriptor> candidates(const Descriptor& operations, const DnnDevice& device, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                             .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations)
                             .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (const auto* properties = std::get_if<Descriptor>(&device))
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *properties);
  heuristic.finalize();
  const int64_t count = heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<Descriptor> found;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (int64_t i = 0; i < count; ++i)
    handles.push_back(found.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle());
  const int64_t filled = count == 0 ? 0
                                    : heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                                    handles.size(), handles.data());
  found.erase(found.begin() + std::min(filled, count), found.end());
  if (found.empty()) check(CUDNN_STATUS_NOT_SUPPORTED, "find a kernel");
  return found;
}

// The same bits on every run, sums in float32, and no TF32: on float32 operands that is what tensor cores mean.
// Fourier's and Winograd's methods would spread a NaN, and the rounding of a large element, to its neighbours.
bool is_acceptable(const Descriptor& candidate, const DnnGraph& graph) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.handle();
  candidate.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data()));
  std::vector<cudnnBackendBehaviorNote_t> habits(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  habits.resize(engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, habits.size(), habits.data()));
  const auto is_inexact = [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION || note == CUDNN_NUMERICAL_NOTE_FFT ||
           note == CUDNN_NUMERICAL_NOTE_WINOGRAD || (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && graph.is_single);
  };
  return std::ranges::none_of(notes, is_inexact) &&
         (graph.may_compile || std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0);
}

Planned find_plan(cudnnHandle_t handle, FunctionRef<DnnGraph()> describe) try {
  DnnGraph graph = describe();
  Planned planned;
  take_best_engine(graph, handle, [&](const Descriptor& candidate) {
    const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                                .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidate)
                                .finalize();
    int64_t bytes = 0;
    plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
    if (bytes > kMostWorkspaceBytes)
      throw unsupported("cuDNN's kernels need more than {} MiB of workspace", kMostWorkspaceBytes >> 20);
    planned.call = std::make_shared<DnnCall>(graph, plan, bytes);
  });
  return planned;
} catch (const Error& error) {
  if (error.kind() == ErrorKind::kOutOfMemory) throw;
  return {nullptr, error.what()};
}

std::string key_of(std::initializer_list<const Array*> arrays) {
  std::string key;
  for (const Array* array : arrays) key += text("{}{}{}", array->dtype, array->shape, array->strides);
  return key;
}

}  // namespace

void take_best_engine(DnnGraph& graph, const DnnDevice& device, FunctionRef<void(const Descriptor&)> take) {
  Descriptor whole =
      Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR).set(CUDNN_ATTR_OPERATIONGRAPH_OPS, graph.operations);
  if (const auto* handle = std::get_if<cudnnHandle_t>(&device))
    whole.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, *handle);
  graph.operations = {whole.finalize()};  // It must outlive a plan.
  std::optional<Error> first_error;
  const auto succeeds = [&](FunctionRef<void()> attempt) {
    try {
      attempt();
      return true;
    } catch (const Error& error) {
      if (!first_error) first_error = error;
      return false;
    }
  };
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    std::vector<Descriptor> found;
    succeeds([&] { found = candidates(whole, device, mode); });
    for (const Descriptor& candidate : found) {
      if (is_acceptable(candidate, graph) && succeeds([&] { take(candidate); })) return;
    }
  }
  throw first_error.value_or(unsupported("cuDNN has only kernels that round more, or vary from run to run"));
}

Planned DnnPlanner::plan(const std::string& key, FunctionRef<DnnGraph()> describe) {
  const std::lock_guard lock(mutex_);
  auto found = std::ranges::find(
      answers_, key, [](const auto& answer) -> auto& { return answer.first; });
  if (found == answers_.end()) {
    const OnGpu on_gpu;
    if (answers_.size() == kMostKeptAnswers) answers_.pop_back();
    found = answers_.emplace(answers_.end(), key, find_plan(handle_.get(), describe));
  }
  std::rotate(answers_.begin(), found, found + 1);
  return answers_.front().second;
}

Planned DnnPlanner::plan(const DnnConvolution& call) {
  return plan(
      text("{} {}{}{}{} {} {} {}", key_of({&call.x, &call.w, &call.y}), call.strides, call.dilations, call.pads_begin,
           call.pads_end, call.is_transposed, call.epilogue.has_bias, call.epilogue.has_residual),
      [&] { return dnn_graph(call); });
}

Planned DnnPlanner::plan(const DnnAttention& call) {
  const Array bias = call.bias.value_or(Array());
  return plan(text("{} {}", key_of({&call.query, &call.key, &call.value, &call.y, &bias}), call.scale),
              [&] { return dnn_graph(call); });
}

}  // namespace fractile::cuda
