#pragma once

#include <list>
#include <string>
#include <string_view>
#include <vector>

#include "base/platform/readers.hpp"

// The one place that writes files.
namespace fractile {

// Writes under a temporary name. The file appears, whole and on the disk, at commit(), or not at all. It has no
// permission that the file it replaces lacks.
class FileWriter {
 public:
  explicit FileWriter(std::string path, Readers readers = {});
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(std::string_view bytes);
  void write(const void* data, std::size_t bytes) { write({static_cast<const char*>(data), bytes}); }
  std::size_t size_bytes() const { return size_bytes_; }
  // Makes it appear at another path in its folder, where there is no file.
  void redirect(std::string path) { path_ = std::move(path); }
  void commit();

 private:
  friend class FileSet;

  void finish();
  void discard();

  std::string path_;
  std::string temporary_path_;
  int descriptor_ = -1;
  std::size_t size_bytes_ = 0;
};

// Changes to several files that happen together at commit(), or not at all.
class FileSet {
 public:
  // The files added before it can be written no more.
  FileWriter& add(std::string path, const Readers& readers = {});
  void remove(const std::string& path);
  // Overwrites part of a file in place, which may lengthen it, at a cost that does not grow with the file.
  void patch(const std::string& path, std::size_t offset, std::string bytes, const Readers& readers);
  void commit();

 private:
  struct Patch {
    std::string path;
    std::size_t offset;
    std::string bytes;
    Readers readers;
  };

  std::list<FileWriter> files_;
  std::vector<std::string> removals_;
  std::vector<Patch> patches_;
};

void write_file(const std::string& path, std::string_view bytes, const Readers& readers = {});

// From now on this process refuses to replace or change that file, by any path. `role` names it in the error.
void protect_from_writers(const std::string& path, const std::string& role);

}  // namespace fractile
