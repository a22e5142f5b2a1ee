#pragma once

#include "frontends/front_end.hpp"

namespace fractile::mindir {

// Also knows MindSpore's other files, and refuses each by what it is.
std::unique_ptr<Model> read_model(const Source& source);

}  // namespace fractile::mindir
