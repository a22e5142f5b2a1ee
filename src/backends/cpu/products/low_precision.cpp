// Matrix products and convolutions of float32 nodes that are allowed bfloat16 or int8.
#include "backends/cpu/products/low_precision.hpp"

#include "backends/cpu/families.hpp"
#include "backends/cpu/products/conv.hpp"
#include "backends/cpu/products/matmul.hpp"
#include "backends/cpu/wiring.hpp"
#include "kernels/gemm/low_precision/float_layer.hpp"

namespace fractile::simd {
namespace {

using kernels::Arithmetic;
using kernels::ConvProblem;
using kernels::ImageLayout;
using kernels::WeightOrder;
using enum FusedConv::Input;  // FusedMatMul has the same.

class NarrowKernel final : public Kernel {
 public:
  using ProblemOf = std::function<ConvProblem(const Shape& x)>;

  NarrowKernel(const kernels::NarrowForm& form, WeightOrder order, float alpha, ProblemOf problem_of)
      : form_(form), order_(order), alpha_(alpha), problem_of_(std::move(problem_of)) {}

  kernels::NarrowConv plan(const BindArguments& arguments) const {
    return {form_.arithmetic, problem_of_(arguments.inputs[kX].shape), alpha_, arguments.threads};
  }

  Task bind(const BindArguments& arguments) const override {
    const kernels::NarrowConv conv = plan(arguments);
    return {[conv, has_bias = arguments.has(kBias), has_residual = arguments.has(kResidual)](const Launch& launch) {
              conv.run(
                  {launch.input<float>(kX), launch.input<float>(kW), has_bias ? launch.input<float>(kBias) : nullptr,
                   has_residual ? launch.input<float>(kResidual) : nullptr, launch.output<float>()},
                  launch.workspace);
            },
            conv.workspace_bytes()};
  }

  size_t packed_bytes(size_t /*input*/) const override { return narrow_filter_bytes(form_); }

  void pack(size_t /*input*/, const Tensor& weights, void* packed) const override {
    pack_narrow_filter(form_, static_cast<const float*>(weights.data()), order_, packed);
  }

 private:
  kernels::NarrowForm form_;
  WeightOrder order_;
  float alpha_;
  ProblemOf problem_of_;
};

// What is offered for one node.
class NarrowOffer {
 public:
  NarrowOffer(const Node& node, Offers& offers, std::string_view family)
      : node_(node), offers_(offers), family_(family) {}

  bool decline(std::string_view reason) const {
    offers_.decline(text("{}.narrow", family_), reason);
    return false;
  }

  bool accepts_weights(size_t least_rank, size_t greatest_rank) const {
    const Fact& weights = node_.input(kW)->fact;
    if (!weights.is_constant()) return decline("the weights are not constant");
    const size_t rank = weights.shape->size();
    return (rank >= least_rank && rank <= greatest_rank) || decline(text("the weights have {} axes", rank));
  }

  bool accepts(const ConvProblem& problem) const {
    return has_narrow_form(problem) || decline("it is empty, grouped or transposed, or its window is very large");
  }

  void add(const ConvProblem& sample, WeightOrder order, float alpha, NarrowKernel::ProblemOf problem_of,
           const Layout& input, const Layout& output) const {
    // With fewer channels, int8 would mostly multiply padding.
    const bool is_int8 = node_.precision == Precision::kInt8 && sample.in_channels >= kernels::kScaleGrain;
    const Arithmetic arithmetic = is_int8 ? Arithmetic::kScaledInt8 : Arithmetic::kBFloat16;
    const std::string name = text("{}.{}", family_, is_int8 ? "int8" : "bf16");
    const auto kernel =
        std::make_shared<NarrowKernel>(kernels::NarrowForm(arithmetic, sample), order, alpha, std::move(problem_of));
    Signature signature = plain_signature(node_, name);
    signature.kernel = kernel;
    signature.precision = is_int8 ? Precision::kInt8 : Precision::kBFloat16;
    signature.note = arithmetic_note(arithmetic);
    signature.inputs[kX].layout = input;
    signature.inputs[kW].packing = text("{} panels{}", name, order == WeightOrder::kByOutput ? " of transpose" : "");
    signature.outputs[0].layout = output;
    if (node_.input(kResidual) != nullptr) {
      signature.inputs[kResidual].layout = output;
      signature.in_place = 1U << kResidual;
    }
    signature.cost_ns = typical_cost_ns(
        node_, signature, [&](const BindArguments& arguments) { return kernel->plan(arguments).estimate_ns(); });
    offers_.add(std::move(signature));
  }

 private:
  const Node& node_;
  Offers& offers_;
  std::string_view family_;
};

void offer_product(const NarrowOffer& offer, const FusedMatMul& op, const Node& node) {
  if (!offer.accepts_weights(2, 2)) return;
  const Shape b = concrete(node.input(kW)->shape());
  const auto problem_of = [n = b[op.transposed_b ? 0 : 1], k = b[op.transposed_b ? 1 : 0],
                           activation = op.activation](const Shape& a) {
    return kernels::as_pointwise(a.product(0, a.size() - 1), n, k, activation);
  };
  const ConvProblem sample = problem_of({1});
  if (!offer.accepts(sample)) return;
  offer.add(sample, op.transposed_b ? WeightOrder::kByOutput : WeightOrder::kByInput, op.alpha, problem_of, {}, {});
}

void offer_convolution(const NarrowOffer& offer, const FusedConv& op, const Node& node) {
  if (!offer.accepts_weights(3, 4)) return;
  const Shape w = concrete(node.input(kW)->shape());
  const ConvProblem sample = conv_problem(op, w, w);
  if (!offer.accepts(sample)) return;
  const auto shared_op = std::make_shared<const FusedConv>(op);
  for (ImageLayout input : {ImageLayout::kBlocked, ImageLayout::kChannelsLast, ImageLayout::kPlain}) {
    for (ImageLayout output : {ImageLayout::kBlocked, ImageLayout::kChannelsLast, ImageLayout::kPlain}) {
      const auto problem_of = [=](const Shape& x) {
        ConvProblem problem = conv_problem(*shared_op, x, w);
        problem.input_layout = input;
        problem.output_layout = output;
        return problem;
      };
      offer.add(sample, WeightOrder::kByOutput, 1, problem_of, layout_of(input), layout_of(output));
    }
  }
}

}  // namespace

std::string arithmetic_note(Arithmetic arithmetic) {
  if (is_native(arithmetic)) return "";
  return arithmetic == Arithmetic::kBFloat16 ? "emulated: bfloat16 operands multiplied as float32"
                                             : "emulated: 8-bit operands multiplied as int16";
}

void offer_narrow(const Node& node, Offers& offers) {
  if (node.precision != Precision::kBFloat16 && node.precision != Precision::kInt8) return;
  if (const std::optional<FusedMatMul> op = as_fused_matmul(node)) offer_product({node, offers, "gemm"}, *op, node);
  if (const std::optional<FusedConv> op = as_fused_conv(node)) offer_convolution({node, offers, "conv"}, *op, node);
}

}  // namespace fractile::simd
