#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fractile {

// The processors, rounded up, that the tightest CPU quota on a process's cgroup or on any above it pays for.
// `process` is its folder in /proc.
std::optional<std::int64_t> cgroup_processors(const std::string& process = "/proc/self");

}  // namespace fractile
