#include "base/io/stored_columns.hpp"

#include <algorithm>

namespace fractile {

void StoredColumns::append(std::string_view bytes) {
  file_.write(stored_bytes_, bytes);
  stored_bytes_ += bytes.size();
}

std::string StoredColumns::next(size_t count) {
  constexpr size_t kBandBytes = 2 << 20;
  if (stored_bytes_ == 0) return {};
  const size_t columns = stored_bytes_ / column_bytes_;
  if (position_ + count > band_end_) {
    band_begin_ = position_;
    band_end_ = std::min(position_ + std::max(count, kBandBytes / columns), column_bytes_);
    band_.clear();
    band_.reserve(columns * (band_end_ - band_begin_));
    for (size_t i = 0; i < columns; ++i) band_ += file_.read(i * column_bytes_ + band_begin_, band_end_ - band_begin_);
  }
  std::string bytes;
  for (size_t i = 0; i < columns; ++i)
    bytes.append(band_, i * (band_end_ - band_begin_) + position_ - band_begin_, count);
  position_ += count;
  return bytes;
}

}  // namespace fractile
