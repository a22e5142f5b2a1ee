#include "base/platform/cgroup.hpp"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "base/temporary_directory.hpp"

namespace fractile {
namespace {

struct Cgroup : testing::Test {
  void put(const std::string& name, const std::string& contents) const {
    const std::filesystem::path path = folder / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << contents << '\n';
  }
  void mount(const std::string& root, const std::string& kind) const {
    put("self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 " + root + " " + std::string(folder / "fs") +
                              " rw shared:4 - " + kind);
  }
  std::optional<int64_t> processors() const { return cgroup_processors(folder / "self"); }

  TemporaryDirectory folder;
};

TEST_F(Cgroup, Version2TakesTheLeastQuotaAlongThePath) {
  mount("/", "cgroup2 cgroup2 rw");
  put("self/cgroup", "0::/pods/pod:1/app");
  put("fs/pods/pod:1/app/cpu.max", "max 100000");
  put("fs/other/cpu.max", "100000 100000");
  EXPECT_EQ(processors(), std::nullopt);
  put("fs/pods/cpu.max", "250000 100000");
  put("fs/pods/pod:1/cpu.max", "800000 100000");
  EXPECT_EQ(processors(), 3);
}

TEST_F(Cgroup, Version1IsFoundBelowAContainersRoot) {
  mount("/docker/abc", "cgroup cgroup rw,cpu,cpuacct");
  put("self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/abc/service/worker\n0::/");
  for (const auto& [group, quota] :
       {std::pair{"fs", "400000"}, {"fs/service", "100000"}, {"fs/service/worker", "-1"}}) {
    put(std::string(group) + "/cpu.cfs_quota_us", quota);
    put(std::string(group) + "/cpu.cfs_period_us", "50000");
  }
  EXPECT_EQ(processors(), 2);
}

}  // namespace
}  // namespace fractile
