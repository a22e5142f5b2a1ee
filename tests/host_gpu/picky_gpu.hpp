#pragma once

#include <variant>

#include "backends/cuda/gpu.hpp"

namespace fractile::cuda {

// Another GPU, but with libraries that may refuse a call, and with room for few scores. It has no memory of its own.
class PickyGpu final : public Gpu {
 public:
  using Call = std::variant<BlasProduct, DnnConvolution, DnnAttention>;
  using Judge = std::function<std::string(const Call&)>;  // Gives the reason for a refusal, or nothing.

  PickyGpu(Gpu& gpu, Judge judge, int64_t most_scores = int64_t{1} << 24)
      : Gpu(nullptr), gpu_(gpu), judge_(std::move(judge)), most_scores_(most_scores) {}

  Planned plan(const BlasProduct& call) override { return judged(call); }
  Planned plan(const DnnConvolution& call) override { return judged(call); }
  Planned plan(const DnnAttention& call) override { return judged(call); }
  int64_t most_scores() const override { return most_scores_; }

  void copy_to_device(const void* from, void* to, size_t bytes) override { gpu_.copy_to_device(from, to, bytes); }
  void copy_to_host(const void* from, void* to, size_t bytes) override { gpu_.copy_to_host(from, to, bytes); }
  std::unique_ptr<Stream> create_stream() override { return gpu_.create_stream(); }
  std::unique_ptr<Event> create_event() override { return gpu_.create_event(); }
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) override { return gpu_.allocate_pinned(bytes); }
  void queue_copy(const void* from, void* to, size_t bytes, Stream& stream) override {
    gpu_.queue_copy(from, to, bytes, stream);
  }
  bool holds(const void* address) const override { return gpu_.holds(address); }
  void synchronize_default_stream() override { gpu_.synchronize_default_stream(); }
  Recording record(Stream& stream, FunctionRef<void()> queue) override { return gpu_.record(stream, queue); }
  void queue(const Job& job, Stream& stream) override { gpu_.queue(job, stream); }
  Fault* fault_of(Stream& stream) override { return gpu_.fault_of(stream); }

 private:
  template <class AnyCall>
  Planned judged(const AnyCall& call) {
    const std::string refusal = judge_(call);
    return refusal.empty() ? gpu_.plan(call) : Planned{nullptr, refusal};
  }

  Gpu& gpu_;
  Judge judge_;
  int64_t most_scores_;
};

}  // namespace fractile::cuda
