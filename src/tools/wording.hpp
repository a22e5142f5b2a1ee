#pragma once

#include <span>
#include <string>
#include <string_view>

// How reports write quantities and names.
namespace fractile {

std::string duration_text(double seconds);  // "412 us"
std::string size_text(double bytes);        // "97.4 MiB"
// "a, b, c, d, e, f, g and 4 more", or "none".
std::string first_few(std::span<const std::string> items);
// With control characters spelled out, so that a model's names cannot drive a terminal.
std::string printable(std::string_view name);

}  // namespace fractile
