#include "kernels/image/resize.hpp"

#include <utility>

#include "base/error.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/vector/routines.hpp"

namespace fractile::kernels {

Resize::Resize(ResizeProblem problem, Threads threads)
    : problem_(std::move(problem)), threads_(threads.for_work(estimate_ns(problem_))) {
  const Image& output = problem_.output;
  FRACTILE_ASSERT(std::ssize(problem_.rows) == output.height && std::ssize(problem_.columns) == output.width);
  if (problem_.linear) scratch_floats_ = round_up(2 * output.width * output.block, kLineFloats);
  routine_ = vector_routines().resize;
}

double Resize::estimate_ns(const ResizeProblem& p) {
  const Image& output = p.output;
  const int64_t stretched_rows = std::min(p.input.height, output.height * (p.linear ? 2 : 1));
  const int64_t steps = output.planes() * stretched_rows * output.width * ceil_div(output.block, float_lanes());
  return streaming_ns(
      static_cast<double>(p.input.size() + output.size()),
      (p.linear ? cost::kResizeLinearVectorNs : cost::kResizeNearestVectorNs) * static_cast<double>(steps));
}

void Resize::run(const float* input, float* output, void* workspace) const {
  const Image& image = problem_.output;
  threads_.run_ranges(image.planes() * image.height, 1, [&](int64_t begin, int64_t end, int worker) {
    for_plane_rows(image, begin, end, [&](int64_t plane, int64_t first_row, int64_t end_row) {
      routine_(problem_, input + problem_.input.plane_offset(plane), output + image.plane_offset(plane), first_row,
               end_row, static_cast<float*>(workspace) + worker * scratch_floats_);
    });
  });
}

}  // namespace fractile::kernels
