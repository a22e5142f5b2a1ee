#pragma once

#include <map>
#include <string>
#include <string_view>

#include "fractile/tensor.hpp"

// Gives a model other tensors, and leaves the rest of its bytes as they are.
namespace fractile::onnx {

// Encoded TensorProtos, by the address of the message that each replaces.
using NewTensors = std::map<const char*, std::string>;

std::string encode_tensor(std::string_view name, const Tensor& tensor);

// The message with those tensors in their new forms, however deep they lie in it.
std::string replace_tensors(std::string_view message, const NewTensors& tensors);

// See <fractile/initializers.hpp>.
std::string replace_initializers(std::string_view model, const std::map<std::string, Tensor>& tensors, bool must_exist);

}  // namespace fractile::onnx
