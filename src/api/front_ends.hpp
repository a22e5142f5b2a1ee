#pragma once

#include "frontends/front_end.hpp"

namespace fractile {

// Reads a model with the front end that knows its contents.
std::unique_ptr<Model> read_model(const Source& source);

}  // namespace fractile
