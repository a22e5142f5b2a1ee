#pragma once

#include "tools/page/caption.hpp"

namespace fractile {

// Adds one offline page that draws the report's JSON. `command` is "explain", "bench", "compare" or "tune".
Report with_page(Report report, std::string_view command, const Caption& caption);

}  // namespace fractile
