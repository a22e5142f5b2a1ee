#include "device/provider.hpp"

#include <algorithm>

#include "ops/pieces.hpp"

namespace fractile {
namespace {

// Measured on plain double-precision loops. They need only rank a reference behind any tuned kernel.
constexpr double kReferenceCallNs = 300;
constexpr double kReferenceElementNs = 3;
constexpr double kReferenceFlopNs = 0.7;
constexpr double kCopiedByteNs = 0.15;

std::vector<TensorView> typical_views(const Values& values) {
  std::vector<TensorView> views;
  for (const Value* value : values) {
    views.push_back(value == nullptr
                        ? TensorView()
                        : TensorView{value->dtype(), typical_shape(value->fact), value->fact.constant.data()});
  }
  return views;
}

// `view` gives the dtype and shape of each input and then of each output.
template <class View>
void run_reference(const Op& op, const Launch& launch, size_t input_count, size_t count, Threads threads, View view) {
  launch.scratch->reset();  // An evaluation that threw has left it in use.
  const std::span placed(static_cast<TensorView*>(launch.scratch->take(count * sizeof(TensorView))), count);
  for (size_t i = 0; i < count; ++i)
    std::construct_at(&placed[i], view(i))->data = i < input_count ? launch.inputs[i] : launch.outputs[i - input_count];
  Evaluation tensors(placed.first(input_count), placed.subspan(input_count), *launch.scratch, launch.seed);
  const auto* threaded = threads.count() > 1 ? dynamic_cast<const Threaded*>(&op) : nullptr;
  threaded != nullptr ? threaded->evaluate(tensors, threads) : op.reference(tensors);
  tensors.finish();
}

TensorView view_among(const BindArguments& arguments, size_t position) {
  const size_t count = arguments.inputs.size();
  const Operand& operand = position < count ? arguments.inputs[position] : arguments.outputs[position - count];
  return {operand.dtype, operand.shape};
}

}  // namespace

Task bind_reference(const OpPtr& op, const BindArguments& arguments) {
  const size_t input_count = arguments.inputs.size();
  const size_t count = input_count + arguments.outputs.size();
  if (arguments.is_range()) {
    return {.run_at = [=](const Launch& launch, const BindArguments& now) {
      run_reference(*op, launch, input_count, count, now.threads, [&](size_t i) { return view_among(now, i); });
    }};
  }
  std::vector<TensorView> views;
  for (size_t i = 0; i < count; ++i) views.push_back(view_among(arguments, i));
  return {[=, views = std::move(views), threads = arguments.threads](const Launch& launch) {
    run_reference(*op, launch, input_count, count, threads, [&](size_t i) { return views[i]; });
  }};
}

Signature plain_signature(const Node& node, std::string name, Device* device) {
  Signature signature{std::move(name)};
  const Traits traits = node.op().traits();
  for (const Value* input : node.inputs()) {
    Port& port = signature.inputs.emplace_back();
    port.is_read = input != nullptr;
    if (input != nullptr) port.dtype = input->dtype();
    if (!traits.is_shape_input(signature.inputs.size() - 1)) port.device = device;
  }
  for (const Value* output : node.outputs()) signature.outputs.push_back({{output->dtype(), Layout(), device}});
  return signature;
}

Shape typical_shape(const Fact& fact) {
  if (!fact.shape) return {4096};
  // Guesses multiply (the pixels of an image, squared by attention), and must not push a tensor past the limit.
  int64_t room = int64_t{1} << 32;
  for (const Dim& dim : *fact.shape) {
    if (dim.is_constant()) room /= std::max<int64_t>(dim.value(), 1);
  }
  Shape shape = typical(*fact.shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if ((*fact.shape)[axis].is_constant()) continue;
    shape[axis] = std::min(shape[axis], std::max<int64_t>(room, 1));
    room /= shape[axis];
  }
  return shape;
}

double typical_elements(const Fact& fact) {
  double elements = 1;
  for (int64_t extent : typical_shape(fact)) elements *= static_cast<double>(extent);
  return elements;
}

double typical_bytes(const Fact& fact, const Storage& storage) {
  auto bytes = static_cast<double>(size_of(storage.dtype));
  if (!fact.shape) return bytes * typical_elements(fact);
  for (int64_t extent : storage.layout.physical_shape(typical_shape(fact))) bytes *= static_cast<double>(extent);
  return bytes;
}

double typical_flops(const Node& node) {
  const auto is_open = [](const Value* value) { return value != nullptr && !value->fact.shape; };
  if (std::ranges::any_of(node.inputs(), is_open) || std::ranges::any_of(node.outputs(), is_open)) return 0;
  std::vector<TensorView> outputs = typical_views(node.outputs());
  return node.op().flops(Evaluation(typical_views(node.inputs()), outputs));
}

Signature view_signature(const Node& node, Device* device) {
  Signature signature = plain_signature(node, "view", device);
  signature.kind = Signature::Kind::kView;
  signature.inputs[0].accepts = any_strides;
  for (size_t i = 1; i < signature.inputs.size(); ++i)
    signature.inputs[i].is_read &= node.op().traits().is_shape_input(i);
  // Whether its reader takes the strides shows only at concrete shapes. A Transpose usually ends up copied.
  if (node.op().name() == "Transpose")
    signature.cost_ns = kCopiedByteNs * typical_bytes(node.output()->fact, signature.outputs[0]);
  return signature;
}

Signature reference_signature(const Node& node, Device* device) {
  Signature signature = plain_signature(node, "reference", device);
  signature.is_reference = true;
  signature.cost_ns = kReferenceCallNs + kReferenceFlopNs * typical_flops(node);
  for (const Values* values : {&node.inputs(), &node.outputs()}) {
    for (const Value* value : *values) {
      if (value != nullptr && !value->fact.is_constant())
        signature.cost_ns += kReferenceElementNs * typical_elements(value->fact);
    }
  }
  signature.kernel =
      make_kernel([op = node.shared_op()](const BindArguments& arguments) { return bind_reference(op, arguments); });
  return signature;
}

}  // namespace fractile
