#include "onnx/upgrade.hpp"

namespace fractile::onnx {

void register_tensor_upgrades(Upgrades& /*upgrades*/) {}

}  // namespace fractile::onnx
