#include "backends/cuda/gpu.hpp"

#include <utility>

#include "backends/cuda/operands.hpp"
#include "ops/indexing/gather.hpp"

namespace fractile::cuda {

Gpu::Gpu(std::shared_ptr<std::byte> (*allocate_chunk)(size_t bytes))
    : ComputeDevice("cuda", {.alignment = 256, .chunk_bytes = size_t{16} << 20, .allocate_chunk = allocate_chunk}) {}

Task Gpu::bind_conversion(const Operand& from, const Operand& to, Threads /*threads*/, Overflow /*overflow*/) {
  return task_of(*this, copy_job(array_of(from), array_of(to)));
}

Task Gpu::bind_copy(const Operand& from, Threads threads) {
  return bind_conversion(from, {from, from.shape, dense_strides(from.shape)}, threads, Overflow::kInfinity);
}

// Nominal figures for a data-centre GPU: a kernel within a graph, and 1 TB/s.
double Gpu::pass_ns(double bytes) const { return 2000 + 0.001 * bytes; }

void require_dnn_version(size_t loaded) {
  const auto dotted = [](size_t version) {
    return text("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  };
  if (loaded >= kLeastDnnVersion) return;
  throw unsupported(
      "it needs cuDNN {} or later, but {} is loaded. Put a newer one first on LD_LIBRARY_PATH, or upgrade the package "
      "that loads this one, as PyTorch may",
      dotted(kLeastDnnVersion), dotted(loaded));
}

void require_aligned(const LibraryCall::Tensors& tensors) {
  for (void* tensor : tensors) FRACTILE_ASSERT(reinterpret_cast<std::uintptr_t>(tensor) % kVectorBytes == 0);
}

void report(Fault& fault) {
  const Fault found = std::exchange(fault, {});
  if (found.node == nullptr) return;
  try {
    resolve_index(found.index, found.extent);
  } catch (const Error& error) {
    throw within(found.node, error);
  }
  throw invalid_argument("{}: an index is out of range", found.node);
}

}  // namespace fractile::cuda
