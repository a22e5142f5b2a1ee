#pragma once

#include "runtime/binding.hpp"

namespace fractile {

// The bindings that each of a program's segments used last. Any thread may call it.
class BindingCache {
 public:
  static constexpr size_t kBindingsPerSegment = 64;

  BindingCache(size_t segment_count, Threads threads) : entries_(segment_count), threads_(threads) {}

  // Allocates nothing if it has the binding and `key`, which is scratch memory, has been used for it before.
  std::shared_ptr<const Binding> get(const Plan& plan, const Segment& segment, std::span<const Data> values,
                                     std::string& key);
  void clear();

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Binding> binding;
  };

  std::vector<std::vector<Entry>> entries_;  // By segment, the latest first.
  Threads threads_;
};

}  // namespace fractile
