#pragma once

#include "runtime/bind/binding.hpp"

namespace fractile {

// The tensors of a plan while one of its steps runs. A step's inputs can be read before it and its outputs after it,
// and any other slot from its writer until its last reader starts.
class Frame {
 public:
  Frame(const Plan& plan, std::span<const Data> values, const Binding* binding, std::span<std::byte* const> bases)
      : plan_(plan), values_(values), binding_(binding), bases_(bases) {}

  const Plan& plan() const { return plan_; }
  // The arena that is in use at one of this segment's steps.
  size_t live_bytes(const KernelInfo& step) const {
    return binding_ != nullptr ? binding_->live_bytes(&step - plan_.steps.data()) : 0;
  }
  // Its storage and shape. The dtype is kUndefined for what is no tensor.
  Operand operand(SlotId slot) const;
  // A plain host copy, in the model's dtype. It is nothing for a weight that a kernel has packed or does not read.
  Data read(SlotId slot) const;
  // A host copy of a tensor as it is stored, with the physical shape of its layout.
  Tensor read_stored(SlotId slot) const;
  // Replaces what the step's kernel has just written by a plain tensor of the same shape.
  void overwrite(SlotId slot, const Tensor& plain) const;

 private:
  std::pair<Operand, void*> find(SlotId slot) const;

  const Plan& plan_;
  std::span<const Data> values_;
  const Binding* binding_;
  std::span<std::byte* const> bases_;
};

// Watches a run, on its caller's thread, one step at a time. The steps of a sub-plan come between the two calls for
// the step that owns it. An exception ends the run.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void before(const KernelInfo& /*step*/, const Frame& /*frame*/) {}
  virtual void after(const KernelInfo& /*step*/, const Frame& /*frame*/) {}
};

inline void* address_of(const Location& location, std::span<std::byte* const> bases) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the base of a constant is null.
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(bases[location.base]) + location.offset);
}

}  // namespace fractile
