#pragma once

#include <variant>

#include "backends/cuda/jobs/line_jobs.hpp"
#include "backends/cuda/jobs/window_jobs.hpp"

namespace fractile::cuda {

// One launch of one of Fractile's own kernels.
using Job = std::variant<CopyJob, GatherJob, ChainJob, EpilogueJob, ProductJob, PoolJob, ConvolutionJob,
                         NormalizationJob, SoftmaxJob, HiddenValuesJob, ReductionJob>;

static_assert(sizeof(Job) <= 4096, "a job is passed to its kernel by value");

}  // namespace fractile::cuda
