// A depthwise layer works on a tile of pixels by 16 channels at a time. It copies the codes that the tile reads, and
// puts each beside its right-hand neighbour as two int16, so that one instruction multiplies two taps.
#include <algorithm>
#include <vector>

#include "base/platform/memory.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/integer/layer.hpp"
#include "kernels/integer/output.hpp"
#include "kernels/integer/windows.hpp"

#define HWY_TARGET_INCLUDE "kernels/integer/depthwise.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"
#include "kernels/integer/rounding-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

using std::int32_t;
using std::uint8_t;

constexpr int64_t kChannels = IntegerFilter::kDepthwiseChannels;
constexpr int kVectors = kChannels / kLanes;
constexpr int kPixels = 8 / kVectors;  // That are summed at once.
constexpr int64_t kTilePixels = Strip::kMostSums / kChannels;

// Pairs every `step`th pixel of codes with the one `distance` after it.
HWY_NOINLINE void pair_codes(const uint8_t* codes, int64_t count, int64_t step, int64_t distance, int32_t* pairs) {
  for (; count > 0; --count, codes += step * kChannels, pairs += kChannels) {
#if HWY_TARGET == HWY_AVX2
    const hn::Full128<uint8_t> pixel;
    const hn::Repartition<std::int16_t, FloatTag> shorts;
    const auto left = hn::LoadU(pixel, codes);
    const auto right = hn::LoadU(pixel, codes + distance * kChannels);
    store_at(hn::PromoteTo(shorts, hn::InterleaveLower(pixel, left, right)), pairs);
    store_at(hn::PromoteTo(shorts, hn::InterleaveUpper(pixel, left, right)), pairs + kLanes);
#else
    FRACTILE_UNROLL for (int c = 0; c < kChannels; c += kLanes) {
      const Words right = load_widened(codes + distance * kChannels + c);
      hn::Store(hn::Or(load_widened(codes + c), hn::ShiftLeft<16>(right)), kWords, pairs + c);
    }
#endif
  }
}

// `starts` gives each pixel's first pair, and `taps` the distances from that to all. Both count words. It writes
// sums up to a multiple of kPixels.
HWY_NOINLINE void sum_pairs(const int32_t* pairs, std::span<const int32_t> starts, std::span<const int64_t> taps,
                            const int32_t* weights, float* sums) {
  for (size_t i = 0; i < starts.size(); i += kPixels, sums += kPixels * kChannels) {
    const int32_t* windows[kPixels];
    Words totals[kPixels][kVectors];
    FRACTILE_UNROLL for (int p = 0; p < kPixels; ++p) {
      windows[p] = pairs + starts[std::min(i + p, starts.size() - 1)];
      asm("" : "+r"(windows[p]));  // Keeps one index for all pixels.
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) totals[p][v] = hn::Zero(kWords);
    }
    const int32_t* tap_weights = weights;
    const int64_t* tap = taps.data();
    do {
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v, tap_weights += kLanes) {
        const Words weight = hn::Load(kWords, tap_weights);
        FRACTILE_UNROLL for (int p = 0; p < kPixels; ++p) {
          add_pair_products(totals[p][v], weight, hn::Load(kWords, windows[p] + *tap + v * kLanes));
        }
      }
    } while (++tap != taps.data() + taps.size());
    FRACTILE_UNROLL for (int j = 0; j < kPixels * kVectors; ++j) {
      store(as_floats(totals[j / kVectors][j % kVectors]), sums + j * kLanes);
    }
  }
}

// Writes the sums of a block's weights less their zero points, and then those weights in pairs.
HWY_NOINLINE void pair_weights(const ConvProblem& p, const uint8_t* codes, const int32_t* zero_points, int32_t* to) {
  const hn::Rebind<std::int8_t, FloatTag> bytes;
  for (int64_t c = 0; c < kChannels; c += kLanes) {
    const Words zero_point = zero_points != nullptr ? hn::LoadU(kWords, zero_points + c) : hn::Zero(kWords);
    const auto weight = [&](int64_t y, int64_t x) HWY_ATTR {
      if (x == p.width.kernel) return hn::Zero(kWords);
      return hn::PromoteTo(kWords, load_as(bytes, codes + (y * p.width.kernel + x) * kChannels + c)) - zero_point;
    };
    Words sum = hn::Zero(kWords);
    int32_t* pair = to + c;
    for (int64_t y = 0; y < p.height.kernel; ++y) {
      for (int64_t x = 0; x < p.width.kernel; x += 2) {
        sum += weight(y, x) + weight(y, x + 1);
        hn::Store((weight(y, x) & splat_integer(0xFFFF)) | hn::ShiftLeft<16>(weight(y, x + 1)), kWords,
                  pair += kChannels);
      }
    }
    hn::Store(sum, kWords, to + c);
  }
}

class DepthwiseLayer final : public IntegerLayer {
 public:
  DepthwiseLayer(const IntegerProblem& problem, Threads threads)
      : conv_(problem.conv), windows_(conv_), output_(problem), blocks_(ceil_div(conv_.out_channels, kChannels)) {
    const ConvAxis& height = conv_.height;
    const ConvAxis& width = conv_.width;
    // The lines of a tile's input and output stay in L1 from one block of channels to the next. A tile is at least
    // as large as its margins.
    constexpr int64_t kInputSide = 16;
    const auto side = [](const ConvAxis& axis, int64_t least) {
      const int64_t margin = Windows::covered(axis, {0, 1}).size() - 1;
      const int64_t most = std::max({least, ceil_div(margin, axis.stride), int64_t{1}});
      return ceil_div(axis.output, ceil_div(axis.output, most));
    };
    tile_width_ = side(width, std::max(kInputSide, kTilePixels / height.output));
    tile_height_ = side(height, kInputSide * kInputSide / tile_width_ / (height.stride * width.stride));
    tiles_across_ = ceil_div(width.output, tile_width_);
    tiles_ = tiles_across_ * ceil_div(height.output, tile_height_);
    step_ = width.stride % 2 == 0 ? 2 : 1;  // No pair starts at an odd pixel then.
    pitch_ = round_up(Windows::covered(width, {0, tile_width_}).size(), step_);
    for (int64_t y = 0; y < height.kernel; ++y) {
      for (int64_t x = 0; x < width.kernel; x += 2) taps_.push_back(pair_at(y * height.dilation, x * width.dilation));
    }
    const int64_t pixels = Windows::covered(height, {0, tile_height_}).size() * pitch_;
    codes_bytes_ = round_up((pixels + width.dilation) * kChannels, kAlignment);
    worker_bytes_ = codes_bytes_ + pair_at(0, pixels) * sizeof(int32_t);

    constexpr double kPairOperations = 1.5;
    constexpr double kCopyingOperations = 4;
    const double vectors = static_cast<double>(conv_.batch * tiles_) * static_cast<double>(blocks_ * kVectors);
    const double gathering = conv_.input_layout == ImageLayout::kPlain ? 2 * kLanes : 0;
    const double operations = static_cast<double>(tile_height_ * tile_width_ * std::ssize(taps_)) * kPairOperations +
                              static_cast<double>(pixels) * (kCopyingOperations + gathering);
    work_ns_ = output_.estimate_ns() + vectors * operations * operation_ns();
    threads_ = threads.for_work(work_ns_);
    constexpr int64_t kTasksForThread = 8;
    if (threads_.count() > 1)
      slices_ =
          std::min(ceil_div(blocks_, kLineBlocks), ceil_div(kTasksForThread * threads_.count(), conv_.batch * tiles_));
  }

  double estimate_ns() const override { return Machine::kCallNs + work_ns_ / threads_.count(); }
  size_t workspace_bytes() const override {
    return output_.terms_bytes() + blocks_ * block_words() * sizeof(int32_t) + threads_.count() * worker_bytes_;
  }

  void run(const IntegerArguments& arguments, void* workspace) const override {
    const ColumnTerms terms = output_.terms(arguments, workspace);
    auto* weights = reinterpret_cast<int32_t*>(static_cast<std::byte*>(workspace) + output_.terms_bytes());
    for (int64_t block = 0; block < blocks_; ++block) {
      pair_weights(conv_, static_cast<const uint8_t*>(arguments.filter) + block * conv_.taps() * kChannels,
                   terms.zero_points != nullptr ? terms.zero_points + block * kChannels : nullptr,
                   weights + block * block_words());
    }
    auto* memory = reinterpret_cast<uint8_t*>(weights + blocks_ * block_words());
    threads_.run(conv_.batch * tiles_ * slices_, [&](int64_t task, int worker) {
      run_tile(arguments, terms, weights, task / slices_, part_of(blocks_, slices_, task % slices_, kLineBlocks),
               memory + worker * worker_bytes_);
    });
  }

 private:
  static constexpr int64_t kLineBlocks = 64 / kChannels;  // Threads should not write to the same cache line.

  int64_t block_words() const { return (1 + std::ssize(taps_)) * kChannels; }
  int64_t pair_at(int64_t y, int64_t x) const { return (y * pitch_ + x) / step_ * kChannels; }

  void run_tile(const IntegerArguments& arguments, const ColumnTerms& terms, const int32_t* weights, int64_t tile,
                Range blocks, uint8_t* codes) const {
    const ImageForm& form = windows_.form();
    const int64_t image = tile / tiles_;
    const int64_t top = tile % tiles_ / tiles_across_ * tile_height_;
    const int64_t left = tile % tiles_across_ * tile_width_;
    const int64_t rows = std::min(tile_height_, conv_.height.output - top);
    const int64_t columns = std::min(tile_width_, conv_.width.output - left);
    const Range ys = Windows::covered(conv_.height, {top, top + rows});
    const Range xs = Windows::covered(conv_.width, {left, left + columns});
    const int64_t strip_rows = ceil_div(rows, ceil_div(rows, kTilePixels / columns));
    std::array<int32_t, kTilePixels> starts{};
    for (int64_t y = 0, across = pair_at(0, conv_.width.stride); y < strip_rows; ++y) {
      const int64_t first = pair_at(y * conv_.height.stride, 0);
      for (int64_t x = 0; x < columns; ++x) starts[y * columns + x] = static_cast<int32_t>(first + x * across);
    }
    auto* pairs = reinterpret_cast<int32_t*>(codes + codes_bytes_);
    const int64_t pair_count = ys.size() * pitch_ / step_;
    alignas(kAlignment) std::array<float, Strip::kMostSums> sums;
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const Range channels{block * kChannels, std::min(conv_.out_channels, (block + 1) * kChannels)};
      const CodeSource source{
          static_cast<const uint8_t*>(arguments.input) + image * form.image_floats + channels.begin * form.strides.lane,
          channels.size(), static_cast<uint8_t>(arguments.input_coding.is_signed ? kSignOffset : 0),
          static_cast<uint8_t>(terms.input_zero)};
      windows_.copy_grid(source, ys, xs, block == blocks.begin, codes, {pitch_ * kChannels, kChannels});
      pair_codes(codes, pair_count, step_, conv_.width.dilation, pairs);
      Strip strip{.image = image,
                  .pixels = columns,
                  .columns = channels,
                  .width = kChannels,
                  .column_sums = weights + block * block_words()};
      for (int64_t y = 0; y < rows; y += strip.rows) {
        strip.first_pixel = (top + y) * conv_.width.output + left;
        strip.rows = std::min(strip_rows, rows - y);
        sum_pairs(pairs + y * conv_.height.stride * pair_at(1, 0), std::span(starts).first(strip.rows * columns), taps_,
                  strip.column_sums + kChannels, sums.data());
        output_.finish(arguments, terms, strip, sums.data());
      }
    }
  }

  ConvProblem conv_;
  Windows windows_;
  IntegerOutput output_;
  int64_t blocks_;  // Of channels.
  int64_t tile_height_;
  int64_t tile_width_;
  int64_t tiles_across_;
  int64_t tiles_;  // In an image.
  int64_t step_;   // Between the pixels that start a pair.
  int64_t pitch_;  // The pixels in a row of a tile's codes.
  std::vector<int64_t> taps_;
  size_t codes_bytes_;
  size_t worker_bytes_;
  double work_ns_;
  Threads threads_;
  int64_t slices_ = 1;  // Of the blocks.
};

}  // namespace

std::unique_ptr<const IntegerLayer> target_depthwise_layer(const IntegerProblem& problem, Threads threads) {
  return std::make_unique<DepthwiseLayer>(problem, threads);
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

std::unique_ptr<const IntegerLayer> make_depthwise_layer(const IntegerProblem& problem, Threads threads) {
  return FRACTILE_DISPATCH(target_depthwise_layer)(problem, threads);
}

}  // namespace fractile::kernels
#endif
