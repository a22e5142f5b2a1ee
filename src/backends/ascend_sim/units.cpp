#include "backends/ascend_sim/units.hpp"

#include <algorithm>

#include "ops/math/elementwise.hpp"
#include "ops/math/matmul.hpp"
#include "ops/nn/conv.hpp"

namespace fractile::ascend {
namespace {

bool is_core_dtype(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

bool has_foreign_float(const Values& values) {
  return std::ranges::any_of(values, [](const Value* value) {
    return value != nullptr && is_float(value->dtype()) && !is_core_dtype(value->dtype());
  });
}

// The formats have one to three spatial axes.
bool is_cube_convolution(const Node& node) {
  if ((!node.op_if<Conv>() && !node.op_if<ConvTranspose>()) || !node.input(1)->fact.shape) return false;
  return node.input(1)->rank() >= 3 && node.input(1)->rank() <= 5;
}

}  // namespace

DType float_dtype(const Node& node) {
  const Traits traits = node.op().traits();
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Value* input = node.input(i);
    if (input != nullptr && is_float(input->dtype()) && !traits.is_shape_input(i)) return input->dtype();
  }
  return DType::kUndefined;
}

Unit unit_of(const Node& node) {
  const DType dtype = float_dtype(node);
  if (!is_core_dtype(dtype) || has_foreign_float(node.inputs()) || has_foreign_float(node.outputs())) {
    return Unit::kAicpu;
  }
  if (node.op_if<Cast>() != nullptr) return is_core_dtype(node.output()->dtype()) ? Unit::kCast : Unit::kAicpu;
  if (node.op_if<MatMul>() != nullptr || is_cube_convolution(node))
    return dtype == DType::kBFloat16 ? Unit::kAicpu : Unit::kCube;
  using enum Traits::Form;
  if (node.has_form(kElementwise) || node.has_form(kPerChannel) || node.has_form(kAlongAxes)) return Unit::kVector;
  return node.has_form(kMovement) ? Unit::kMovement : Unit::kAicpu;
}

}  // namespace fractile::ascend
