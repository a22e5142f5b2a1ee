#pragma once

#include <string>
#include <string_view>

// How reports write quantities and names.
namespace fractile {

std::string duration_text(double seconds);  // "412 us"
std::string size_text(double bytes);        // "97.4 MiB"
// With control characters spelled out, so that a model's names cannot drive a terminal.
std::string printable(std::string_view name);

}  // namespace fractile
