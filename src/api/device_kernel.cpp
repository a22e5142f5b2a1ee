// One kernel on a stream, without a model.
#include <algorithm>
#include <mutex>

#include "api/targets.hpp"
#include "compile/select/conversion.hpp"
#include "device/device_tensor.hpp"
#include "ir/text.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

Operand operand_of(const DeviceTensor& tensor) {
  Device* const device = tensor.device()->is_host() ? nullptr : tensor.device().get();
  return {{tensor.dtype(), layout_of(tensor), device}, tensor.shape(), dense_strides(tensor.shape())};
}

Signature conversion_between(std::span<const Operand> inputs, std::span<const Operand> outputs) {
  if (inputs.size() != 1 || outputs.size() != 1 || inputs[0].shape != outputs[0].shape) {
    throw invalid_argument("it takes one input and one output of the same shape");
  }
  // A fact without a shape rules out an alias: the tensors have memory of their own.
  return conversion_signature(Fact{inputs[0].dtype}, inputs[0], outputs[0], Overflow::kInfinity);
}

// Shape inputs become constants, so they may be anywhere.
bool fits(const Signature& signature, const Traits& traits, std::span<const Operand> inputs,
          std::span<const Operand> outputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = signature.inputs[i];
    if (!port.packing.empty() || (port.is_read && !traits.is_shape_input(i) && Storage(port) != inputs[i]))
      return false;
  }
  return signature.kind == Signature::Kind::kKernel &&
         std::ranges::equal(signature.outputs, outputs, std::equal_to<Storage>());
}

std::string spelling(const Signature& signature) {
  return text("{} ({} -> {})", signature.name, join(signature.inputs), join(signature.outputs));
}

Signature cheapest_fit(const Node& node, std::span<const Operand> inputs, std::span<const Operand> outputs) {
  Device* const device = outputs[0].device;
  Offers offers = target_for({.target = device != nullptr ? device->name() : ""}).offers_for(node);
  if (node.op().traits().kind == Traits::Kind::kView) offers.add(reference_signature(node, device));
  std::ranges::stable_sort(offers.signatures, {}, &Signature::cost_ns);
  std::vector<std::string> others;
  for (Signature& signature : offers.signatures) {
    if (fits(signature, node.op().traits(), inputs, outputs)) return std::move(signature);
    others.push_back(spelling(signature));
  }
  throw invalid_argument("no kernel takes {} -> {}: there are {}", join(inputs), join(outputs), join(others, "; "));
}

}  // namespace

struct [[gnu::visibility("hidden")]] DeviceKernel::State {
  std::string op_name;
  std::vector<DeviceTensor> tensors;  // The inputs, then the outputs.
  size_t input_count = 0;
  std::vector<Operand> operands;
  std::vector<void*> addresses;
  std::vector<Tensor> shape_inputs;
  Signature signature;
  Task task;
  std::shared_ptr<std::byte> workspace;
  Scratch scratch;
  std::uint64_t launches = 0;
  std::unique_ptr<Event> last_launch;
  std::mutex launching;

  std::span<const Operand> inputs() const { return std::span(operands).first(input_count); }
  std::span<const Operand> outputs() const { return std::span(operands).subspan(input_count); }

  void add(const DeviceTensor& tensor) {
    if (tensor.device() != (tensors.empty() ? tensor : tensors[0]).device()) {
      throw invalid_argument("its tensors are on {} and on {}", tensors[0].device()->name(), tensor.device()->name());
    }
    tensors.push_back(tensor);
    operands.push_back(operand_of(tensor));
    addresses.push_back(tensor.address());
  }

  Value* add_input(Graph & graph, size_t index, bool decides_shapes) {
    Operand& operand = operands[index];
    if (!decides_shapes) return graph.add_input("", {operand.dtype, to_dims(operand.shape)});
    const Tensor& contents = shape_inputs.emplace_back(tensors[index].download());
    operand = {{operand.dtype}, operand.shape, operand.strides, contents.data()};
    addresses[index] = contents.data();
    return graph.add_constant(contents);
  }

  Signature choose(const OpPtr& op) {
    const Traits traits = op->traits();
    if (traits.kind != Traits::Kind::kPlain && traits.kind != Traits::Kind::kView) {
      throw unsupported("it is not one kernel of fixed shapes, so it needs a model");
    }
    Graph graph;
    Values values;
    for (size_t i = 0; i < input_count; ++i) values.push_back(add_input(graph, i, traits.is_shape_input(i)));
    const Node& node = graph.insert(nullptr, op, values, outputs().size());
    check_arity(traits, node.input_facts(), outputs().size());
    const std::vector<Fact> facts = infer_outputs(node, node.input_facts());
    for (size_t i = 0; i < facts.size(); ++i) {
      if (!facts[i].shape || *facts[i].shape != to_dims(outputs()[i].shape)) {
        throw invalid_argument("output {} is {}, and its tensor has shape {}", i, facts[i], outputs()[i].shape);
      }
      node.output(i)->fact = facts[i].type();
    }
    return cheapest_fit(node, inputs(), outputs());
  }

  void bind(std::string_view attributes) {
    for (size_t i = input_count; i < addresses.size(); ++i) {
      if (operands[i].shape.product() != 0 && std::ranges::count(addresses, addresses[i]) > 1) {
        throw invalid_argument("output {} is also another of its tensors", i - input_count);
      }
    }
    if (op_name == "TransData" && !attributes.empty()) throw invalid_argument("it takes no attributes");
    signature = op_name == "TransData"
                    ? conversion_between(inputs(), outputs())
                    : choose(builtin_ops().create(op_name, parse_attributes(text("{{{}}}", attributes))));
    const auto has_elements = [](const Operand& operand) { return operand.shape.product() != 0; };
    if (std::ranges::any_of(outputs(), has_elements)) {
      task = signature.kernel->bind({inputs(), outputs(), Threads(Threads::available())});
    }
    workspace = tensors[0].device()->allocate(task.workspace_bytes);
    last_launch = tensors[0].device()->create_event();
  }

  static void run(void* argument) {
    State& state = *static_cast<State*>(argument);
    try {
      state.task.run({state.addresses.data(), state.addresses.data() + state.input_count, state.workspace.get(),
                      &state.scratch, state.launches++, nullptr});
    } catch (const Error& error) {
      throw within(state.op_name, error);
    }
  }
};

DeviceKernel::DeviceKernel(const std::string& op, const std::vector<DeviceTensor>& inputs,
                           const std::vector<DeviceTensor>& outputs, const std::string& attributes)
    : state_(new State{op, {}, inputs.size()}) {
  try {
    if (outputs.empty()) throw invalid_argument("it needs an output");
    for (const DeviceTensor& tensor : inputs) state_->add(tensor);
    for (const DeviceTensor& tensor : outputs) state_->add(tensor);
    state_->bind(attributes);
  } catch (const Error& error) {
    throw within(op, error);
  }
}

DeviceKernel::~DeviceKernel() { state_->last_launch->synchronize(); }

const std::string& DeviceKernel::name() const { return state_->signature.name; }

void DeviceKernel::launch(Stream& stream) {
  if (!state_->task.run) return;
  const std::lock_guard lock(state_->launching);
  stream.wait(*state_->last_launch);  // Launches share the workspace.
  stream.enqueue(State::run, state_.get());
  stream.record(*state_->last_launch);
}

}  // namespace fractile
