#include "device/kernel.hpp"

#include "base/error.hpp"
#include "base/platform/memory.hpp"

namespace fractile {
namespace {

class FunctionKernel final : public Kernel {
 public:
  FunctionKernel(std::function<Task(const BindArguments&)> bind, std::shared_ptr<const Kernel> packer)
      : bind_(std::move(bind)), packer_(std::move(packer)) {}

  Task bind(const BindArguments& arguments) const override { return bind_(arguments); }
  size_t packed_bytes(size_t input) const override { return packer().packed_bytes(input); }
  void pack(size_t input, const EncodedWeight& weights, void* packed) const override {
    packer().pack(input, weights, packed);
  }

 private:
  const Kernel& packer() const {
    FRACTILE_ASSERT(packer_ != nullptr);
    return *packer_;
  }

  std::function<Task(const BindArguments&)> bind_;
  std::shared_ptr<const Kernel> packer_;
};

}  // namespace

size_t Storage::size_bytes(const Shape& logical) const {
  return checked_bytes({layout.is_plain() ? logical.product() : layout.physical_shape(logical).product()},
                       size_of(dtype)) +
         (encoding.is_carried ? sizeof(Coding) : 0);
}

Storage encoded_storage(const Encoding& encoding, const Layout& layout) {
  return {encoding.codes, layout, nullptr, encoding};
}

std::string to_string(const Storage& storage) {
  std::string spelling(short_name(storage.dtype));
  if (!storage.layout.is_plain()) spelling += text(" {}", storage.layout);
  if (const std::string encoding = to_string(storage.encoding); !encoding.empty()) spelling += text(" ({})", encoding);
  return storage.device != nullptr ? text("{} @{}", spelling, storage.device->name()) : spelling;
}

bool any_strides(const Shape& /*shape*/, const Shape& /*strides*/) { return true; }

bool contiguous_rows(const Shape& shape, const Shape& strides) {
  return shape.empty() || shape.back() <= 1 || strides.back() == 1;
}

size_t Workspace::reserve(size_t bytes) {
  const size_t offset = bytes_;
  bytes_ = checked_add(static_cast<int64_t>(bytes_), round_up(static_cast<int64_t>(bytes), kAlignment));
  return offset;
}

std::vector<TensorView> views_of(std::span<const Operand> operands) {
  std::vector<TensorView> views;
  for (const Operand& operand : operands)
    views.push_back({operand.dtype, operand.shape, const_cast<void*>(operand.constant)});
  return views;
}

std::vector<Overlap> overwriting(const BindArguments& arguments, const std::vector<size_t>& inputs) {
  const Operand& output = arguments.outputs[0];
  std::vector<Overlap> overlaps;
  for (size_t i : inputs) {
    if (!arguments.has(i)) continue;
    const Operand& input = arguments.inputs[i];
    if (static_cast<const Storage&>(input) == output && input.shape == output.shape) overlaps.push_back({i});
  }
  return overlaps;
}

std::shared_ptr<const Kernel> make_kernel(std::function<Task(const BindArguments&)> bind,
                                          std::shared_ptr<const Kernel> packer) {
  return std::make_shared<FunctionKernel>(std::move(bind), std::move(packer));
}

}  // namespace fractile
