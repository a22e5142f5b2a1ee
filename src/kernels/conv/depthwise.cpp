// Depthwise convolution: one vector of channels times a run of output pixels at a time, skipping taps in the padding.
// Groups of a few channels take one pass for each member, which is shuffled into all the lanes of its group.
#include <algorithm>

#include "kernels/conv/depthwise_band.hpp"
#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/conv/depthwise.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// Enough independent sums to cover the latency of two multiply-add units.
constexpr int kRun = 8;

// Up to kRun neighbouring outputs in some channels. Offsets are those of channel 0.
struct Run {
  const float* input;
  const float* filter;
  Output output;
  Range channels;
  int64_t pixel;  // The first output,
  int64_t pixels;
  int64_t left;    // the input column under its first tap,
  int64_t corner;  // and the offset of that column in the first row of taps that is not padding.
  Range tap_rows;  // The rows that are not.
};

HWY_INLINE auto member_lanes(int64_t members, int64_t member) {
  const hn::RebindToSigned<FloatTag> ints;
  const auto group = hn::And(hn::Iota(ints, 0), hn::Set(ints, static_cast<int32_t>(-members)));
  return hn::IndicesFromVec(kFloats, hn::Add(group, hn::Set(ints, static_cast<int32_t>(member))));
}

class DepthwiseConv final : public Conv {
 public:
  DepthwiseConv(const ConvProblem& p, Threads threads)
      : problem_(p),
        input_(input_form(p)),
        output_(output_form(p)),
        tap_row_stride_(p.height.dilation * input_.width * input_.strides.row),
        members_(p.group_inputs()),
        compute_run_(run_function(p.width, members_ > 1)),
        convolve_band_(p.input_layout == ImageLayout::kBlocked ? band_convolver(p) : nullptr) {
    const double alone_ns = single_thread_ns();
    threads_ = threads.for_work(alone_ns);
    // As the pointwise layers around it do, so that each thread finds its share in its own cache.
    const int64_t pixels = output_.height * output_.width;
    const int parts = threads_.count();
    if (pixels < p.out_channels) {
      channel_parts_ = std::min<int64_t>(parts, ceil_div(p.out_channels, kLanes));
    } else if (output_.height >= parts || convolve_band_ != nullptr) {
      row_parts_ = parts;
    } else {
      column_parts_ = parts;
    }
    estimate_ns_ = Machine::kCallNs + alone_ns / parts + (parts > 1 ? Machine::kForkNs : 0);
  }

  double estimate_ns() const override { return estimate_ns_; }
  size_t workspace_bytes() const override { return zero_floats() * sizeof(float); }

  void run(const ConvArguments& arguments, void* workspace) const override {
    std::fill_n(static_cast<float*>(workspace), zero_floats(), 0.0F);
    const int64_t parts = channel_parts_ * row_parts_ * column_parts_;
    threads_.run(problem_.batch * parts, [&](int64_t task, int) HWY_ATTR {
      const int64_t image = task / parts;
      Run run{arguments.input + image * input_.image_floats, arguments.filter,
              output_at(problem_, arguments, output_.strides, image * output_.image_floats)};
      Range channels = part_of(problem_.out_channels, channel_parts_, task % channel_parts_, kLanes);
      const Range rows = part_of(output_.height, row_parts_, task % row_parts_);
      const Range columns = part_of(output_.width, column_parts_, task % column_parts_, kRun);
      if (convolve_band_ != nullptr && arguments.residual == nullptr) {
        const Range whole{channels.begin, std::max(channels.begin, channels.end / kLanes * kLanes)};
        convolve_band_({problem_, rows, whole, run.input, input_.strides, std::max<int64_t>(input_.height, 1),
                        static_cast<float*>(workspace), arguments.filter, arguments.bias,
                        run.output.c + rows.begin * output_.width * output_.strides.row, output_.strides});
        channels.begin = whole.end;
      }
      // In the order of memory, unless a block of channels is too small for that to matter.
      const bool by_block = problem_.input_layout == ImageLayout::kBlocked && output_.width > 2 * kRun;
      const int64_t at_once = by_block ? kLanes : channels.size();
      for (int64_t c = channels.begin; c < channels.end; c += at_once) {
        run.channels = {c, std::min(channels.end, c + at_once)};
        for (int64_t y = rows.begin; y < rows.end; ++y) compute_row(run, y, columns);
      }
    });
  }

 private:
  using RunFunction = void (DepthwiseConv::*)(const Run&) const;

  static RunFunction run_function(const ConvAxis& width, bool grouped) {
    const auto is = [&](int kernel, int stride) {
      return width.kernel == kernel && width.stride == stride && width.dilation == 1;
    };
    if (grouped && is(3, 1)) return &DepthwiseConv::compute_sliding<3, 1, true>;
    if (grouped) return is(3, 2) ? &DepthwiseConv::compute_sliding<3, 2, true> : nullptr;
    if (is(3, 1)) return &DepthwiseConv::compute_sliding<3, 1>;
    if (is(3, 2)) return &DepthwiseConv::compute_sliding<3, 2>;
    if (is(5, 1)) return &DepthwiseConv::compute_sliding<5, 1>;
    if (is(5, 2)) return &DepthwiseConv::compute_sliding<5, 2>;
    if (is(7, 1)) return &DepthwiseConv::compute_sliding<7, 1>;
    return nullptr;
  }

  int64_t zero_floats() const { return convolve_band_ != nullptr ? input_.width * input_.strides.row : 0; }

  double single_thread_ns() const {
    const ConvProblem& p = problem_;
    const auto vectors = static_cast<double>(p.batch * ceil_div(p.out_channels, kLanes) * output_.height *
                                             round_up(output_.width, kRun));
    const double tap_operations = compute_run_ != nullptr ? cost::kSlidingTapOperations : cost::kGeneralTapOperations;
    const double operations = static_cast<double>(p.taps() * members_) * tap_operations +
                              cost::kDepthwiseStoreOperations + activation_operations(p.activation);
    const auto bytes = static_cast<double>(p.batch * (input_.image_floats + output_.image_floats) * sizeof(float));
    const double strided_ns =
        p.output_layout == ImageLayout::kBlocked ? 0 : vectors * cost::kStridedVectorOperations * operation_ns();
    return overlapped_ns(
        convolve_band_ != nullptr ? depthwise_bands_ns(p) + strided_ns : vectors * operations * operation_ns(),
        machine().traffic_ns(bytes));
  }

  void compute_row(Run& run, int64_t y, Range columns) const {
    const ConvAxis& height = problem_.height;
    const int64_t top = y * height.stride - height.pad_begin;
    run.tap_rows = {0, height.kernel};
    while (run.tap_rows.size() > 0 && top + run.tap_rows.begin * height.dilation < 0) ++run.tap_rows.begin;
    while (run.tap_rows.size() > 0 && top + (run.tap_rows.end - 1) * height.dilation >= height.input)
      --run.tap_rows.end;
    const int64_t whole_end = compute_run_ != nullptr ? run.channels.end / kLanes * kLanes : run.channels.begin;
    for (int64_t x = columns.begin; x < columns.end; x += kRun) {
      run.pixel = y * output_.width + x;
      run.pixels = std::min<int64_t>(kRun, columns.end - x);
      run.left = x * problem_.width.stride - problem_.width.pad_begin;
      run.corner = ((top + run.tap_rows.begin * height.dilation) * input_.width + run.left) * input_.strides.row;
      if (compute_run_ != nullptr) (this->*compute_run_)(run);
      for (int64_t c = whole_end; c < run.channels.end; c += kLanes) compute_any(run, c);
    }
  }

  // For the whole vectors of the run's channels. Each input is loaded once for all the taps of a row that meet it.
  template <int kWidth, int kStride, bool kGrouped = false>
  HWY_NOINLINE void compute_sliding(const Run& run) const {
    constexpr int kSpan = (kRun - 1) * kStride + kWidth;
    const auto first_bits = [](int64_t count) { return (1U << std::clamp<int64_t>(count, 0, kSpan)) - 1; };
    const unsigned inside = first_bits(input_.width - run.left) & ~first_bits(-run.left);
    const bool simple = is_simple(run.output) && run.output.addend == nullptr;
    const Bounds bounds(run.output.activation);
    const int64_t members = kGrouped ? members_ : 1;
    int64_t corner = run.corner + offset_of(input_.strides, 0, run.channels.begin);
    for (int64_t c = run.channels.begin; c + kLanes <= run.channels.end; c += kLanes, corner += input_.strides.block) {
      Floats sums[kRun];
      const Floats start = simple && run.output.bias != nullptr ? load(run.output.bias + c) : zeros();
      FRACTILE_UNROLL for (Floats& sum : sums) sum = start;
      for (int64_t member = 0; member < members; ++member) {
        const auto lanes = member_lanes(members, member);
        const auto read = [&](const float* from)
                              HWY_ATTR { return kGrouped ? hn::TableLookupLanes(load(from), lanes) : load(from); };
        const float* filter = first_weights(run, c, member);
        for (int64_t row = 0; row < run.tap_rows.size(); ++row, filter += kWidth * kLanes) {
          slide<kWidth, kStride>(run.input + (corner + row * tap_row_stride_), inside, read, filter, sums);
        }
      }
      if (simple) {
        store_clamped(run, c, bounds, sums);
      } else {
        finish(run, c, kLanes, sums);
      }
    }
  }

  // One row of taps. Bit x of `inside` is clear if input x is padding.
  template <int kWidth, int kStride, class Read>
  HWY_INLINE void slide(const float* from, unsigned inside, const Read& read, const float* filter,
                        Floats (&sums)[kRun]) const {
    const int64_t pixel_stride = input_.strides.row;
    Floats weights[kWidth];
    FRACTILE_UNROLL for (int tap = 0; tap < kWidth; ++tap) weights[tap] = load(filter + tap * kLanes);
    FRACTILE_UNROLL for (int x = 0; x < (kRun - 1) * kStride + kWidth; ++x, from += pixel_stride) {
      asm("" : "+r"(from), "+r"(inside));  // Keeps the compiler from computing these for each x in advance.
      if (HWY_UNLIKELY((inside & 1U << x) == 0)) continue;
      const Floats value = read(from);
      FRACTILE_UNROLL for (int tap = x % kStride; tap < kWidth; tap += kStride) {
        if (tap <= x && (x - tap) / kStride < kRun) add_product(sums[(x - tap) / kStride], value, weights[tap]);
      }
    }
  }

  HWY_INLINE const float* first_weights(const Run& run, int64_t c, int64_t member) const {
    const int64_t across = problem_.width.kernel;
    return run.filter +
           ((c * members_ + member * kLanes) * problem_.height.kernel + run.tap_rows.begin * kLanes) * across;
  }

  // For any filter, and for the last channels.
  HWY_NOINLINE void compute_any(const Run& run, int64_t c) const {
    const ConvAxis& width = problem_.width;
    const int64_t count = std::min<int64_t>(kLanes, run.channels.end - c);
    Floats sums[kRun];
    FRACTILE_UNROLL for (Floats& sum : sums) sum = zeros();
    for (int64_t member = 0; member < members_; ++member) {
      const auto lanes = member_lanes(members_, member);
      const float* filter = first_weights(run, c, member);
      for (int64_t row = 0; row < run.tap_rows.size(); ++row) {
        const int64_t start = run.corner + offset_of(input_.strides, 0, c) + row * tap_row_stride_;
        for (int64_t tap = 0; tap < width.kernel; ++tap, filter += kLanes) {
          const Floats weight = load(filter);
          FRACTILE_UNROLL for (int i = 0; i < kRun; ++i) {
            const int64_t x = i * width.stride + tap * width.dilation;
            if (static_cast<size_t>(run.left + x) >= static_cast<size_t>(width.input)) continue;
            const Floats value = load_first(run.input + (start + x * input_.strides.row), count);
            add_product(sums[i], members_ > 1 ? hn::TableLookupLanes(value, lanes) : value, weight);
          }
        }
      }
    }
    finish(run, c, count, sums);
  }

  static HWY_INLINE void store_clamped(const Run& run, int64_t c, const Bounds& bounds, const Floats (&sums)[kRun]) {
    const int64_t pixels = run.pixels;
    const int64_t stride = run.output.c_strides.row;
    float* to = run.output.c + offset_of(run.output.c_strides, run.pixel, c);
    FRACTILE_UNROLL for (int i = 0; i < kRun; ++i, to += stride) {
      if (HWY_UNLIKELY(i >= pixels)) break;
      store(clamp(sums[i], splat(bounds.low), splat(bounds.high)), to);
    }
  }

  static HWY_INLINE void finish(const Run& run, int64_t c, int64_t count, const Floats (&sums)[kRun]) {
    HWY_ALIGN float values[kRun * kLanes];
    FRACTILE_UNROLL for (int i = 0; i < kRun; ++i) store(sums[i], values + i * kLanes);
    store_sums(run.output, {run.pixel, run.pixels, c, count}, values);
  }

  ConvProblem problem_;
  ImageForm input_;
  ImageForm output_;
  int64_t tap_row_stride_;
  int64_t members_;             // Of a group.
  RunFunction compute_run_;     // Null if only compute_any() knows the filter.
  ConvolveBand convolve_band_;  // It takes the whole vectors of channels instead, unless it is null.
  Threads threads_{1};
  // At most one of these exceeds 1.
  int64_t channel_parts_ = 1;
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  double estimate_ns_ = 0;
};

bool applies(const ConvProblem& p) {
  const int64_t members = p.group_inputs();
  return p.in_channels == p.out_channels && members > 0 && (members == 1 || p.groups > 1) &&
         float_lanes() % members == 0 && !p.transposed && !p.depth && p.input_layout != ImageLayout::kPlain &&
         p.output_layout != ImageLayout::kPlain;
}

// [block of channels][member of a group][tap][lane]
int64_t packed_floats(const ConvProblem& p) {
  return product_kernels().packed_floats(p.group_inputs() * p.taps(), p.out_channels);
}

void pack(const ConvProblem& p, const float* filter, float* packed, Threads) {
  const ProductKernels& kernels = product_kernels();
  const int64_t k = p.group_inputs() * p.taps();
  for (int64_t c = 0; c < p.out_channels; c += kernels.lanes) {
    kernels.pack({filter + c * k, 1, k}, k, std::min<int64_t>(kernels.lanes, p.out_channels - c), packed + c * k);
  }
}

ConvMethod method() { return {"depthwise", applies, packed_floats, pack, make_as<DepthwiseConv>}; }

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

ConvMethod depthwise_conv() { return FRACTILE_DISPATCH(method)(); }

}  // namespace fractile::kernels
#endif
