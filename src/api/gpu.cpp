#include "fractile/gpu.hpp"

#include <algorithm>

#include "api/errors.hpp"
#include "api/session_state.hpp"
#include "api/targets.hpp"

namespace fractile {
namespace {

// By slot: the device, for the inputs and outputs that nothing but a transfer touches. A transfer takes a device's
// address in the place of the host's.
std::vector<Device*> devices_of_ends(const Plan& plan, Device& device) {
  std::vector<Device*> devices(plan.slots.size());
  for (SlotId slot : plan.inputs) devices[slot] = &device;
  for (SlotId slot : plan.outputs) devices[slot] = nullptr;
  for (const KernelInfo& step : plan.steps) {
    if (is_transfer_step(step)) {
      if (std::ranges::count(plan.outputs, step.outputs[0]) == 1) devices[step.outputs[0]] = &device;
      continue;
    }
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] != kAbsent && step.signature.inputs[i].is_read) devices[step.inputs[i]] = nullptr;
    }
  }
  return devices;
}

Tensor downloaded(Device& device, const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  device.copy_to_host(tensor.data(), copy.data(), copy.size_bytes());
  return copy;
}

Tensor uploaded(Device& device, const Tensor& tensor) {
  const std::shared_ptr<std::byte> memory = device.allocate(tensor.size_bytes());
  device.copy_to_device(tensor.data(), memory.get(), tensor.size_bytes());
  return Tensor::borrow(tensor.dtype(), tensor.shape(), memory.get(), memory);
}

// Its block returns to the pool only when the default stream is done with it.
Tensor lent(CommandQueue& commands, const Tensor& tensor) {
  const auto release = [&commands, tensor](void* /*address*/) {
    try {
      commands.synchronize_default_stream();
    } catch (const Error&) {
      // The device has failed, or the process is ending. Either way nothing reads the block any more.
    }
  };
  return Tensor::borrow(tensor.dtype(), tensor.shape(), tensor.data(), std::shared_ptr<void>(tensor.data(), release));
}

std::vector<Tensor> run(Session::State& state, std::span<const Tensor> given) {
  if (state.options.target != kResidentTarget)
    throw invalid_argument("run_on_gpu needs target {}, not {}", kResidentTarget, state.options.target);
  ComputeDevice& device = *state.configuration.target.device;
  CommandQueue& commands = *device.command_queue();
  std::vector<Data> inputs(given.begin(), given.end());
  std::vector<Data> outputs(state.interface.outputs.size());
  state.interface.check(inputs, outputs);
  for (const auto* infos : {&state.interface.inputs, &state.interface.outputs}) {
    for (const ValueInfo& info : *infos) {
      if (info.dtype == DType::kString) throw unsupported("\"{}\" holds strings, which stay on the host", info.name);
    }
  }
  const Plan& plan = state.engine->program().plan;
  const bool fits_plan = inputs.size() == plan.inputs.size() && state.interface.names_agree(inputs) &&
                         !state.interface.is_degenerate(inputs);
  const std::vector<Device*> devices = devices_of_ends(plan, device);
  commands.synchronize_default_stream();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool may_stay = fits_plan && devices[plan.inputs[i]] != nullptr;
    if (given[i] && !may_stay && commands.holds(given[i].data())) inputs[i] = downloaded(device, given[i]);
  }
  const auto is_cancelled = [&, earlier = state.cancellations.load()] { return state.cancellations != earlier; };
  fits_plan ? state.engine->run(inputs, outputs, {nullptr, is_cancelled, devices, &state.notices})
            : state.run(inputs, outputs, {});
  std::vector<Tensor> results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].is_tensor())
      throw unsupported("output \"{}\" is no tensor, so it cannot stay on the device", plan.output_names[i]);
    const Tensor& result = outputs[i].tensor();
    results.push_back(lent(commands, commands.holds(result.data()) ? result : uploaded(device, result)));
  }
  return results;
}

}  // namespace

std::vector<Tensor> run_on_gpu(const Session& session, std::span<const Tensor> inputs) {
  return reporting(session.state().model->name(), [&] { return run(session.state(), inputs); });
}

Tensor download_from_gpu(const Tensor& tensor) {
  return reporting("", [&] {
    const Target target = target_for({.target = std::string(kResidentTarget)});
    target.device->command_queue()->synchronize_default_stream();
    return downloaded(*target.device, tensor);
  });
}

}  // namespace fractile
