#pragma once

#include <atomic>
#include <list>
#include <set>
#include <string>
#include <vector>

namespace fractile {

// What a session's user should hear. Runs add to it, so any thread may call it.
class Notices {
 public:
  void push_back(std::string notice);
  // Says that `place` runs more slowly than planned, unless an earlier notice has given the same reason.
  void add_fallback(const std::string& place, const std::string& reason);
  // The result stays valid and never changes.
  const std::vector<std::string>& list() const { return *latest_; }

 private:
  std::list<std::vector<std::string>> versions_{1};
  std::atomic<const std::vector<std::string>*> latest_ = &versions_.back();
  std::set<std::string> reasons_;
};

}  // namespace fractile
