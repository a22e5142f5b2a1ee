#pragma once

#include <cstdint>

#include "api/onnxruntime/function.hpp"

namespace fractile::ort {

inline constexpr const char* kNames[] = {
#include "api/onnxruntime/names.inc"
};

struct ApiBase {
  const Slot* (*get_api)(std::uint32_t version);
  const char* (*get_version_string)();
};

}  // namespace fractile::ort
