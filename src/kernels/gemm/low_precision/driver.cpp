#include "kernels/gemm/low_precision/driver.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {
namespace {

using enum Encoding::Scheme;

constexpr int64_t kWordBytes = 4;

// The records cover the padding too, so that must stay in proportion to the output.
bool is_compact(const ConvAxis& axis) {
  constexpr int64_t kMostStride = 64;
  constexpr int64_t kMostReach = 512;
  return axis.kernel >= 1 && axis.stride <= kMostStride && std::max(axis.kernel, axis.dilation) <= kMostReach &&
         (axis.kernel - 1) * axis.dilation <= kMostReach && axis.pad_begin >= 0 && axis.pad_begin <= kMostReach;
}

ConvProblem merged(ConvProblem p) {
  const auto is_identity = [](const ConvAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.input == axis.output;
  };
  if (!is_identity(p.height) || !is_identity(p.width)) return p;
  int64_t pixels = checked_mul(p.height.input, p.width.input);
  if (p.input_layout == ImageLayout::kChannelsLast && p.output_layout == ImageLayout::kChannelsLast) {
    pixels = checked_mul(pixels, std::exchange(p.batch, 1));
  }
  p.height = {};
  p.width = {pixels, pixels};
  return p;
}

void pad(std::byte* records, int64_t count, int64_t record_bytes, const std::byte* padding) {
  if (count == 0) return;
  if (padding == nullptr) std::memset(records, 0, count * record_bytes);
  for (int64_t i = 0; padding != nullptr && i < count; ++i) {
    std::memcpy(records + i * record_bytes, padding, record_bytes);
  }
}

}  // namespace

bool driver_takes(const ConvProblem& p) {
  return p.groups == 1 && !p.transposed && !p.depth && p.in_channels > 0 && p.out_channels > 0 &&
         is_compact(p.height) && is_compact(p.width);
}

ConvProblem as_pointwise(int64_t m, int64_t n, int64_t k, const Activation& activation) {
  return {.in_channels = k,
          .out_channels = n,
          .width = {m, m},
          .input_layout = ImageLayout::kChannelsLast,
          .output_layout = ImageLayout::kChannelsLast,
          .activation = activation};
}

PanelForm::PanelForm(const Encoding& weights, const ConvProblem& problem)
    : encoding(weights),
      kernel(&micro_kernel(weights)),
      tiles(&kernel->tiles()),
      columns(problem.out_channels),
      channels(problem.in_channels),
      taps(problem.taps()),
      depth(round_up(channels, is(kRotated)  ? kScaleGrain
                               : is(kBlocks) ? weights.block
                                             : tiles->group * (tiles->pairs_steps ? 2 : 1))) {
  if (is(kRotated) || is(kBlocks)) {
    block = is(kRotated) ? kScaleBlock : weights.block;
    const int64_t starts = tiles->has_short_sums ? kScaleBlock / kShortSumChannels : 1;
    header_bytes = is(kRotated) ? (starts + 1) * kWordBytes : block_header_bytes(weights.scales, weights.offsets);
  }
  const int64_t steps = depth / tiles->group;
  const int64_t blocks = block != 0 ? ceil_div(depth, block) : 0;
  words_bytes = steps * tiles->step_bytes;
  // Whole stores of 16 bytes then never straddle two cache lines.
  record_bytes = words_bytes + round_up((is(kLinear) ? 1 : blocks) * term_bytes(), 16);
  column_bytes = checked_mul(taps, steps * tiles->weight_bytes + blocks * header_bytes);
}

int64_t PanelForm::panel_width(int64_t panel) const {
  const int64_t full = tiles->panel_columns;
  return columns - panel * full > full / 2 ? full : full / 2;
}

LowPrecisionDriver::GridAxis::GridAxis(const ConvAxis& axis)
    : input_step(axis.kernel == 1 ? axis.stride : 1),
      output_step(axis.stride / input_step),
      size(axis.output == 0 ? 0 : (axis.output - 1) * output_step + (axis.kernel - 1) * axis.dilation + 1),
      inside{std::min(size, ceil_div(axis.pad_begin, input_step)),
             std::min(size, ceil_div(axis.pad_begin + axis.input, input_step))} {}

LowPrecisionDriver::LowPrecisionDriver(const Encoding& weights, const ConvProblem& problem, Threads threads)
    : form_(weights, problem),
      problem_(merged(problem)),
      y_(problem_.height),
      x_(problem_.width),
      records_bytes_(round_up(
          static_cast<int64_t>(checked_bytes({problem_.batch, y_.size, x_.size}, form_.record_bytes)), kAlignment)) {
  list_segments();
  share_work(threads);
}

void LowPrecisionDriver::list_segments() {
  for (int64_t y = 0; y < problem_.height.kernel; ++y) {
    for (int64_t x = 0; x < problem_.width.kernel; ++x) {
      tap_offsets_bytes_.push_back((y * problem_.height.dilation * x_.size + x * problem_.width.dilation) *
                                   form_.record_bytes);
    }
  }
  const int64_t group = form_.tiles->group;
  for (const int64_t tap : tap_offsets_bytes_) {
    if (const int64_t block = form_.block; block != 0) {
      for (int64_t first = 0; first < form_.depth; first += block) {
        segments_.push_back({tap + first / group * form_.tiles->step_bytes,
                             std::min(block, form_.depth - first) / group,
                             tap + form_.words_bytes + first / block * form_.term_bytes()});
      }
    } else if (!segments_.empty() && segments_.back().offset_bytes + segments_.back().steps * kWordBytes == tap) {
      segments_.back().steps += form_.depth / group;
    } else {
      segments_.push_back({tap, form_.depth / group});
    }
  }
}

void LowPrecisionDriver::share_work(Threads threads) {
  constexpr int64_t kRunElements = 8192;
  constexpr int64_t kRunGrain = 16;  // Rows are scaled a vector's worth at a time.
  constexpr int64_t kFewestRows = 48;
  constexpr int64_t kMostRows = 256;
  constexpr double kEfficiency = 0.92;
  constexpr int kStoreOperations = 10;
  constexpr int64_t kMostUnexpandedRows = 32;
  constexpr double kExpandingOperations = 12;  // For a vector of weights.
  const bool expands = form_.tiles->expand != nullptr && pixels() > kMostUnexpandedRows;
  if (expands) expanded_bytes_ = checked_bytes({form_.depth, form_.tiles->panel_columns}, sizeof(float));
  const bool is_scaled = form_.block != 0 && !expands;
  const auto lanes = static_cast<double>(float_lanes());

  longest_run_ = round_up(ceil_div(kRunElements, form_.depth), kRunGrain);
  const double records = static_cast<double>(records_bytes_) / static_cast<double>(form_.record_bytes);
  const double vectors_in = records * static_cast<double>(ceil_div(form_.depth, float_lanes()));
  const double operations_in = (form_.is(kRotated) || form_.encoding.meets_int8 ? 14 : 3) +
                               (problem_.input_layout == ImageLayout::kPlain ? 16 : 0);
  const double fill_ns =
      overlapped_ns(vectors_in * operations_in * operation_ns(),
                    machine().traffic_ns(records * static_cast<double>(form_.channels * sizeof(float))));
  fill_threads_ = threads.for_work(fill_ns);

  const double rows = static_cast<double>(problem_.batch) * static_cast<double>(pixels());
  const double vectors_out = rows * static_cast<double>(form_.padded_columns()) / lanes;
  const bool scatters = problem_.output_layout == ImageLayout::kPlain;
  const double operations_out = (is_scaled ? 3 * static_cast<double>(segments_.size()) : 0) + kStoreOperations +
                                activation_operations(problem_.activation) + (scatters ? 7 * lanes : 0);
  const auto steps = static_cast<double>(form_.taps * form_.depth) / static_cast<double>(form_.tiles->group);
  const double step_cost = expands ? form_.tiles->group * (1 + kExpandingOperations / std::min<double>(rows, kMostRows))
                                   : form_.kernel->step_cost;
  const double multiply_ns =
      overlapped_ns(vectors_out * (steps * step_cost / kEfficiency + operations_out) * operation_ns(),
                    static_cast<double>(form_.panels_bytes()) * Machine::kMemoryNsPerByte +
                        machine().traffic_ns(vectors_out * lanes * sizeof(float)));
  multiply_threads_ = threads.for_work(multiply_ns);
  estimate_ns_ = 2 * Machine::kCallNs + fill_ns / fill_threads_.count() + multiply_ns / multiply_threads_.count();

  // A block of rows stays in L2 while the panels pass by. With few panels, more blocks keep all threads busy.
  const int64_t most_rows =
      expands ? kMostRows : std::clamp(machine().l2_bytes * 2 / 5 / form_.record_bytes, kFewestRows, kMostRows);
  const int64_t tasks_wanted = multiply_threads_.count() == 1 ? 1 : 6 * multiply_threads_.count();
  const int64_t for_balance = ceil_div(tasks_wanted, std::max<int64_t>(1, problem_.batch * form_.panels()));
  row_blocks_ = std::max(ceil_div(pixels(), most_rows), std::min(for_balance, pixels() / form_.tiles->most_rows / 2));
}

void LowPrecisionDriver::fill(std::byte* records, const std::byte* padding,
                              FunctionRef<void(const PixelRun&, int)> narrow) const {
  const int64_t bytes = form_.record_bytes;
  const int64_t runs = std::max<int64_t>(1, ceil_div(x_.inside.size(), longest_run_));
  fill_threads_.run(problem_.batch * y_.size * runs, [&](int64_t task, int worker) {
    const int64_t run = task % runs;
    const int64_t y = task / runs % y_.size;
    std::byte* row = records + task / runs * x_.size * bytes;
    const int64_t first = x_.inside.begin + run * longest_run_;
    const int64_t count = std::min(longest_run_, x_.inside.end - first);
    if (run == 0) {
      pad(row, x_.inside.begin, bytes, padding);
      pad(row + x_.inside.end * bytes, x_.size - x_.inside.end, bytes, padding);
    }
    if (count == 0 || y < y_.inside.begin || y >= y_.inside.end) return pad(row + first * bytes, count, bytes, padding);
    narrow({task / runs / y_.size, y * y_.input_step - problem_.height.pad_begin,
            first * x_.input_step - problem_.width.pad_begin, x_.input_step, count, row + first * bytes},
           worker);
  });
}

bool LowPrecisionDriver::streams() const {
  return form_.block != 0 && problem_.batch == 1 && problem_.height.output == 1 && pixels() <= MicroTile::kMostRows &&
         form_.tiles->streaming[pixels()] != nullptr;
}

void LowPrecisionDriver::multiply_streams(const std::byte* records, const std::byte* panels, Range range,
                                          Finish finish) const {
  const Tiles& tiles = *form_.tiles;
  const int height = static_cast<int>(pixels());
  const int64_t width = tiles.panel_columns;
  alignas(kAlignment) float sums[MicroTile::kMostRows * MicroTile::kMostColumns];
  MicroTile tile{
      .height = height, .segments = segments_, .scales = form_.encoding.scales, .offsets = form_.encoding.offsets};
  for (int r = 0; r < height; ++r) tile.rows[r] = records + r * x_.output_step * form_.record_bytes;
  const auto run = [&](void (*function)(MicroTile&), int64_t panel) {
    tile.panel = tile.ahead = panels + form_.panel_offset_bytes(panel);
    tile.sums = sums;
    function(tile);
  };
  // Memory idles while sums are stored, so each stream saves up those of several panels.
  constexpr int64_t kSavedSums = 256;
  alignas(kAlignment) float saved[MicroTile::kStreams][MicroTile::kMostRows * MicroTile::kMostColumns];
  const int64_t at_once = ceil_div(kSavedSums, height * width);
  const int64_t length = (std::min(range.end, form_.columns / width) - range.begin) / MicroTile::kStreams;
  tile.stream_bytes = form_.panel_offset_bytes(length);
  for (int64_t first = range.begin; first < range.begin + length; first += at_once) {
    const int64_t count = std::min(at_once, range.begin + length - first);
    for (int64_t i = 0; i < count; ++i) {
      run(tiles.streaming[height], first + i);
      for (int s = 0; s < MicroTile::kStreams; ++s) {
        for (int r = 0; r < height; ++r)
          std::copy_n(sums + (s * height + r) * width, width, saved[s] + (r * count + i) * width);
      }
    }
    for (int s = 0; s < MicroTile::kStreams; ++s) {
      const int64_t column = (first + s * length) * width;
      tile.sums = saved[s];
      finish({0, {0, height}, {column, column + count * width}, count * width}, tile);
    }
  }
  for (int64_t panel = range.begin + length * MicroTile::kStreams; panel < range.end; ++panel) {
    run(form_.tile_functions(tiles.scaled, panel)[height], panel);
    finish({0, {0, height}, {panel * width, std::min(form_.columns, (panel + 1) * width)}, form_.panel_width(panel)},
           tile);
  }
}

void LowPrecisionDriver::multiply(std::byte* workspace, const std::byte* panels, Approach approach,
                                  Finish finish) const {
  const int64_t count = form_.panels();
  if (streams()) {
    constexpr int64_t kTaskBytes = 1 << 19;  // A stream takes a while to reach its speed.
    const int64_t threads = multiply_threads_.count();
    const int64_t tasks = threads * std::max<int64_t>(1, form_.panels_bytes() / threads / kTaskBytes);
    return multiply_threads_.run(
        tasks, [&](int64_t task, int) { multiply_streams(workspace, panels, part_of(count, tasks, task), finish); });
  }
  const int64_t steps = form_.taps * form_.depth / form_.tiles->group;
  multiply_threads_.run(problem_.batch * row_blocks_ * count, [&](int64_t task, int worker) {
    const int64_t panel = task % count;
    const int64_t next = (panel + 1) % count;
    const int64_t first_column = panel * form_.tiles->panel_columns;
    const TileSite site{task / count / row_blocks_,
                        part_of(pixels(), row_blocks_, task / count % row_blocks_, form_.tiles->most_rows),
                        {first_column, std::min(form_.columns, first_column + form_.tiles->panel_columns)},
                        form_.panel_width(panel)};
    const int64_t fetches = std::max<int64_t>(1, site.pixels.size() / form_.tiles->most_rows) * steps;
    alignas(kAlignment) float sums[MicroTile::kMostRows * MicroTile::kMostColumns];
    MicroTile tile{.segments = segments_,
                   .panel = panels + form_.panel_offset_bytes(panel),
                   .scales = form_.encoding.scales,
                   .offsets = form_.encoding.offsets,
                   .ahead = panels + form_.panel_offset_bytes(next),
                   .ahead_step_bytes = std::min<int64_t>(64, ceil_div(site.width * form_.column_bytes, fetches)),
                   .sums = sums};
    const WordSegment whole_row{0, form_.depth};
    if (expanded_bytes_ != 0) {
      std::byte* expanded = workspace + records_bytes_ + worker * expanded_bytes_;
      form_.tiles->expand(tile, site.width, reinterpret_cast<float*>(expanded));
      tile.segments = {&whole_row, 1};
      tile.panel = expanded;
      tile.ahead_step_bytes = ceil_div(tile.ahead_step_bytes, form_.tiles->group);
    }
    multiply_panel(form_.block != 0 && expanded_bytes_ == 0 ? form_.tiles->scaled : form_.tiles->plain, site, tile,
                   workspace + site.image * y_.size * x_.size * form_.record_bytes, approach, finish);
    if (form_.tiles->release != nullptr) form_.tiles->release();
  });
}

void LowPrecisionDriver::multiply_panel(const Tiles::Widths& widths, TileSite site, MicroTile& tile,
                                        const std::byte* image, Approach approach, Finish finish) const {
  const auto& functions = form_.tile_functions(widths, site.columns.begin / form_.tiles->panel_columns);
  const int64_t width = problem_.width.output;
  const int64_t x_bytes = x_.output_step * form_.record_bytes;
  const int64_t y_bytes = y_.output_step * x_.size * form_.record_bytes;
  const std::byte* row = image + site.pixels.begin / width * y_bytes;
  int64_t x = site.pixels.begin % width;
  const int64_t end = site.pixels.end;
  for (int height = form_.tiles->most_rows; height > 0; --height) {
    if (functions[height] == nullptr) continue;
    tile.height = height;
    for (; site.pixels.begin + height <= end; site.pixels.begin += height) {
      site.pixels.end = site.pixels.begin + height;
      for (int r = 0; r < height; ++r) {
        tile.rows[r] = row + x * x_bytes;
        if (++x < width) continue;
        x = 0;
        row += y_bytes;
      }
      approach(site);
      functions[height](tile);
      finish(site, tile);
    }
  }
}

}  // namespace fractile::kernels
