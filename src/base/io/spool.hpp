#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/platform/scratch_file.hpp"
#include "fractile/tensor.hpp"

namespace fractile {

// A list of sets of named values that lies on the disk.
class Spool {
 public:
  using Record = std::map<std::string, Data>;

  size_t size() const { return ends_.size(); }
  void push_back(const Record& record);
  Record operator[](size_t index) const;

 private:
  ScratchFile file_;
  std::vector<size_t> ends_;
};

// Of its names, types, shapes and elements.
std::uint64_t checksum_of(const Spool::Record& record);

}  // namespace fractile
