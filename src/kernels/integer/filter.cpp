#include "kernels/integer/filter.hpp"

#include <algorithm>
#include <cstring>

#include "base/platform/memory.hpp"

namespace fractile::kernels {
namespace {

using enum IntegerFilter::Method;
using std::uint8_t;

const Tiles& integer_tiles() { return micro_kernel(kIntegerWeights).tiles(); }

int64_t merged_groups(const IntegerProblem& problem) {
  const ConvProblem& p = problem.conv;
  // With zero points, each group needs the sums of its own channels.
  int64_t merged = problem.symmetric_weights ? integer_tiles().panel_columns / p.group_outputs() : 1;
  while (merged > 1 && p.groups % merged != 0) --merged;
  return std::max<int64_t>(merged, 1);
}

IntegerFilter::Method method_of(const ConvProblem& p, int64_t merged) {
  constexpr int64_t kMostDepthwiseReach = 128;
  constexpr int64_t kMostDepthwiseStride = 8;
  constexpr int64_t kFewestGridChannels = 16;
  const auto both = [&](const auto& holds) { return !p.depth && holds(p.height) && holds(p.width); };
  if (p.groups > 1 && p.in_channels == p.groups && p.out_channels == p.groups && both([](const ConvAxis& axis) {
        return (axis.kernel - 1) * axis.dilation <= kMostDepthwiseReach && axis.stride <= kMostDepthwiseStride;
      })) {
    return kDepthwise;
  }
  // A grid pays if windows overlap, and a band of it is not mostly margin.
  const bool overlaps = p.taps() > p.height.stride * p.width.stride;
  const bool is_dense = both([](const ConvAxis& axis) { return axis.dilation <= 2 && axis.stride <= axis.kernel; });
  return overlaps && is_dense && merged * p.group_inputs() >= kFewestGridChannels ? kGrid : kRows;
}

PanelForm form_of(int64_t columns, int64_t channels, int64_t taps, bool is_bounded) {
  ConvProblem p = as_pointwise(1, columns, round_up(std::max<int64_t>(channels, 1), is_bounded ? kBoundedGrain : 1));
  p.width.kernel = taps;
  return {kIntegerWeights, p};
}

// Packs the panels of one group, in which kUnit consecutive channels of a column lie together.
template <int kUnit>
class GroupPacker {
 public:
  GroupPacker(const IntegerFilter& filter, const uint8_t* codes, bool by_output)
      : filter_(filter),
        codes_(codes),
        output_stride_(by_output ? filter.conv.group_inputs() * filter.conv.taps() : 1),
        channel_stride_(by_output ? filter.conv.taps() : filter.conv.out_channels),
        to_signed_(filter.is_signed ? 0 : kSignOffset),
        to_stored_(filter.bounded != nullptr ? kSignOffset : 0) {}

  void pack(std::byte* packed) {
    const PanelForm& form = filter_.form;
    auto* to = reinterpret_cast<uint8_t*>(packed + filter_.panels_offset());
    for (int64_t panel = 0; panel < form.panels(); ++panel) {
      const int64_t first = panel * form.tiles->panel_columns;
      const int64_t width = form.panel_width(panel);
      std::array<std::uint32_t, MicroTile::kMostColumns> sums{};
      for (int64_t tap = 0; tap < form.taps; ++tap) {
        for (int64_t c = 0; c < form.depth; c += kUnit, to += width * kUnit) {
          if (output_stride_ == 1 && filter_.conv.taps() == 1 && filter_.merged == 1 && width % kWhole == 0 &&
              first + width <= form.columns && c + kUnit <= filter_.record_channels) {
            for (int64_t j = 0; j < width; j += kWhole)
              pack_whole(codes_ + c * channel_stride_ + first + j, to + j * kUnit, &sums[j]);
            continue;
          }
          read({first, std::min(form.columns, first + width)}, width, tap, c);
          for (int64_t j = 0; j < width; ++j) {
            for (int i = 0; i < kUnit; ++i) sums[j] += static_cast<std::int8_t>(lines_[i][j]);
          }
          interleave(width, to);
        }
      }
      std::memcpy(packed + first * sizeof(sums[0]), sums.data(), width * sizeof(sums[0]));
    }
  }

 private:
  static constexpr int kWhole = 16;

  // Most of a matrix, which a run may have to pack. The fixed sizes are for the compiler to vectorise.
  void pack_whole(const uint8_t* codes, uint8_t* __restrict to, std::uint32_t* __restrict sums) const {
    uint8_t rows[kUnit][kWhole];
    for (int i = 0; i < kUnit; ++i) std::memcpy(rows[i], codes + i * channel_stride_, kWhole);
    const uint8_t to_unsigned = to_signed_ ^ kSignOffset;
    const uint8_t flip = to_signed_ ^ to_stored_;
    _Pragma("GCC unroll 1") for (int j = 0; j < kWhole; ++j) {
      std::uint16_t sum = 0;
      for (int i = 0; i < kUnit; ++i) {
        to[j * kUnit + i] = rows[i][j] ^ flip;
        sum += static_cast<uint8_t>(rows[i][j] ^ to_unsigned);
      }
      sums[j] += sum - kUnit * kSignOffset;
    }
  }

  void read(Range columns, int64_t width, int64_t tap, int64_t first_channel) {
    const ConvProblem& p = filter_.conv;
    const int64_t inputs = p.group_inputs();
    for (int i = 0; i < kUnit; ++i) {
      int64_t channel = first_channel + i;
      Range own = channel < filter_.record_channels ? columns : Range{columns.begin, columns.begin};
      int64_t position = tap;
      if (own.size() > 0 && filter_.form.taps < p.taps()) {
        position = channel / (filter_.merged * inputs);
        channel %= filter_.merged * inputs;
      }
      if (own.size() > 0 && filter_.merged > 1) {
        own = {channel / inputs * p.group_outputs(), (channel / inputs + 1) * p.group_outputs()};
        channel %= inputs;
      }
      if (own.size() < width) lines_[i].fill(0);
      const int64_t start = own.begin * output_stride_ + channel * channel_stride_ + position;
      uint8_t* __restrict line = lines_[i].data() + (own.begin - columns.begin);
      const uint8_t* codes = codes_;
      const uint8_t flip = to_signed_;
      for (int64_t j = 0, stride = output_stride_; j < own.size(); ++j) line[j] = codes[start + j * stride] ^ flip;
    }
  }

  void interleave(int64_t width, uint8_t* __restrict to) const {
    const uint8_t flip = to_stored_;
    for (int64_t j = 0; j < width; ++j) {
      for (int i = 0; i < kUnit; ++i) to[j * kUnit + i] = lines_[i][j] ^ flip;
    }
  }

  const IntegerFilter& filter_;
  const uint8_t* codes_;
  int64_t output_stride_;
  int64_t channel_stride_;
  uint8_t to_signed_;
  uint8_t to_stored_;
  std::array<std::array<uint8_t, MicroTile::kMostColumns>, kUnit> lines_{};  // Signed.
};

}  // namespace

bool integer_layer_takes(const ConvProblem& p) {
  const auto is_moderate = [](const ConvAxis& axis) {
    constexpr int64_t kMost = 1 << 16;
    return axis.kernel >= 1 && axis.pad_begin >= 0 &&
           std::max({axis.kernel, axis.stride, axis.dilation, axis.pad_begin}) <= kMost;
  };
  return !p.transposed && p.in_channels > 0 && p.out_channels > 0 && p.out_channels % p.groups == 0 &&
         is_moderate(p.depth.value_or(ConvAxis())) && is_moderate(p.height) && is_moderate(p.width);
}

IntegerFilter::IntegerFilter(const IntegerProblem& problem)
    : conv(problem.conv),
      is_signed(problem.signed_weights),
      method(method_of(conv, merged_groups(problem))),
      merged(merged_groups(problem)),
      groups(conv.groups / merged),
      record_channels(merged * conv.group_inputs() * (method == kRows ? conv.taps() : 1)),
      bounded(integer_tiles().group == 2 ? bounded_routines() : nullptr),
      form(form_of(merged * conv.group_outputs(), record_channels, method == kRows ? 1 : conv.taps(),
                   bounded != nullptr)) {}

int64_t IntegerFilter::limits_offset() const {
  return form.padded_columns() * static_cast<int64_t>(sizeof(std::int32_t));
}

int64_t IntegerFilter::panels_offset() const {
  return round_up(limits_offset() + (bounded != nullptr ? bounded_limits_bytes(form.depth) : 0), kAlignment);
}

int64_t IntegerFilter::group_bytes() const { return panels_offset() + round_up(form.panels_bytes(), kAlignment); }

size_t IntegerFilter::bytes() const {
  if (method == kDepthwise) return checked_mul(round_up(conv.out_channels, kAlignment), conv.taps());
  return checked_mul(groups, group_bytes());
}

void IntegerFilter::pack(const void* codes, bool by_output, void* packed) const {
  const auto* from = static_cast<const uint8_t*>(codes);
  const int64_t taps = conv.taps();
  if (method == kDepthwise) {
    std::memset(packed, 0, bytes());
    for (int64_t c = 0; c < conv.out_channels; ++c) {
      uint8_t* to = static_cast<uint8_t*>(packed) + c / kDepthwiseChannels * taps * kDepthwiseChannels;
      for (int64_t tap = 0; tap < taps; ++tap)
        to[tap * kDepthwiseChannels + c % kDepthwiseChannels] = from[c * taps + tap] ^ (is_signed ? 0 : kSignOffset);
    }
    return;
  }
  const int unit = bounded != nullptr ? 4 : form.tiles->group * (form.tiles->pairs_steps ? 2 : 1);
  for (int64_t group = 0; group < groups; ++group, from += form.columns * conv.group_inputs() * taps) {
    std::byte* to = static_cast<std::byte*>(packed) + group * group_bytes();
    unit == 2   ? GroupPacker<2>(*this, from, by_output).pack(to)
    : unit == 4 ? GroupPacker<4>(*this, from, by_output).pack(to)
                : GroupPacker<8>(*this, from, by_output).pack(to);
    if (bounded != nullptr) bounded->find_limits(form, to + panels_offset(), to + limits_offset());
  }
}

}  // namespace fractile::kernels
