#include "kernels/integer/band.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile::kernels {
namespace {

// Cycles on Zen 3. By level, and first without bounds: multiplying one chunk of a record by a panel.
constexpr std::array<double, 1 + kBoundedLevels> kChunkCycles = {19.5, 13, 11, 10};
constexpr double kCheckingCycles = 10;  // For a chunk, beyond widening it.
constexpr double kFindingCycles = 80;   // For an outlier,
constexpr double kListingCycles = 15;   // for each pixel that meets it,
constexpr double kAddingCycles = 7;     // and for each panel of those.
constexpr double kMostOutliersInChunk = 0.5;

constexpr Outlier kNoOutlier{std::numeric_limits<std::int32_t>::max()};

int64_t chunks_of(const PanelForm& form, int64_t records) { return records * ceil_div(form.depth, kBoundedChunk); }

}  // namespace

BandProduct::BandProduct(const IntegerFilter& filter, BandGeometry geometry)
    : bounded_(filter.bounded),
      form_(filter.form),
      limits_offset_(filter.limits_offset()),
      panels_offset_(filter.panels_offset()),
      geometry_(std::move(geometry)) {
  const int64_t steps = form_.depth / form_.tiles->group;
  for (const int64_t tap : geometry_.tap_records) {
    const int64_t offset = tap * (widens() ? 2 * form_.depth : filter.record_channels);
    if (!segments_.empty() && segments_.back().offset_bytes + 4 * segments_.back().steps == offset) {
      segments_.back().steps += steps;
    } else {
      segments_.push_back({offset, steps});
    }
    const int64_t record = tap * bounded_record_bytes(form_.depth);
    bounded_segments_.push_back({record, form_.depth / 4, record + bounded_words_bytes(form_.depth)});
  }

  const auto reserve = [&](int64_t count, int64_t element_bytes) {
    const int64_t bytes = round_up(checked_mul(count, element_bytes), kAlignment);
    return std::exchange(scratch_bytes_, scratch_bytes_ + bytes);
  };
  const int64_t records = geometry_.most_records;
  if (widens()) reserve(checked_mul(records, 2 * reach()), 1);
  if (bounded_ == nullptr) return;
  const double uses =
      static_cast<double>(form_.taps * std::ssize(geometry_.first_records)) / static_cast<double>(records);
  const double panels = static_cast<double>(form_.padded_columns()) / form_.tiles->panel_columns;
  for (int level = 0; level < kBoundedLevels; ++level) {
    const double saved =
        uses * panels * (kChunkCycles[level] - kChunkCycles[level + 1]) - (level == 0 ? kCheckingCycles : 0);
    const double each = kFindingCycles + uses * (kListingCycles + panels * kAddingCycles);
    tolerable_outliers_[level] = std::min(kMostOutliersInChunk, saved / each);
  }
  const auto most_outliers =
      static_cast<int64_t>(kMostOutliersInChunk * static_cast<double>(chunks_of(form_, records)));
  ends_offset_ = reserve(1 + records, sizeof(std::int32_t));
  found_offset_ = reserve(most_outliers, sizeof(Outlier));
  listed_offset_ = reserve(checked_mul(most_outliers, form_.taps) + 1, sizeof(Outlier));
  panel_offset_ = reserve(2 * form_.column_bytes, form_.tiles->panel_columns);
}

double BandProduct::record_operations(const IntegerFilter& filter) {
  constexpr double kBoundingOperations = 9;
  const auto vectors = static_cast<double>(ceil_div(filter.form.depth, 4 * int64_t{float_lanes()}));
  return vectors * (filter.bounded != nullptr ? kBoundingOperations : filter.form.tiles->group == 2 ? 3 : 1);
}

double BandProduct::sum_operations(const IntegerFilter& filter) {
  constexpr double kBoundedStepCost = 1.35;
  const auto terms = static_cast<double>(filter.form.taps * filter.form.depth);
  return terms *
         (filter.bounded != nullptr ? kBoundedStepCost / 4 : filter.form.kernel->step_cost / filter.form.tiles->group);
}

void BandProduct::list_outliers(const Outlier* by_record, const std::int32_t* ends, Band& band) const {
  auto* listed = reinterpret_cast<Outlier*>(band.scratch + listed_offset_);
  band.outliers = listed;
  for (int64_t pixel = 0; pixel < band.pixels; ++pixel) {
    for (int64_t tap = 0; tap < form_.taps; ++tap) {
      const int64_t record = geometry_.first_records[pixel] + geometry_.tap_records[tap];
      for (std::int32_t i = ends[record - 1]; i < ends[record]; ++i) {
        const auto step = static_cast<std::int32_t>(tap * form_.depth / 4 + by_record[i].step);
        *listed++ = {static_cast<std::int32_t>(pixel), step, by_record[i].values};
      }
    }
  }
  *listed = kNoOutlier;
}

bool BandProduct::try_level(const BandCodes& codes, const std::byte* group, int level, Band& band) const {
  if (form_.depth % (kBoundedGrain << level) != 0) return false;
  auto* ends = reinterpret_cast<std::int32_t*>(band.scratch + ends_offset_) + 1;
  auto* found = reinterpret_cast<Outlier*>(band.scratch + found_offset_);
  const auto most =
      static_cast<int64_t>(tolerable_outliers_[level] * static_cast<double>(chunks_of(form_, codes.records)));
  if (!bounded_->make_records[level]({codes.first, codes.stride, codes.records, form_.depth, group + limits_offset_,
                                      band.centre, band.scratch, found, ends, most})) {
    return false;
  }
  ends[-1] = 0;
  const int64_t count = ends[codes.records - 1];
  band.outliers = &kNoOutlier;
  if (count > 0) list_outliers(found, ends, band);
  // Runs twice as long have many times the outliers.
  constexpr int64_t kMargin = 32;
  band.next_level = std::min(level + (count * kMargin <= most ? 1 : 0), kBoundedLevels - 1);
  band.level = level;
  band.record_bytes = bounded_record_bytes(form_.depth);
  return true;
}

void BandProduct::prepare(const BandCodes& codes, const std::byte* group, Band& band) const {
  band.pixels = codes.pixels;
  band.records = band.scratch;
  if (tolerable_outliers_[0] > 0) {
    band.centre = bounded_->find_centre(codes.first, codes.stride, codes.records, form_.depth);
    for (int level = band.next_level; level >= 0; --level) {
      if (try_level(codes, group, level, band)) return;
    }
    band.next_level = 0;
  }
  band.level = Band::kUnbounded;
  band.centre = flip();
  if (widens()) {
    routines_->widen_rows(codes.first, codes.stride, codes.records, form_.depth,
                          reinterpret_cast<std::int16_t*>(band.scratch));
    band.record_bytes = 2 * form_.depth;
  } else {
    band.records = reinterpret_cast<const std::byte*>(codes.first);
    band.record_bytes = codes.stride;
  }
}

void BandProduct::start_panel(const std::byte* group, int64_t panel, Band& band) const {
  constexpr int64_t kLineBytes = 64;
  constexpr int64_t kMostWideningPixels = 4;
  const bool is_bounded = band.level != Band::kUnbounded;
  const std::byte* panels = group + panels_offset_;
  MicroTile& tile = band.tile;
  band.width = form_.panel_width(panel);
  const bool widens_panel = bounded_ != nullptr && !is_bounded && band.pixels > kMostWideningPixels;
  const Tiles::Widths& tiles = bounded_ == nullptr ? form_.tiles->plain
                               : is_bounded        ? bounded_->tiles[band.level]
                               : widens_panel      ? bounded_->widened_tiles
                                                   : bounded_->widening_tiles;
  band.functions = &form_.tile_functions(tiles, panel);
  band.next_outlier = is_bounded ? band.outliers : &kNoOutlier;
  tile.segments = is_bounded ? bounded_segments_ : segments_;
  tile.panel = panels + form_.panel_offset_bytes(panel);
  // The tiles of this panel fetch the next one between them.
  tile.ahead = panels + form_.panel_offset_bytes(panel + 1 < form_.panels() ? panel + 1 : 0);
  const int64_t step_bytes = band.width * (bounded_ != nullptr ? kBoundedGrain : form_.tiles->weight_bytes);
  tile.ahead_step_bytes =
      std::min(kLineBytes, ceil_div(step_bytes, std::max<int64_t>(1, band.pixels / form_.tiles->most_rows)));
  if (!widens_panel) return;
  bounded_->widen_panel(tile.panel, form_.taps * form_.depth / 4, band.width, band.scratch + panel_offset_);
  tile.panel = band.scratch + panel_offset_;
}

void BandProduct::multiply(Range pixels, Band& band, float* sums) const {
  MicroTile& tile = band.tile;
  tile.sums = sums;
  const int64_t* first_record = geometry_.first_records.data() + pixels.begin;
  const std::byte* records = band.records;
  const int64_t record_bytes = band.record_bytes;
  int64_t left = pixels.size();
  for (int height = form_.tiles->most_rows; left > 0; --height) {
    const auto function = (*band.functions)[height];
    tile.height = height;
    for (; function != nullptr && left >= height; left -= height, tile.sums += height * band.width) {
      const auto point = [&](int rows) {
        for (int r = 0; r < rows; ++r) tile.rows[r] = records + *first_record++ * record_bytes;
      };
      height == MicroTile::kHeights[0] ? point(MicroTile::kHeights[0]) : point(height);  // The first is unrolled.
      function(tile);
    }
  }
  if (band.next_outlier->row < pixels.end)
    band.next_outlier = bounded_->add_outliers(band.next_outlier, pixels, tile.panel, band.width, sums);
}

}  // namespace fractile::kernels
