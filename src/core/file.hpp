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

// What MappedFile::stamp() would give. Empty if there is no such file.
std::string file_stamp(const std::string& path);

// Takes a range out of the resident set if it lies in a MappedFile, which can read it again. Otherwise does nothing.
void release_file_pages(const void* data, std::size_t bytes);

// Writes under a temporary name. The file appears, whole, at commit(), or not at all. One that it replaces
// passes on its permissions.
class FileWriter {
 public:
  explicit FileWriter(std::string path);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(std::string_view bytes);
  void write(const void* data, std::size_t bytes) { write({static_cast<const char*>(data), bytes}); }
  std::size_t size_bytes() const { return size_bytes_; }
  void commit();

 private:
  std::string path_;
  std::string temporary_path_;
  int descriptor_;
  std::size_t size_bytes_ = 0;
};

void write_file(const std::string& path, std::string_view bytes);

}  // namespace fractile
