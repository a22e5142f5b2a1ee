#pragma once

#include <map>
#include <string>
#include <string_view>

#include "fractile/tensor.hpp"

// Gives a model other tensors, and leaves the rest of its bytes as they are.
namespace fractile::onnx {

std::string encode_tensor(std::string_view name, const Tensor& tensor);

// See <fractile/initializers.hpp>.
std::string replace_initializers(std::string_view model, const std::map<std::string, Tensor>& tensors, bool must_exist);

}  // namespace fractile::onnx
