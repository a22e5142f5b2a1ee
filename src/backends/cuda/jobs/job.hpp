#pragma once

#include <variant>

#include "backends/cuda/jobs/attention_jobs.hpp"
#include "backends/cuda/jobs/movement_jobs.hpp"
#include "backends/cuda/jobs/window_jobs.hpp"

namespace fractile::cuda {

// One launch of one of Fractile's own kernels.
using Job = std::variant<CopyJob, GatherJob, RemapJob, BlendJob, ChainJob, EpilogueJob, ProductJob, PoolJob,
                         ConvolutionJob, TransposedConvolutionJob, NormalizationJob, SoftmaxJob, ReductionJob,
                         ExtremeJob, BiasJob, AttentionRepairJob>;

template <class AnyJob>
inline constexpr bool kTakesPieces = std::is_invocable_v<const AnyJob&, Piece>;

// A turn is one call of a job that has no teams.
template <class AnyJob>
FRACTILE_ANYWHERE int64_t turn_count(const AnyJob& job) {
  if constexpr (std::is_base_of_v<AlignedJob, AnyJob>) {
    if (job.is_wide) return job.count / kLanes;
  }
  return kTakesPieces<AnyJob> ? (job.count + kLanes - 1) / kLanes : job.count;
}

template <class AnyJob>
FRACTILE_ANYWHERE void take_turn(const AnyJob& job, int64_t turn) {
  if constexpr (kTakesPieces<AnyJob>) {
    job(piece_at(turn * kLanes, job.count));
  } else if constexpr (std::is_base_of_v<AlignedJob, AnyJob>) {
    job.is_wide ? job.template run<kLanes>(turn * kLanes) : job.template run<1>(turn);
  } else {
    job(turn);
  }
}

}  // namespace fractile::cuda
