#pragma once

#include <string>
#include <string_view>

namespace fractile {

// One offline page that draws a report: that of explain() or comparison_report(), as JSON.
std::string html_page(std::string_view json);

}  // namespace fractile
