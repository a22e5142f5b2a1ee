#pragma once

#include <string_view>
#include <vector>

#include "base/strings.hpp"

namespace fractile {

// Finds the number that was stored under a key. A key is any bytes.
class KeyTable {
 public:
  static constexpr int64_t kAbsent = -1;

  // The number of a key, to be set. It is kAbsent for a new key, and the reference lasts until the next call.
  int64_t& operator[](std::string_view key);
  int64_t find(std::string_view key) const;

 private:
  struct Slot {
    std::uint64_t hash = 0;  // Never 0 in a slot that is in use.
    StringRef key;
    int64_t number = kAbsent;
  };

  size_t slot_for(std::string_view key, std::uint64_t hash) const;

  std::vector<Slot> slots_ = std::vector<Slot>(8);
  size_t size_ = 0;
  StringPool keys_;
};

// The bytes of a number, or of several, as a key.
template <class T>
std::string_view key_of_bytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

}  // namespace fractile
