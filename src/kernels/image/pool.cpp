#include "kernels/image/pool.hpp"

#include "kernels/cpu/isa.hpp"
#include "kernels/vector/routines.hpp"

namespace fractile::kernels {

namespace {

void place_windows(const PoolAxis& axis, int64_t inputs, int64_t outputs, bool count_padding,
                   std::vector<Pool::Window>& windows, std::vector<float>& weights) {
  windows.resize(outputs);
  weights.resize(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    const int64_t start = i * axis.stride - axis.pad_begin;
    windows[i] = Pool::taps_within(axis, start, 0, inputs);
    const Pool::Window counted =
        count_padding ? Pool::taps_within(axis, start, -axis.pad_begin, inputs + axis.pad_end) : windows[i];
    weights[i] = 1 / static_cast<float>(counted.taps);
  }
}

// The length of a padded input row, or 0 if the row is not worth copying into one, being mostly padding.
int64_t planar_line_floats(const PoolProblem& p) {
  if (!p.input.is_planar() || !p.output.is_planar()) return 0;
  const PoolAxis& axis = p.horizontal;
  const int64_t span = (p.output.width - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  const int64_t floats = std::max(span, axis.pad_begin + p.input.width);
  return floats > 4 * p.input.width + kLineFloats ? 0 : round_up(floats + 2 * kLineFloats, kLineFloats);
}

double vectors(int64_t floats) { return static_cast<double>(ceil_div(floats, float_lanes())); }

// The method for the problem, and the time that it takes for one row of the output.
std::pair<Pool::Plan::Method, double> best_method(const PoolProblem& p) {
  using namespace cost;
  using enum Pool::Plan::Method;
  const auto height = static_cast<double>(std::min(p.vertical.kernel, p.input.height));
  const auto width = static_cast<double>(std::min(p.horizontal.kernel, p.input.width));
  const double fold_ns = vectors(p.input.row_stride()) * (kPoolRowVectorNs + kPoolTapNs * height);
  if (planar_line_floats(p) > 0)
    return {kPlanar,
            kPoolPlanarRowNs + fold_ns + vectors(p.output.width) * (kPoolRowVectorNs + kPoolPlanarTapNs * width)};
  const double outputs = static_cast<double>(p.output.width) * vectors(p.output.block);
  const double windows_ns = outputs * (kPoolOutputNs + kPoolTapNs * height * width);
  const double separable_ns = fold_ns + outputs * (kPoolOutputNs + kPoolTapNs * width);
  const bool separates = separable_ns < kPoolSeparableMargin * windows_ns && p.input.pixel_stride == p.input.block;
  return separates ? std::pair(kSeparable, separable_ns) : std::pair(kWindows, windows_ns);
}

}  // namespace

Pool::Window Pool::taps_within(const PoolAxis& axis, int64_t start, int64_t low, int64_t high) {
  const int64_t first = ceil_div(std::max<int64_t>(low - start, 0), axis.dilation);
  const int64_t end = std::min(axis.kernel, ceil_div(std::max<int64_t>(high - start, 0), axis.dilation));
  return end > first ? Window{start + first * axis.dilation, end - first} : Window{};
}

Pool::Pool(const PoolProblem& problem, Threads threads)
    : plan_{.problem = problem, .method = best_method(problem).first},
      threads_(threads.for_work(estimate_ns(problem))) {
  if (plan_.method == Plan::Method::kPlanar) plan_.scratch_floats = planar_line_floats(problem);
  if (plan_.method == Plan::Method::kSeparable)
    plan_.scratch_floats = round_up(problem.input.row_stride(), kLineFloats);
  const bool count_padding = problem.kind == PoolProblem::Kind::kAverageWithPadding;
  place_windows(problem.vertical, problem.input.height, problem.output.height, count_padding, plan_.rows,
                plan_.row_weights);
  place_windows(problem.horizontal, problem.input.width, problem.output.width, count_padding, plan_.columns,
                plan_.column_weights);
  routine_ = vector_routines().pool;
}

double Pool::estimate_ns(const PoolProblem& p) {
  return streaming_ns(static_cast<double>(p.input.size() + p.output.size()),
                      best_method(p).second * static_cast<double>(p.output.planes() * p.output.height));
}

void Pool::run(const float* input, float* output, void* workspace) const {
  const Image& image = plan_.problem.output;
  threads_.run_ranges(image.planes() * image.height, 1, [&](int64_t begin, int64_t end, int worker) {
    routine_(plan_, input, output, begin, end, static_cast<float*>(workspace) + worker * plan_.scratch_floats);
  });
}

}  // namespace fractile::kernels
