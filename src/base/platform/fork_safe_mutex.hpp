#pragma once

#include <pthread.h>

#include <mutex>

namespace fractile {

// One mutex for all objects of type Owner. fork() holds it, so a child finds it free and those objects consistent.
template <class Owner>
class ForkSafeMutex {
 public:
  static std::mutex& get() {
    static_cast<void>(registered_);
    return mutex_;
  }
  // Changes in the child of each fork().
  static int generation() { return generation_; }

 private:
  static void enter_child() {
    ++generation_;
    mutex_.unlock();
  }

  static inline std::mutex mutex_;
  static inline int generation_ = 0;
  static inline const int registered_ = pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, enter_child);
};

}  // namespace fractile
