#include "onnx/upgrade.hpp"

namespace fractile::onnx {

void register_math_upgrades(Upgrades& /*upgrades*/) {}

}  // namespace fractile::onnx
