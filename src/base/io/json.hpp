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

// One line if `indent` is -1. Bytes of a model's names that are not UTF-8 are spelled as by as_text().
std::string json_text(const Json& json, int indent);
inline std::string dump(const Json& json) { return json_text(json, 2) + '\n'; }

// JSON has no infinity, and an error that is null would compare as small.
inline double bounded(double error) { return std::fmin(error, std::numeric_limits<double>::max()); }

}  // namespace fractile
