#include "onnx/upgrade.hpp"

namespace fractile::onnx {

void register_network_upgrades(Upgrades& /*upgrades*/) {}

}  // namespace fractile::onnx
