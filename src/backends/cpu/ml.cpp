// Tree ensembles, and the distances of support vector machines.
#include "backends/cpu/wiring.hpp"
#include "kernels/ml/distances.hpp"
#include "ops/ml/forest.hpp"
#include "ops/ml/svm.hpp"

namespace fractile::cpu {
namespace {

// A subtraction and a multiply-add on vectors of 8, measured with AVX2.
constexpr double kSquaredDifferenceNs = 0.04;

template <class T>
void offer_forest(const Node& node, const std::shared_ptr<const kernels::Forest<T>>& forest, Offers& offers) {
  if (!forest) return offers.decline("forest", "it only sums or averages trees");
  const auto work_ns = [row_ns = forest->row_ns()](const BindArguments& arguments) {
    return row_ns * static_cast<double>(arguments.outputs[0].shape[0]);
  };
  add_offer(offers, node, plain_signature(node, "forest"), work_ns, [=](const BindArguments& arguments) {
    const int64_t rows = arguments.inputs[0].shape[0];
    const int64_t features = arguments.inputs[0].shape[1];
    const Threads threads = arguments.threads.for_work(work_ns(arguments));
    const auto run = [=](const Launch& launch) {
      forest->run(launch.input<T>(0), rows, features, launch.output<T>(), threads, launch.workspace);
    };
    return Task{run, forest->workspace_bytes(rows, threads)};
  });
}

double distances_ns(const BindArguments& arguments) {
  return kSquaredDifferenceNs * static_cast<double>(arguments.outputs[0].shape[0]) *
         static_cast<double>(arguments.inputs[1].shape.product());
}

Task bind_distances(const BindArguments& arguments) {
  const int64_t rows = arguments.inputs[0].shape[0];
  const int64_t features = arguments.inputs[0].shape[1];
  const int64_t count = arguments.inputs[1].shape[1];
  const Threads threads = arguments.threads.for_work(distances_ns(arguments));
  return {[=, routine = kernels::squared_distances_routine()](const Launch& launch) {
    threads.run_ranges(rows, 4, [&](int64_t begin, int64_t end, int /*worker*/) {
      routine(launch.input<float>(0) + begin * features, end - begin, features, launch.input<float>(1), count,
              launch.output<float>() + begin * count);
    });
  }};
}

}  // namespace

void offer_ml(const Node& node, Offers& offers) {
  if (const auto* forest = node.op_if<Forest>()) {
    if (node.output()->dtype() == DType::kFloat32) offer_forest(node, forest->packed_floats, offers);
    if (node.output()->dtype() == DType::kFloat64) offer_forest(node, forest->packed_doubles, offers);
  }
  if (node.op_if<SquaredDistances>() != nullptr && is_all_float32(node))
    add_offer(offers, node, plain_signature(node, "distances"), &distances_ns, bind_distances);
}

}  // namespace fractile::cpu
