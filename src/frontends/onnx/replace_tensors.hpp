#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "fractile/tensor.hpp"

// Gives a model other tensors or more outputs, and leaves the rest of its bytes as they are.
namespace fractile::onnx {

std::string encode_tensor(std::string_view name, const Tensor& tensor);

// See <fractile/initializers.hpp>.
std::string replace_initializers(std::string_view model, const std::map<std::string, Tensor>& tensors, bool must_exist);

// The model with more outputs: those of the named tensors that the nodes of its main graph make.
std::string add_outputs(std::string_view model, const std::vector<std::string>& names);

}  // namespace fractile::onnx
