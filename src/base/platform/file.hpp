#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace fractile {

// A regular file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }
  // Changes when the file at that path is replaced or rewritten.
  const std::string& stamp() const { return stamp_; }

 private:
  std::string_view bytes_;
  std::string stamp_;
};

// Opens a file, and gives a path that leads to it while the result lives, even if it is deleted or replaced.
std::shared_ptr<const std::string> hold_file(const std::string& path);

// What MappedFile::stamp() would give. Empty if there is no such file.
std::string file_stamp(const std::string& path);

// Takes a range out of the resident set if it lies in a MappedFile, which can read it again. Otherwise does nothing.
void release_file_pages(const void* data, std::size_t bytes);

}  // namespace fractile
