#include "base/platform/cgroup.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/shape.hpp"

namespace fractile {
namespace {

namespace fs = std::filesystem;

bool lists_cpu(const std::string& names) { return ("," + names + ",").find(",cpu,") != std::string::npos; }

// Each line is "number:controllers:path". That of version 2 names no controllers.
fs::path own_group(const std::string& process, bool is_version2) {
  std::ifstream groups(process + "/cgroup");
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (is_version2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

std::optional<int64_t> quota_of(const fs::path& group, bool is_version2) {
  int64_t quota_us = 0;
  int64_t period_us = 0;
  if (is_version2) {
    std::ifstream(group / "cpu.max") >> quota_us >> period_us;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota_us;
    std::ifstream(group / "cpu.cfs_period_us") >> period_us;
  }
  return quota_us > 0 && period_us > 0 ? std::optional(ceil_div(quota_us, period_us)) : std::nullopt;
}

}  // namespace

std::optional<int64_t> cgroup_processors(const std::string& process) {
  std::optional<int64_t> least;
  std::ifstream mounts(process + "/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const size_t separator = line.find(" - cgroup");
    if (separator == std::string::npos) continue;
    std::string skipped, root, mount_point, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> root >> mount_point;
    std::istringstream(line.substr(separator)) >> skipped >> type >> skipped >> options;
    const bool is_version2 = type == "cgroup2";
    if (!is_version2 && !lists_cpu(options)) continue;
    const auto consider = [&](const fs::path& group) {
      if (const auto quota = quota_of(group, is_version2)) least = std::min(*quota, least.value_or(*quota));
    };
    // A container's mount shows only the part of the tree from `root` down.
    fs::path group = mount_point;
    consider(group);
    for (const fs::path& name : own_group(process, is_version2).lexically_relative(root)) {
      if (name == "..") break;
      consider(group /= name);
    }
  }
  return least;
}

}  // namespace fractile
