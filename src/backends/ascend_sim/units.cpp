#include "backends/ascend_sim/units.hpp"

#include <algorithm>

#include "ops/indexing/gather.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/math/matmul.hpp"
#include "ops/math/reduce.hpp"
#include "ops/math/softmax.hpp"
#include "ops/nn/conv.hpp"
#include "ops/nn/normalization.hpp"
#include "ops/nn/pool.hpp"
#include "ops/tensor/concat.hpp"
#include "ops/tensor/pad.hpp"
#include "ops/vision/resize.hpp"

namespace fractile::ascend {
namespace {

template <class... Ops>
bool is_one_of(const Node& node) {
  return ((node.op_if<Ops>() != nullptr) || ...);
}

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
  if (!is_one_of<Conv, ConvTranspose>(node) || !node.input(1)->fact.shape) return false;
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

bool is_image_operator(const Node& node) {
  return is_one_of<Pool, GlobalPool, BatchNormalization, InstanceNormalization, Resize>(node);
}

bool is_elementwise(const Node& node) { return is_one_of<Unary, Binary, Clip, Where>(node); }

Unit unit_of(const Node& node) {
  const DType dtype = float_dtype(node);
  if (!is_core_dtype(dtype) || has_foreign_float(node.inputs()) || has_foreign_float(node.outputs())) {
    return Unit::kAicpu;
  }
  if (is_one_of<Cast>(node)) return is_core_dtype(node.output()->dtype()) ? Unit::kCast : Unit::kAicpu;
  if (is_one_of<MatMul>(node) || is_cube_convolution(node))
    return dtype == DType::kBFloat16 ? Unit::kAicpu : Unit::kCube;
  if (is_elementwise(node) || is_image_operator(node) ||
      is_one_of<Softmax, Reduce, LayerNormalization, RMSNormalization>(node)) {
    return Unit::kVector;
  }
  const bool moves = node.op().traits().kind == Traits::Kind::kView || is_one_of<Concat, Gather, Pad>(node);
  return moves ? Unit::kMovement : Unit::kAicpu;
}

}  // namespace fractile::ascend
