#include "backends/cuda/nvidia/dnn.hpp"

namespace fractile::cuda {
namespace {

constexpr int64_t kMostWorkspaceBytes = int64_t{256} << 20;

class DnnCall final : public LibraryCall {
 public:
  DnnCall(DnnGraph graph, Descriptor plan, size_t workspace_bytes)
      : graph_(std::move(graph)), plan_(std::move(plan)), workspace_bytes_(workspace_bytes) {}

  size_t workspace_bytes() const override { return workspace_bytes_ + kWorkspaceAlignment; }

  bool queue(const Tensors& tensors, void* workspace, Stream& stream) const override try {
    if (!are_aligned(tensors)) return false;
    alignas(kVectorBytes) float scale = graph_.scale.value_or(1);
    Tensors addresses{};
    for (size_t i = 0; i < graph_.tensors.size(); ++i)
      addresses[i] = graph_.scale && graph_.tensors[i] == DnnGraph::kScale ? &scale : tensors[graph_.tensors[i]];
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
    return true;
  } catch (const Descriptor::Refusal&) {
    throw Error(ErrorKind::kRuntime, "cuDNN refused the addresses of a kernel's tensors");
  }

 private:
  DnnGraph graph_;
  Descriptor plan_;
  size_t workspace_bytes_;
  mutable std::mutex mutex_;  // Concurrent runs share the plan.
};

std::vector<Descriptor> candidates(const Descriptor& operations, cudnnBackendHeurMode_t mode) try {
  const Descriptor heuristic = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations)
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                   .finalize();
  const int64_t count = heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<Descriptor> found;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (int64_t i = 0; i < count; ++i)
    handles.push_back(found.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle());
  const int64_t filled =
      heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.size(), handles.data());
  found.erase(found.begin() + std::min(filled, count), found.end());
  return found;
} catch (const Descriptor::Refusal&) {
  return {};
}

// The same bits on every run, sums in float32, and no TF32: on float32 operands that is what tensor cores mean.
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
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && graph.is_single);
  };
  return std::ranges::none_of(notes, is_inexact) &&
         (graph.may_compile || std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0);
}

std::shared_ptr<const LibraryCall> try_candidate(cudnnHandle_t handle, const DnnGraph& graph,
                                                 const Descriptor& candidate) try {
  if (!is_acceptable(candidate, graph)) return nullptr;
  const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                              .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                              .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidate)
                              .finalize();
  int64_t bytes = 0;
  plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
  return bytes <= kMostWorkspaceBytes ? std::make_shared<DnnCall>(graph, plan, bytes) : nullptr;
} catch (const Descriptor::Refusal&) {
  return nullptr;
}

std::shared_ptr<const LibraryCall> find_plan(cudnnHandle_t handle, FunctionRef<DnnGraph()> describe) try {
  DnnGraph graph = describe();
  const Descriptor whole = Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                               .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, graph.operations)
                               .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
                               .finalize();
  graph.operations = {whole};  // It must outlive the plan.
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& candidate : candidates(whole, mode)) {
      if (auto call = try_candidate(handle, graph, candidate)) return call;
    }
  }
  return nullptr;
} catch (const Descriptor::Refusal&) {
  return nullptr;
}

std::string key_of(std::initializer_list<const Array*> arrays) {
  std::string key;
  for (const Array* array : arrays) key += text("{}{}{}", array->dtype, array->shape, array->strides);
  return key;
}

}  // namespace

std::shared_ptr<const LibraryCall> DnnPlanner::plan(const std::string& key, FunctionRef<DnnGraph()> describe) {
  const std::lock_guard lock(mutex_);
  if (auto known = plans_[key].lock()) return known;
  std::erase_if(plans_, [](const auto& entry) { return entry.second.expired(); });
  const OnGpu on_gpu;
  std::shared_ptr<const LibraryCall> call = find_plan(handle_.get(), describe);
  plans_[key] = call;
  return call;
}

std::shared_ptr<const LibraryCall> DnnPlanner::plan(const DnnConvolution& call) {
  return plan(text("{} {}{}{}{} {} {}", key_of({&call.x, &call.w, &call.y}), call.strides, call.dilations,
                   call.pads_begin, call.pads_end, call.epilogue.has_bias, call.epilogue.has_residual),
              [&] { return dnn_graph(call); });
}

std::shared_ptr<const LibraryCall> DnnPlanner::plan(const DnnAttention& call) {
  return plan(text("{} {}", key_of({&call.query, &call.key, &call.value, &call.y}), call.scale),
              [&] { return dnn_graph(call); });
}

}  // namespace fractile::cuda
