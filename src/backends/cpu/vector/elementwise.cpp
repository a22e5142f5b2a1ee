// Element-wise operators, alone or fused, in any of the image layouts.
#include <algorithm>

#include "backends/cpu/vector/element_program.hpp"
#include "backends/cpu/wiring.hpp"
#include "kernels/copy/trans_data.hpp"

namespace fractile::cpu {
namespace {

constexpr const char* kName = "elementwise";

Shape with_rank(Shape shape, size_t rank) {
  while (shape.size() < rank) shape.insert(0, 1);
  return shape;
}

// It walks the output's stored axes. An input either has the output's layout, or is plain and has no channels.
class ElementwiseKernel final : public Kernel {
 public:
  struct Input {
    bool has_layout = false;
    size_t packed_bytes = 0;
  };

  ElementwiseKernel(ElementProgram program, std::vector<Input> inputs, const Layout& layout, size_t rank)
      : program_(std::move(program)), inputs_(std::move(inputs)), layout_(layout), rank_(rank) {
    const auto has_layout = [&](size_t input) { return inputs_[input].has_layout; };
    spoils_padding_ =
        layout.c0() > 1 && !(std::ranges::all_of(program_.inputs, has_layout) && program_.program.keeps_zero());
  }

  kernels::ElementwiseProblem problem(const BindArguments& arguments) const {
    const Operand& output = arguments.outputs[0];
    const Shape shape = layout_.physical_shape(output.shape);
    kernels::ElementwiseProblem problem{program_.program, shape, {}, dense_strides(shape)};
    for (size_t input : program_.inputs) problem.input_strides.push_back(strides(arguments, input, shape.size()));
    if (spoils_padding_ && output.shape[1] % layout_.c0() != 0) problem.padding = {1, output.shape[1] % layout_.c0()};
    problem.bool_output = output.dtype == DType::kBool;
    return problem;
  }

  Task bind(const BindArguments& arguments) const override {
    return {[kernel = kernels::Elementwise(problem(arguments), arguments.threads),
             order = program_.inputs](const Launch& launch) {
              std::array<const void*, kernels::ElementwiseProgram::kMaxSteps> inputs;
              for (size_t i = 0; i < order.size(); ++i) inputs[i] = launch.inputs[order[i]];
              kernel.run(inputs.data(), launch.outputs[0]);
            },
            0, overwriting(arguments, program_.inputs)};
  }

  // A constant of lower rank gets the output's rank, and then its layout.
  size_t packed_bytes(size_t input) const override { return inputs_[input].packed_bytes; }
  void pack(size_t /*input*/, const EncodedWeight& weights, void* packed) const override {
    kernels::TransData(with_rank(view_of(weights.elements).shape, rank_), Layout(), weights.elements.dtype(), layout_,
                       weights.elements.dtype(), Threads(1))
        .run(weights.elements.data(), packed);
  }

 private:
  Shape strides(const BindArguments& arguments, size_t input, size_t stored_rank) const {
    const Operand& operand = arguments.inputs[input];
    if (inputs_[input].has_layout) {
      const Shape stored = layout_.physical_shape(with_rank(operand.shape, rank_));
      return broadcast_strides(stored, dense_strides(stored), stored_rank);
    }
    // At typical shapes, an output of open rank may have fewer axes than its input.
    if (operand.shape.size() > stored_rank) return Shape::filled(stored_rank, 1);
    Shape strides = broadcast_strides(operand.shape, operand.strides, layout_.is_plain() ? stored_rank : rank_);
    if (layout_ == Layout::channels_last()) strides.erase(1);
    if (!layout_.is_plain()) strides.push_back(0);
    return strides;
  }

  ElementProgram program_;
  std::vector<Input> inputs_;  // The node's.
  Layout layout_;
  size_t rank_;  // Of the output, if the layout is not plain.
  bool spoils_padding_;
};

// Gives an input the output's layout if it has channels. Returns false if it cannot be read beside that layout.
bool adopt_layout(const Value& value, const Dims& result, const Layout& layout, Port& port,
                  ElementwiseKernel::Input& input) {
  if (!value.fact.shape) return false;
  const size_t missing_axes = result.size() - value.rank();
  const Dim channels = missing_axes > 1 ? 1 : value.shape()[1 - missing_axes];
  input.has_layout = channels == result[1] && (missing_axes == 0 || channels != 1);
  if (!input.has_layout) return channels == 1;
  port.accepts = is_dense;
  if (missing_axes == 0) {
    port.layout = layout;
  } else if (value.fact.is_constant()) {
    port.packing = text("{} of rank {}", layout, result.size());
    input.packed_bytes = Storage{value.dtype(), layout}.size_bytes(with_rank(concrete(value.shape()), result.size()));
  }
  return missing_axes == 0 || value.fact.is_constant();
}

void offer_in_layout(const Node& node, const ElementProgram& program, const Layout& layout, Offers& offers) {
  Signature signature = plain_signature(node, kName);
  signature.outputs[0].layout = layout;
  for (Port& port : signature.inputs) port.is_read = false;
  std::vector<ElementwiseKernel::Input> inputs(signature.inputs.size());
  for (size_t i : program.inputs) {
    Port& port = signature.inputs[i];
    port.is_read = true;
    port.accepts = has_plain_rows;
    if (!layout.is_plain() && !adopt_layout(*node.input(i), node.output()->shape(), layout, port, inputs[i])) return;
  }
  const size_t rank = layout.is_plain() ? 0 : node.output()->rank();
  const auto kernel = std::make_shared<ElementwiseKernel>(program, std::move(inputs), layout, rank);
  signature.cost_ns = typical_cost_ns(node, signature, [&](const BindArguments& arguments) {
    return kernels::Elementwise::estimate_ns(kernel->problem(arguments));
  });
  signature.kernel = kernel;
  offers.add(std::move(signature));
}

}  // namespace

void offer_elementwise(const Node& node, Offers& offers) {
  if (!node.has_form(Traits::Form::kElementwise)) return;
  const std::optional<ElementProgram> program = translate_elementwise(node);
  if (!program) return offers.decline(kName, "needs float32 or bool, and functions that have a vector form");
  for (const Layout& layout : image_layouts(node.output()->fact)) {
    if (layout.is_plain() || node.output()->dtype() == DType::kFloat32) offer_in_layout(node, *program, layout, offers);
  }
}

}  // namespace fractile::cpu
