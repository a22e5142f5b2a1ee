#pragma once

#include <string>
#include <string_view>

#include "base/platform/scratch_file.hpp"

namespace fractile {

// A table that arrives column by column and is wanted row by row. It lies on the disk, but for one band of rows.
class StoredColumns {
 public:
  explicit StoredColumns(size_t column_bytes) : column_bytes_(column_bytes) {}

  void append(std::string_view bytes);
  // The next `count` bytes of each column, once all are appended.
  std::string next(size_t count);

 private:
  ScratchFile file_;
  size_t stored_bytes_ = 0;
  size_t column_bytes_;
  size_t position_ = 0;  // Within a column, as are the bounds of the band.
  size_t band_begin_ = 0;
  size_t band_end_ = 0;
  std::string band_;
};

}  // namespace fractile
