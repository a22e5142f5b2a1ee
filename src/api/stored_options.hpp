#pragma once

#include "fractile/fractile.hpp"

// The options that belong to a plan's permanent part. They never name a file: a plan loads no library.
namespace fractile {

// `options.precision` must be a recipe's JSON.
std::string options_to_json(const SessionOptions& options);

// Fills in what `given` leaves empty.
SessionOptions with_stored_options(SessionOptions given, const std::string& json);

}  // namespace fractile
