#pragma once

#include <map>
#include <span>
#include <string>

#include "fractile/tensor.hpp"

namespace fractile {

// The bytes of an ONNX model in which each initializer that `tensors` names has that value, in subgraphs too. Its type
// must stay the same. A name that no initializer has is an error if `must_exist`, and is passed over if not.
FRACTILE_API std::string replace_initializers(std::span<const std::byte> model,
                                              const std::map<std::string, Tensor>& tensors, bool must_exist = true);

}  // namespace fractile
