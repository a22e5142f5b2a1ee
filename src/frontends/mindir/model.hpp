#pragma once

#include "frontends/front_end.hpp"

namespace fractile::mindir {

bool is_mindir(std::string_view bytes);

// Also knows MindSpore's other files, and refuses each by what it is.
std::unique_ptr<Model> read_model(const Source& source);

}  // namespace fractile::mindir
