#pragma once

#include "base/layout.hpp"
#include "fractile/device.hpp"

namespace fractile {

inline Layout layout_of(const DeviceTensor& tensor) {
  return Layout::named(tensor.format().name, tensor.dtype(), tensor.format().options);
}

}  // namespace fractile
