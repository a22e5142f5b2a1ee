#include "fractile/initializers.hpp"

#include "api/errors.hpp"
#include "frontends/onnx/replace_tensors.hpp"

namespace fractile {

std::string replace_initializers(std::span<const std::byte> model, const std::map<std::string, Tensor>& tensors,
                                 bool must_exist) {
  return reporting("", [&] {
    return onnx::replace_initializers({reinterpret_cast<const char*>(model.data()), model.size()}, tensors, must_exist);
  });
}

}  // namespace fractile
