#pragma once

#include <vector>

#include "kernels/integer/codes.hpp"
#include "kernels/integer/filter.hpp"

// The micro-kernels' side of an integer layer: a band of records times its panels.
namespace fractile::kernels {

// Where the taps of a band's pixels lie among its records.
struct BandGeometry {
  int64_t most_records = 0;
  std::vector<int64_t> first_records;  // For each pixel, that of its first tap.
  std::vector<int64_t> tap_records;    // From there to each tap.
};

// A record's channels, for each record of a band. Each is xored with BandProduct::flip() from its unsigned code.
struct BandCodes {
  const std::uint8_t* first;
  int64_t stride;  // The channels, if there are several taps.
  int64_t records;
  int64_t pixels;
};

// One worker's band, ready to be multiplied.
struct Band {
  static constexpr int kUnbounded = -1;

  std::byte* scratch = nullptr;
  int next_level = kBoundedLevels - 1;  // Where the search for a level starts.
  int level = kUnbounded;
  int centre = 0;
  int64_t pixels = 0;
  const std::byte* records = nullptr;
  int64_t record_bytes = 0;
  const Outlier* outliers = nullptr;  // By pixel and by the step of a panel. One of no pixel ends them.

  // Within one panel.
  MicroTile tile;
  int64_t width = 0;
  const Tiles::Functions* functions = nullptr;
  const Outlier* next_outlier = nullptr;
};

class BandProduct {
 public:
  BandProduct(const IntegerFilter& filter, BandGeometry geometry);

  const BandGeometry& geometry() const { return geometry_; }
  std::uint8_t flip() const { return form_.tiles->signed_rows ? kSignOffset : 0; }
  // How far from the start of a record's channels it may read. What follows them has no effect.
  int64_t reach() const { return widens() ? bounded_words_bytes(form_.depth) : form_.depth; }
  size_t scratch_bytes() const { return scratch_bytes_; }  // A multiple of kAlignment.
  // Vector operations for each record, and for each vector of sums.
  static double record_operations(const IntegerFilter& filter);
  static double sum_operations(const IntegerFilter& filter);

  // `group` is the packed filter of the band's group.
  void prepare(const BandCodes& codes, const std::byte* group, Band& band) const;
  void start_panel(const std::byte* group, int64_t panel, Band& band) const;
  // Writes the sums of the next pixels. They stand for the products with the codes less the band's centre.
  void multiply(Range pixels, Band& band, float* sums) const;

 private:
  bool widens() const { return form_.tiles->group == 2; }
  bool try_level(const BandCodes& codes, const std::byte* group, int level, Band& band) const;
  void list_outliers(const Outlier* by_record, const std::int32_t* ends, Band& band) const;

  const BoundedRoutines* bounded_;
  const CodeRoutines* routines_ = &code_routines();
  PanelForm form_;
  int64_t limits_offset_;
  int64_t panels_offset_;
  BandGeometry geometry_;
  std::vector<WordSegment> segments_;
  std::vector<WordSegment> bounded_segments_;
  // By level: the outliers for each chunk of a record at which the next level is as fast.
  std::array<double, kBoundedLevels> tolerable_outliers_{};
  // The records come first in the scratch memory.
  size_t ends_offset_ = 0;
  size_t found_offset_ = 0;
  size_t listed_offset_ = 0;
  size_t panel_offset_ = 0;
  size_t scratch_bytes_ = 0;
};

}  // namespace fractile::kernels
