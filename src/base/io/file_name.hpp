#pragma once

#include <string>
#include <string_view>

namespace fractile {

// A name from a model as one harmless part of a path. Different names give different results: "%", separators,
// control characters, bytes that are not UTF-8 and a leading "." or "-" are percent-encoded, and a long name ends in
// its checksum.
std::string file_name_for(std::string_view name);

// Makes it, with its parents, unless it is there.
void make_folder(const std::string& path);

}  // namespace fractile
