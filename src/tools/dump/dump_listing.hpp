#pragma once

#include <optional>

#include "base/platform/file_writer.hpp"

// docs/debugging.md describes the files.
namespace fractile {

// Version 2 is that of an index which lists more than one dump.
inline constexpr int kNewestDumpVersion = 2;
inline constexpr std::string_view kDumpFormat = "fractile-dump";
inline constexpr std::string_view kDumpIndex = "index.json";

// A folder's index.json or statistics.csv. It reads only the two ends of the file, and adds to it in place.
class DumpListing {
 public:
  // Throws if a file of that name is there which no dump wrote.
  DumpListing(const std::string& folder, bool is_statistics);

  // Of the last row.
  std::optional<int64_t> last_run() const { return last_run_; }
  // `is_later_dump` says that the rows before are another dump's.
  void append(const std::vector<std::string>& rows, bool is_later_dump, FileSet& files, const Readers& readers) const;

 private:
  std::string path_;
  bool is_statistics_;
  std::optional<size_t> end_of_rows_;  // None without a file.
  std::optional<int64_t> last_run_;
};

}  // namespace fractile
