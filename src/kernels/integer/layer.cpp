// A task takes a band of output pixels of one image and group, and some of its panels. Its worker first makes the
// band's records, which stay in its cache, or reads the input in place.
#include "kernels/integer/layer.hpp"

#include <algorithm>
#include <new>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/integer/band.hpp"
#include "kernels/integer/output.hpp"
#include "kernels/integer/windows.hpp"

namespace fractile::kernels {
namespace {

using std::uint32_t;  // For sums that may wrap.
using std::uint8_t;

constexpr int64_t kFewestPixels = 48;  // In a band, for each weight that is fetched.
constexpr int64_t kStripPixels = 96;
constexpr int64_t kMostPixels = 4 * kStripPixels;

// A pointwise layer need not tell rows or images apart.
IntegerProblem flattened(IntegerProblem problem) {
  ConvProblem& p = problem.conv;
  if (!Windows(p).is_pointwise()) return problem;
  int64_t pixels = checked_mul(checked_mul(p.height.input, p.width.input), p.depth ? p.depth->input : 1);
  if (p.input_layout == ImageLayout::kChannelsLast && p.output_layout == ImageLayout::kChannelsLast)
    pixels = checked_mul(pixels, std::exchange(p.batch, 1));
  p.depth.reset();
  p.height = {};
  p.width = {pixels, pixels};
  return problem;
}

// The output's pixels as rows by columns, cut into bands: either whole rows, or parts of one.
class Bands {
 public:
  Bands(const IntegerFilter& filter, Threads threads)
      : conv_(filter.conv), is_grid_(filter.method == IntegerFilter::Method::kGrid) {
    rows_ = is_grid_ ? conv_.height.output : 1;
    columns_ = conv_.width.output * (is_grid_ ? 1 : conv_.height.output * (conv_.depth ? conv_.depth->output : 1));
    grain_ = filter.form.tiles->most_rows;
    // Large weights should pass by seldom. With small ones it is better that a band's input and output stay in L1.
    const int64_t l2_bytes = machine().l2_bytes;
    const int64_t pixel_bytes = filter.form.depth * (is_grid_ ? conv_.height.stride * conv_.width.stride : 1);
    const bool is_light = !is_grid_ && filter.group_bytes() <= l2_bytes / 8;
    const int64_t fewest = std::clamp(l2_bytes / pixel_bytes, grain_, kFewestPixels);
    int64_t most = std::clamp(l2_bytes / 3 / pixel_bytes, fewest, is_light ? kStripPixels : kMostPixels);
    // Threads share the larger operand out, and each reads the whole of the other.
    const int64_t share = ceil_div(rows_ * columns_, ceil_div(threads.count(), conv_.batch * filter.groups));
    if (share >= std::max(kFewestPixels, filter.form.columns * filter.form.taps / 2)) most = std::min(most, share);
    column_parts_ = ceil_div(columns_, is_grid_ ? std::max(most, kMostPixels) : most);
    row_parts_ = column_parts_ > 1 ? rows_ : ceil_div(rows_, ceil_div(most, columns_));
  }

  int64_t count() const { return row_parts_ * column_parts_; }
  int64_t pixels() const { return rows_ * columns_; }
  Range rows(int64_t band) const { return part_of(rows_, row_parts_, band / column_parts_); }
  Range columns(int64_t band) const { return part_of(columns_, column_parts_, band % column_parts_, grain_); }
  Range pixels(int64_t band) const {
    return {rows(band).begin * columns_ + columns(band).begin, (rows(band).end - 1) * columns_ + columns(band).end};
  }
  // The records in a row of a band's grid.
  int64_t pitch() const { return Windows::covered(conv_.width, {0, widest()}).size(); }

  BandGeometry geometry() const {
    const int64_t highest = ceil_div(rows_, row_parts_);
    BandGeometry geometry{is_grid_ ? Windows::covered(conv_.height, {0, highest}).size() * pitch() : widest()};
    const int64_t pitch = is_grid_ ? this->pitch() : 0;
    for (int64_t y = 0; y < highest; ++y) {
      for (int64_t x = 0, end = widest(); x < end; ++x)
        geometry.first_records.push_back(is_grid_ ? y * conv_.height.stride * pitch + x * conv_.width.stride : x);
    }
    for (int64_t tap = 0; tap < (is_grid_ ? conv_.taps() : 1); ++tap) {
      geometry.tap_records.push_back(tap / conv_.width.kernel * conv_.height.dilation * pitch +
                                     tap % conv_.width.kernel * conv_.width.dilation);
    }
    return geometry;
  }

 private:
  int64_t widest() const { return std::min(columns_, ceil_div(ceil_div(columns_, grain_), column_parts_) * grain_); }

  ConvProblem conv_;
  bool is_grid_;
  int64_t rows_;
  int64_t columns_;
  int64_t grain_;
  int64_t row_parts_;
  int64_t column_parts_;
};

double work_ns(const IntegerFilter& filter, const IntegerOutput& output) {
  constexpr double kEfficiency = 0.92;
  const ConvProblem& p = filter.conv;
  const double pixels = static_cast<double>(p.batch * filter.groups) * static_cast<double>(p.height.output) *
                        static_cast<double>(p.width.output * (p.depth ? p.depth->output : 1));
  const double vectors = static_cast<double>(filter.form.padded_columns()) / float_lanes();
  const double gathering = p.input_layout == ImageLayout::kPlain ? 2 * static_cast<double>(filter.record_channels) : 0;
  const double operations =
      gathering + BandProduct::record_operations(filter) + vectors * BandProduct::sum_operations(filter) / kEfficiency;
  return output.estimate_ns() + overlapped_ns(pixels * operations * operation_ns(),
                                              static_cast<double>(filter.bytes()) * Machine::kMemoryNsPerByte);
}

size_t aligned(size_t bytes) { return round_up(static_cast<int64_t>(bytes), kAlignment); }

class BandedLayer final : public IntegerLayer {
 public:
  BandedLayer(const IntegerProblem& problem, Threads threads)
      : filter_(problem),
        windows_(problem.conv),
        output_(problem),
        threads_(threads.for_work(work_ns(filter_, output_))),
        bands_(filter_, threads_),
        product_(filter_, bands_.geometry()),
        blocks_(problem.conv.batch * filter_.groups * bands_.count()) {
    constexpr int64_t kTasksForThread = 8;
    if (threads_.count() > 1)
      slices_ = std::min(filter_.form.panels(), ceil_div(kTasksForThread * threads_.count(), blocks_));
    const BandGeometry& geometry = product_.geometry();
    sums_offset_ = aligned(sizeof(Band));
    codes_offset_ = sums_offset_ + aligned((geometry.most_records + geometry.first_records.size()) * sizeof(uint32_t));
    scratch_offset_ =
        codes_offset_ + aligned(checked_mul(geometry.most_records, filter_.record_channels) + product_.reach());
    worker_bytes_ = scratch_offset_ + product_.scratch_bytes();
  }

  double estimate_ns() const override { return Machine::kCallNs + work_ns(filter_, output_) / threads_.count(); }
  size_t workspace_bytes() const override { return output_.terms_bytes() + threads_.count() * worker_bytes_; }

  void run(const IntegerArguments& arguments, void* workspace) const override {
    const ColumnTerms terms = output_.terms(arguments, workspace);
    const auto memory_of = [&](int worker) {
      return static_cast<std::byte*>(workspace) + output_.terms_bytes() + worker * worker_bytes_;
    };
    for (int worker = 0; worker < threads_.count(); ++worker)
      new (memory_of(worker)) Band{memory_of(worker) + scratch_offset_};
    PreparedBlocks prepared(threads_);
    threads_.run(blocks_ * slices_, [&](int64_t task, int worker) {
      const int64_t index = task / slices_;
      const int64_t plane = index / bands_.count();
      const Block block{plane / filter_.groups, plane % filter_.groups, index % bands_.count(), memory_of(worker)};
      if (prepared.claim(worker, index)) prepare(arguments, terms, block);
      multiply(arguments, terms, block, part_of(filter_.form.panels(), slices_, task % slices_));
    });
  }

 private:
  struct Block {
    int64_t image;
    int64_t group;
    int64_t band;
    std::byte* memory;  // The worker's: a Band, the sums of pixels and of records, copied codes, and scratch.

    Band& state() const { return *std::launder(reinterpret_cast<Band*>(memory)); }
  };

  const std::byte* weights(const IntegerArguments& arguments, const Block& block) const {
    return static_cast<const std::byte*>(arguments.filter) + block.group * filter_.group_bytes();
  }
  uint32_t* pixel_sums(const Block& block) const { return reinterpret_cast<uint32_t*>(block.memory + sums_offset_); }

  BandCodes gather(const IntegerArguments& arguments, const ColumnTerms& terms, const Block& block) const {
    const ConvProblem& p = filter_.conv;
    const ImageForm& form = windows_.form();
    const int64_t channels = p.in_channels / filter_.groups;
    const int64_t start = block.image * form.image_floats + block.group * channels * form.strides.lane;
    const CodeSource source{
        static_cast<const uint8_t*>(arguments.input) + start, channels,
        static_cast<uint8_t>(product_.flip() ^ (arguments.input_coding.is_signed ? kSignOffset : 0)),
        static_cast<uint8_t>(product_.flip() ^ terms.input_zero)};
    auto* copy = reinterpret_cast<uint8_t*>(block.memory + codes_offset_);
    const Range pixels = bands_.pixels(block.band);
    if (filter_.method == IntegerFilter::Method::kGrid) {
      const Range ys = Windows::covered(p.height, bands_.rows(block.band));
      const int64_t x = Windows::covered(p.width, bands_.columns(block.band)).begin;
      const int64_t pitch = bands_.pitch();
      windows_.copy_grid(source, ys, {x, x + pitch}, true, copy, {pitch * channels, channels});
      return {copy, channels, ys.size() * pitch, pixels.size()};
    }
    const int64_t stride = form.strides.row;
    if (windows_.is_pointwise() && source.flip == 0 && form.strides.lane == 1 &&
        start + (pixels.end - 1) * stride + product_.reach() <= p.batch * form.image_floats) {
      return {source.first + pixels.begin * stride, stride, pixels.size(), pixels.size()};
    }
    if (channels > 0) windows_.unfold(source, pixels, copy);
    return {copy, filter_.record_channels, pixels.size(), pixels.size()};
  }

  void prepare(const IntegerArguments& arguments, const ColumnTerms& terms, const Block& block) const {
    const BandCodes codes = gather(arguments, terms, block);
    product_.prepare(codes, weights(arguments, block), block.state());
    if (terms.zero_points == nullptr) return;
    const BandGeometry& geometry = product_.geometry();
    uint32_t* record_sums = pixel_sums(block) + geometry.first_records.size();
    routines_->sum_rows(codes.first, codes.stride, codes.records, filter_.record_channels, product_.flip(),
                        record_sums);
    const auto of_zeros = static_cast<uint32_t>(terms.input_zero * filter_.form.taps * filter_.record_channels);
    for (int64_t pixel = 0; pixel < codes.pixels; ++pixel) {
      uint32_t sum = -of_zeros;
      for (const int64_t tap : geometry.tap_records) sum += record_sums[geometry.first_records[pixel] + tap];
      pixel_sums(block)[pixel] = sum;
    }
  }

  void multiply(const IntegerArguments& arguments, const ColumnTerms& terms, const Block& block, Range panels) const {
    const PanelForm& form = filter_.form;
    const std::byte* group = weights(arguments, block);
    const int64_t first_pixel = bands_.pixels(block.band).begin;
    const int64_t most_pixels = std::min(kStripPixels, Strip::kMostSums / form.tiles->panel_columns);
    Band& band = block.state();
    alignas(kAlignment) std::array<float, Strip::kMostSums> sums;
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      product_.start_panel(group, panel, band);
      const int64_t column = panel * form.tiles->panel_columns;
      const int64_t first = block.group * form.columns;
      Strip strip{.image = block.image,
                  .columns = {first + column, first + std::min(form.columns, column + band.width)},
                  .width = band.width,
                  .centre = band.centre,
                  .column_sums = reinterpret_cast<const std::int32_t*>(group) + column};
      for (int64_t done = 0; done < band.pixels; done += strip.pixels) {
        strip.first_pixel = first_pixel + done;
        strip.pixels = std::min(most_pixels, band.pixels - done);
        if (terms.zero_points != nullptr) strip.pixel_sums = pixel_sums(block) + done;
        output_.approach(arguments, strip);
        product_.multiply({done, done + strip.pixels}, band, sums.data());
        output_.finish(arguments, terms, strip, sums.data());
      }
    }
    if (form.tiles->release != nullptr) form.tiles->release();
  }

  const CodeRoutines* routines_ = &code_routines();
  IntegerFilter filter_;
  Windows windows_;
  IntegerOutput output_;
  Threads threads_;
  Bands bands_;
  BandProduct product_;
  int64_t blocks_;
  int64_t slices_ = 1;  // Of the panels.
  size_t sums_offset_;
  size_t codes_offset_;
  size_t scratch_offset_;
  size_t worker_bytes_;
};

}  // namespace

std::unique_ptr<const IntegerLayer> make_integer_layer(const IntegerProblem& problem, Threads threads) {
  if (IntegerFilter(problem).method == IntegerFilter::Method::kDepthwise) return make_depthwise_layer(problem, threads);
  return std::make_unique<BandedLayer>(flattened(problem), threads);
}

}  // namespace fractile::kernels
