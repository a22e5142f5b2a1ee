#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace fractile {

// A private file in TMPDIR that has no name, so that nothing is left of it however the process ends.
class ScratchFile {
 public:
  ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  void write(std::size_t offset, std::string_view bytes);
  std::string read(std::size_t offset, std::size_t count) const;

 private:
  std::string folder_;
  int descriptor_;
};

}  // namespace fractile
