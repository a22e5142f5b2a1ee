#include "kernels/integer/batch.hpp"

#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {

IntegerBatch::IntegerBatch(const Problem& problem, Threads threads) : problem_(problem), filter_(problem.layer) {
  const bool shares_batch = problem.shape.product() >= threads.count();
  layer_ = make_integer_layer(problem.layer, shares_batch ? Threads(1) : threads);
  if (shares_batch) threads_ = threads.for_work(estimate_ns());
}

double IntegerBatch::estimate_ns() const {
  constexpr double kPackingOperations = 1.5;  // For each weight.
  const double packing_ns = static_cast<double>(packed_bytes()) * kPackingOperations * operation_ns();
  return static_cast<double>(problem_.shape.product()) * (packing_ns + layer_->estimate_ns()) / threads_.count();
}

void IntegerBatch::run(const IntegerArguments& arguments, void* workspace) const {
  if (problem_.is_packed) return layer_->run(arguments, workspace);
  const IntegerProblem& layer = problem_.layer;
  const int64_t size = layer.conv.width.output * layer.conv.out_channels;
  PreparedBlocks packed(threads_);
  const auto multiply = [&](int64_t index, int worker) {
    int64_t input = 0;
    int64_t filter = 0;
    for (int64_t axis = std::ssize(problem_.shape) - 1, rest = index; axis >= 0; rest /= problem_.shape[axis--]) {
      input += rest % problem_.shape[axis] * problem_.input_strides[axis];
      filter += rest % problem_.shape[axis] * problem_.filter_strides[axis];
    }
    const auto from = [](const void* tensor, int64_t offset) { return static_cast<const std::byte*>(tensor) + offset; };
    std::byte* memory = static_cast<std::byte*>(workspace) + worker * worker_bytes();
    if (packed.claim(worker, filter)) filter_.pack(from(arguments.filter, filter), problem_.is_by_output, memory);
    IntegerArguments own = arguments;
    own.input = from(arguments.input, input);
    own.filter = memory;
    if (arguments.residual != nullptr)
      own.residual = from(arguments.residual, index * size * (layer.residual_coding ? 1 : 4));
    own.output = static_cast<std::byte*>(arguments.output) + index * size * size_of(layer.output);
    layer_->run(own, memory + packed_bytes());
  };
  threads_.run(problem_.shape.product(), multiply);
}

}  // namespace fractile::kernels
