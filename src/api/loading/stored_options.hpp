#pragma once

#include "fractile/fractile.hpp"

// The options that a plan stores. They never name a file: a plan loads no library.
namespace fractile {

// `options.precision` must be a recipe's JSON.
std::string options_to_json(const SessionOptions& options);

// Fills in what `given` leaves empty.
SessionOptions with_stored_options(SessionOptions given, const std::string& json);

// Throws if a recipe asks for more precision at any node than the stored one. `recipe` is its JSON.
void refuse_higher_precision(const std::string& recipe, const std::string& json);

}  // namespace fractile
