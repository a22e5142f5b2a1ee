#include "runtime/observer.hpp"

#include "kernels/copy/trans_data.hpp"
#include "runtime/shared_arguments.hpp"

namespace fractile {

std::pair<Operand, void*> Frame::find(SlotId id) const {
  if (id == kAbsent) return {};
  const Slot& slot = plan_.slots[id];
  const auto dense = [&](const Shape& shape) { return Operand{slot.storage, shape, dense_strides(shape)}; };
  if (slot.is_constant) {
    Operand operand = dense(concrete(*slot.type.shape));
    operand.constant = slot.type.constant.data();
    if (!operand) operand.dtype = slot.type.dtype;
    return {operand, slot.constant_address};
  }
  if (binding_ != nullptr && binding_->slots.contains(id)) {
    const BoundSlot& bound = binding_->slots.at(id);
    return {bound.operand, address_of(bound.location, bases_)};
  }
  if (!values_[id].is_tensor()) return {};
  return {dense(values_[id].tensor().shape()), values_[id].tensor().data()};
}

Operand Frame::operand(SlotId slot) const { return find(slot).first; }

Tensor Frame::read_stored(SlotId slot) const {
  auto [operand, address] = find(slot);
  Tensor stored(operand.dtype, operand.layout.physical_shape(operand.shape));
  if (stored.size() == 0) return stored;
  Tensor downloaded;
  if (operand.device != nullptr) {
    int64_t span = operand.layout.is_plain() ? 1 : stored.size();
    for (size_t axis = 0; operand.layout.is_plain() && axis < operand.shape.size(); ++axis) {
      span += (operand.shape[axis] - 1) * operand.strides[axis];
    }
    downloaded = Tensor(operand.dtype, {span});
    operand.device->copy_to_host(address, downloaded.data(), downloaded.size_bytes());
    address = downloaded.data();
    operand.device = nullptr;
  }
  void* const destination = stored.data();
  device_of(operand).bind_copy(operand, Threads()).run({&address, &destination});
  return operand.dtype == DType::kString ? with_own_strings(view_of(stored)) : stored;
}

void Frame::overwrite(SlotId slot, const Tensor& plain) const {
  const auto [operand, address] = find(slot);
  FRACTILE_ASSERT(operand.shape == plain.shape());
  if (plain.size() == 0 || plain.dtype() == DType::kString) return;  // Strings would not outlive `plain`.
  const kernels::TransData store(operand.shape, Layout(), plain.dtype(), operand.layout, operand.dtype);
  if (operand.device == nullptr) return store.run(plain.data(), address);
  const Tensor staged(operand.dtype, operand.layout.physical_shape(operand.shape));
  store.run(plain.data(), staged.data());
  operand.device->copy_to_device(staged.data(), address, staged.size_bytes());
}

Data Frame::read(SlotId id) const {
  if (id == kAbsent) return {};
  const Slot& slot = plan_.slots[id];
  if (!slot.is_readable()) return {};
  const Operand operand = this->operand(id);
  if (!operand) return deep_copy(values_[id]);
  const Tensor stored = read_stored(id);
  if (operand.layout.is_plain() && !operand.encoding) return converted(stored, slot.type.dtype);
  Tensor plain(slot.type.dtype, operand.shape);
  kernels::TransData(operand.shape, operand.layout, operand.dtype, Layout(), plain.dtype())
      .run(stored.data(), plain.data());
  if (!operand.encoding || plain.size() == 0) return plain;
  const Coding coding = coding_of(operand.encoding, find(id).second, plain.size());
  for (float& code : std::span(static_cast<float*>(plain.data()), plain.size()))
    code = (code - coding.zero_point) * coding.scale;
  return plain;
}

}  // namespace fractile
