#include "device/kernel.hpp"

#include "base/error.hpp"
#include "base/platform/memory.hpp"

namespace fractile {
namespace {

class FunctionKernel final : public Kernel {
 public:
  explicit FunctionKernel(std::function<Task(const BindArguments&)> bind) : bind_(std::move(bind)) {}
  Task bind(const BindArguments& arguments) const override { return bind_(arguments); }

 private:
  std::function<Task(const BindArguments&)> bind_;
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

size_t Kernel::packed_bytes(size_t /*input*/) const { fail_assertion("a kernel that packs", __FILE_NAME__, __LINE__); }

void Kernel::pack(size_t /*input*/, const EncodedWeight& /*weights*/, void* /*packed*/) const {
  fail_assertion("a kernel that packs", __FILE_NAME__, __LINE__);
}

std::shared_ptr<const Kernel> make_kernel(std::function<Task(const BindArguments&)> bind) {
  return std::make_shared<FunctionKernel>(std::move(bind));
}

}  // namespace fractile
