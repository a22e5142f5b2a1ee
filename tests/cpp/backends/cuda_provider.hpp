#pragma once

#include <set>

#include "backends/harness.hpp"
#include "picky_gpu.hpp"

namespace fractile {

// The provider of target cuda as the harness needs it, which launches without a stream and expects the work to be done
// on return.
class SynchronousCuda final : public Provider {
 public:
  explicit SynchronousCuda(const Target& target) : target_(target), memory_(target.device) {}
  // With the libraries behind a cuda::PickyGpu.
  SynchronousCuda(const Target& target, const cuda::PickyGpu::Judge& judge, int64_t most_scores = int64_t{1} << 24)
      : target_(cuda::target_on(
            std::make_shared<cuda::PickyGpu>(dynamic_cast<cuda::Gpu&>(*target.device), judge, most_scores))),
        memory_(target.device) {}

  std::string_view name() const override { return "cuda"; }

  void offer(const Node& node, Offers& offers) const override {
    target_.providers[0]->offer(node, offers);
    for (Signature& signature : offers.signatures) {
      for (std::vector<Port>* ports : {&signature.inputs, &signature.outputs}) {
        for (Port& port : *ports) port.device = port.device != nullptr ? memory_.get() : nullptr;
      }
      if (signature.kernel)
        signature.kernel = make_kernel(std::bind_front(&SynchronousCuda::bind, this, signature.kernel));
    }
  }

  // Each Task::fallback so far, of which one is empty if a task had none.
  mutable std::set<std::string> fallbacks;

 private:
  Task bind(const std::shared_ptr<const Kernel>& kernel, const BindArguments& arguments) const {
    Task task = kernel->bind(arguments);
    fallbacks.insert(task.fallback);
    task.run = [this, run = task.run](Launch launch) {
      launch.stream = stream_.get();
      run(launch);
      stream_->synchronize();
    };
    return task;
  }

  Target target_;
  std::shared_ptr<Device> memory_;
  std::unique_ptr<Stream> stream_ = memory_->create_stream();
};

}  // namespace fractile
