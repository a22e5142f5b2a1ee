#include <algorithm>

#include "backends/ascend_sim/kernels.hpp"
#include "backends/cpu/products/conv.hpp"
#include "backends/cpu/products/matmul.hpp"
#include "base/platform/memory.hpp"

namespace fractile::ascend {
namespace {

// The cube multiplies the operands themselves. Winograd's transforms would round otherwise.
constexpr auto kAlgorithm = kernels::ConvAlgorithm::kDirect;

Task bind_matmul(const BindArguments& arguments) {
  const Operand& a = arguments.inputs[0];
  const Operand& b = arguments.inputs[1];
  const kernels::Gemm gemm(cpu::gemm_problem(FusedMatMul(), a.shape, a.strides, b.shape, b.strides), arguments.threads);
  return {[gemm](const Launch& launch) {
            gemm.run({.a = launch.input<float>(0), .b = launch.input<float>(1), .c = launch.output<float>()},
                     launch.workspace);
          },
          gemm.workspace_bytes()};
}

// The filter is packed anew in each run, because it is read from device memory in FRACTAL_Z like any operand.
Task bind_conv(const kernels::ConvProblem& problem, const BindArguments& arguments) {
  const std::shared_ptr<const kernels::Conv> conv = make_conv(kAlgorithm, problem, arguments.threads);
  const size_t filter_bytes = round_up(static_cast<int64_t>(packed_filter_bytes(kAlgorithm, problem)), kAlignment);
  return {[=, has_bias = arguments.has(2), threads = arguments.threads](const Launch& launch) {
            auto* const filter = static_cast<float*>(launch.workspace);
            pack_filter(kAlgorithm, problem, launch.input<float>(1), filter, threads);
            conv->run({launch.input<float>(0), filter, has_bias ? launch.input<float>(2) : nullptr, nullptr,
                       launch.output<float>()},
                      filter + filter_bytes / sizeof(float));
          },
          filter_bytes + conv->workspace_bytes()};
}

}  // namespace

std::shared_ptr<const Kernel> cube_arithmetic(const Node& node) {
  std::optional<FusedConv> conv;
  if (const auto* op = node.op_if<Conv>()) conv.emplace().convolution = *op;
  if (const auto* op = node.op_if<ConvTranspose>()) conv.emplace().convolution = *op;
  return make_kernel([conv, reference = reference_signature(node).kernel](const BindArguments& arguments) {
    const Shape& x = arguments.inputs[0].shape;
    const Shape& w = arguments.inputs[1].shape;
    if (x.product() == 0 || w.product() == 0) return reference->bind(arguments);
    if (!conv) return bind_matmul(arguments);
    kernels::ConvProblem problem = cpu::conv_problem(*conv, x, w);
    problem.input_layout = problem.output_layout = kernels::ImageLayout::kPlain;
    const bool is_solvable = std::ranges::count(conv_algorithms(problem), kAlgorithm) != 0;
    return is_solvable ? bind_conv(problem, arguments) : reference->bind(arguments);
  });
}

}  // namespace fractile::ascend
