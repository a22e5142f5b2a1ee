// Spreads jobs over a GPU's threads. What they compute is in jobs/.
#include <algorithm>

#include "backends/cuda/nvidia/launch.hpp"

namespace fractile::cuda {
namespace {

constexpr int kWarp = 32;
constexpr int kBlock = LineJob::kLargestTeam;
constexpr int64_t kMostBlocks = 1 << 16;  // Each then takes several turns.

// One thread, one warp or one block.
struct Team {
  int member;
  int size;

  template <class T>
  __device__ T combine(Fold fold, T value) const {
    if (size == 1) return value;
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
      value = apply(fold, value, __shfl_xor_sync(0xFFFFFFFFU, value, distance));
    if (size == kWarp) return value;
    __shared__ T of_warps[kBlock / kWarp];
    __syncthreads();  // The last call's readers are done.
    if (member % kWarp == 0) of_warps[member / kWarp] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < kBlock / kWarp; ++warp) value = apply(fold, value, of_warps[warp]);
    return value;
  }
};

template <class AnyJob>
__global__ void __launch_bounds__(kBlock) run_elements(const __grid_constant__ AnyJob job) {
  const int64_t step = int64_t{gridDim.x} * kBlock;
  for (int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x; i < turn_count(job); i += step) take_turn(job, i);
}

// A row of the block is a team. All of a team takes the same turns, as its shuffles and barriers need.
template <class AnyJob>
__global__ void __launch_bounds__(kBlock) run_lines(const __grid_constant__ AnyJob job) {
  const Team team{static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)};
  const int64_t step = int64_t{gridDim.x} * blockDim.y;
  for (int64_t line = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; line < job.count; line += step) job(line, team);
}

template <class AnyJob>
cudaError_t launch_job(const AnyJob& job, cudaStream_t stream) {
  static_assert(sizeof job <= 4096, "a job is passed to its kernel by value");
  if (job.count == 0) return cudaSuccess;
  void* arguments[] = {const_cast<AnyJob*>(&job)};
  const auto grid = [&](int per_block) {
    return dim3(static_cast<unsigned>(std::min(ceil_div(turn_count(job), per_block), kMostBlocks)));
  };
  if constexpr (std::is_base_of_v<LineJob, AnyJob>) {
    const int teams = kBlock / job.team_size();
    return cudaLaunchKernel(run_lines<AnyJob>, grid(teams), dim3(job.team_size(), teams), arguments, 0, stream);
  } else {
    return cudaLaunchKernel(run_elements<AnyJob>, grid(kBlock), dim3(kBlock), arguments, 0, stream);
  }
}

}  // namespace

cudaError_t launch(const Job& job, cudaStream_t stream) {
  return std::visit([stream](const auto& one) { return launch_job(one, stream); }, job);
}

cudaError_t find_kernels() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, run_elements<CopyJob>);
}

}  // namespace fractile::cuda
