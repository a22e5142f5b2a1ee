// Normalisation of rows and of channels, and softmax.
#include "ops/nn/normalization.hpp"

#include "backends/cpu/wiring.hpp"
#include "kernels/typed/softmax.hpp"
#include "kernels/vector/normalize.hpp"
#include "kernels/vector/softmax.hpp"
#include "ops/math/softmax.hpp"
#include "ops/rules.hpp"

namespace fractile::cpu {
namespace {

kernels::NormOperands norm_operands(const Launch& launch, bool has_bias, size_t outputs = 1) {
  return {launch.input<float>(0),
          launch.input<float>(1),
          has_bias ? launch.input<float>(2) : nullptr,
          launch.output<float>(),
          outputs > 1 ? launch.output<float>(1) : nullptr,
          outputs > 2 ? launch.output<float>(2) : nullptr};
}

// Whether a scale or a bias is absent, or provably has one element for each of a row's.
bool has_one_per_column(const Value* parameter, const Dims& x, size_t axis) {
  if (parameter == nullptr) return true;
  if (!parameter->fact.shape || parameter->rank() > x.size()) return false;
  const size_t missing_axes = x.size() - parameter->rank();
  for (size_t i = 0; i < x.size(); ++i) {
    const Dim extent = i < missing_axes ? 1 : parameter->shape()[i - missing_axes];
    if (i < axis ? extent != 1 : extent != x[i] && !differ(extent, 1)) return false;
  }
  return true;
}

void offer_layer_norm(const Node& node, int64_t signed_axis, float epsilon, bool subtract_mean, Offers& offers) {
  const char* name = subtract_mean ? "layer_norm" : "rms_norm";
  if (!is_all_float32(node) || !node.input(0)->fact.shape)
    return offers.decline(name, "needs float32 and a known rank");
  const Dims& x = node.input(0)->shape();
  const size_t axis = resolve_axis(signed_axis, x.size());
  if (!has_one_per_column(node.input(1), x, axis) || !has_one_per_column(node.input(2), x, axis))
    return offers.decline(name, "needs a scale and a bias with the shape of the normalised axes");
  const auto problem = [=](const BindArguments& arguments) {
    const Shape& shape = arguments.inputs[0].shape;
    return kernels::LayerNormProblem{shape.product(0, axis), shape.product(axis), epsilon, subtract_mean};
  };
  add_offer(
      offers, node, plain_signature(node, name),
      [&](const BindArguments& arguments) { return kernels::LayerNorm::estimate_ns(problem(arguments)); },
      [problem](const BindArguments& arguments) -> Task {
        return {[kernel = kernels::LayerNorm(problem(arguments), arguments.threads), has_bias = arguments.has(2),
                 outputs = arguments.outputs.size()](const Launch& launch) {
                  kernel.run(norm_operands(launch, has_bias, outputs));
                },
                0, overwriting(arguments, {0})};
      });
}

Task bind_channel_norm(const BindArguments& arguments, float epsilon) {
  const kernels::ChannelNorm kernel({image_of(arguments.inputs[0]), epsilon}, arguments.threads);
  return {[kernel, has_statistics = arguments.has(3)](const Launch& launch) {
            if (!has_statistics) return kernel.run(norm_operands(launch, true), launch.workspace);
            kernel.run(norm_operands(launch, true), launch.input<float>(3), launch.input<float>(4), launch.workspace);
          },
          kernel.workspace_bytes(), overwriting(arguments, {0})};
}

void offer_channel_norm(const Node& node, const char* name, float epsilon, Offers& offers) {
  if (!is_all_float32(node)) return offers.decline(name, "needs float32");
  for (const Layout& layout : image_layouts(node.input(0)->fact)) {
    add_offer(
        offers, node, image_signature(node, name, layout),
        [&](const BindArguments& arguments) {
          return kernels::ChannelNorm::estimate_ns({image_of(arguments.inputs[0]), epsilon});
        },
        [epsilon](const BindArguments& arguments) { return bind_channel_norm(arguments, epsilon); });
  }
}

template <class SoftmaxKernel>
void offer_softmax_with(const Node& node, const Softmax& op, Offers& offers) {
  const auto problem = [log = op.kind == Softmax::Kind::kLog](const Shape& shape, int64_t axis) {
    const AxisSplit split(shape, resolve_axis(axis, shape.size()));
    return kernels::SoftmaxProblem{split.outer, split.extent, split.inner, log};
  };
  const int64_t typical_axis = node.input(0)->fact.shape ? op.axis : -1;
  add_offer(
      offers, node, plain_signature(node, "softmax"),
      [&](const BindArguments& arguments) {
        return SoftmaxKernel::estimate_ns(problem(arguments.inputs[0].shape, typical_axis));
      },
      [problem, axis = op.axis](const BindArguments& arguments) {
        return task_of(SoftmaxKernel(problem(arguments.inputs[0].shape, axis), arguments.threads),
                       overwriting(arguments, {0}));
      });
}

void offer_softmax(const Node& node, const Softmax& op, Offers& offers) {
  if (node.output()->dtype() == DType::kFloat64 && op.kind == Softmax::Kind::kSoftmax)
    return offer_softmax_with<kernels::DoubleSoftmax>(node, op, offers);
  if (!is_all_float32(node) || op.kind == Softmax::Kind::kHard)
    return offers.decline("softmax", "needs float32, and is not Hardmax");
  offer_softmax_with<kernels::Softmax>(node, op, offers);
}

void offer_lp_norm(const Node& node, const LpNormalization& op, Offers& offers) {
  if (!is_all_float32(node)) return offers.decline("lp_norm", "needs float32");
  const auto problem = [squares = op.p == 2](const BindArguments& arguments, int64_t axis) {
    const Shape& shape = arguments.inputs[0].shape;
    const AxisSplit split(shape, resolve_axis(axis, shape.size()));
    return kernels::LpNormProblem{split.outer, split.extent, split.inner, squares};
  };
  add_offer(
      offers, node, plain_signature(node, "lp_norm"),
      [&](const BindArguments& typical) {
        return kernels::LpNorm::estimate_ns(problem(typical, node.input(0)->fact.shape ? op.axis : -1));
      },
      [problem, axis = op.axis](const BindArguments& arguments) {
        return task_of(kernels::LpNorm(problem(arguments, axis), arguments.threads));
      });
}

}  // namespace

void offer_normalization(const Node& node, Offers& offers) {
  if (const auto* op = node.op_if<LayerNormalization>()) offer_layer_norm(node, op->axis, op->epsilon, true, offers);
  if (const auto* op = node.op_if<RMSNormalization>()) offer_layer_norm(node, op->axis, op->epsilon, false, offers);
  if (const auto* op = node.op_if<InstanceNormalization>())
    offer_channel_norm(node, "instance_norm", op->epsilon, offers);
  if (const auto* op = node.op_if<BatchNormalization>(); op != nullptr && !op->training_mode)
    offer_channel_norm(node, "batch_norm", op->epsilon, offers);
  if (const auto* op = node.op_if<LpNormalization>()) offer_lp_norm(node, *op, offers);
  if (const auto* op = node.op_if<Softmax>()) offer_softmax(node, *op, offers);
}

}  // namespace fractile::cpu
