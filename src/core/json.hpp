#pragma once

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>

namespace fractile {

using Json = nlohmann::json;

// For plans, recipes and dumps, whose numbers are integers. It refuses a float that would overflow one, and nesting
// that would overflow the stack of what copies or prints the result.
Json parse_stored(std::string_view bytes);

// Indented. Bytes of a model's names that are not UTF-8 are replaced.
inline std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'; }

// JSON has no infinity, and an error that is null would compare as small.
inline double bounded(double error) { return std::fmin(error, std::numeric_limits<double>::max()); }

}  // namespace fractile
