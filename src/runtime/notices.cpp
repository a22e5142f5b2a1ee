#include "runtime/notices.hpp"

#include "base/platform/fork_safe_mutex.hpp"
#include "base/text.hpp"

namespace fractile {
namespace {

// A library's reason may differ from shape to shape.
constexpr size_t kMostReasons = 16;

}  // namespace

void Notices::push_back(std::string notice) {
  const std::lock_guard lock(ForkSafeMutex<Notices>::get());
  versions_.emplace_back(versions_.back()).push_back(std::move(notice));
  latest_ = &versions_.back();
}

void Notices::add_fallback(const std::string& place, const std::string& reason) {
  {
    const std::lock_guard lock(ForkSafeMutex<Notices>::get());
    if (reasons_.size() == kMostReasons || !reasons_.insert(reason).second) return;
  }
  push_back(text("{}: {}", place, reason));
}

}  // namespace fractile
