#include "kernels/conv/direct_filter.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/gemm/paired.hpp"

namespace fractile::kernels {
namespace {

// Where a tap stands when those of its axis are sorted by phase.
struct TapOrder {
  TapOrder(const ConvAxis& axis, bool transposed, int64_t tap, int64_t taps) : index(tap), in_phase(taps) {
    if (!transposed) return;
    index = in_phase = 0;
    const int64_t phase = tap * axis.dilation % axis.stride;
    for (int64_t other = 0; other < axis.kernel; ++other) {
      const int64_t other_phase = other * axis.dilation % axis.stride;
      before_phase += other_phase < phase ? 1 : 0;
      in_phase += other_phase == phase ? 1 : 0;
      index += other_phase == phase && other < tap ? 1 : 0;
    }
  }
  int64_t index;  // Within its phase.
  int64_t in_phase;
  int64_t before_phase = 0;
};

void pack_paired(const ConvProblem& p, const float* filter, float* packed) {
  const int64_t taps = p.taps();
  const int64_t k = taps * p.in_channels;
  std::vector<float> by_tap(taps > 1 ? p.out_channels * k : 0);
  for (int64_t first = 0; first < std::ssize(by_tap); first += k) {
    for (int64_t c = 0; c < p.in_channels; ++c) {
      for (int64_t tap = 0; tap < taps; ++tap)
        std::memcpy(&by_tap[first + tap * p.in_channels + c], filter + first + c * taps + tap, sizeof(float));
    }
  }
  paired_kernels().pack({taps > 1 ? by_tap.data() : filter, 1, k}, k, p.out_channels, packed);
}

}  // namespace

int64_t stored_columns(const ConvProblem& p, Multiplier multiplier) {
  return multiplier == Multiplier::kDots ? p.group_outputs() : product_kernels().packed_floats(1, p.group_outputs());
}

int64_t direct_filter_floats(const ConvProblem& p, Multiplier multiplier) {
  const int64_t k = p.in_channels * p.taps();
  return multiplier == Multiplier::kPairs ? paired_kernels().packed_floats(k, p.out_channels)
                                          : k * stored_columns(p, multiplier);
}

void pack_direct_filter(const ConvProblem& p, Multiplier multiplier, const float* filter, float* packed,
                        Threads threads) {
  if (multiplier == Multiplier::kPairs) return pack_paired(p, filter, packed);
  const int64_t inputs = p.group_inputs();
  const int64_t taps = p.taps();
  const int64_t across = p.width.kernel;
  const int64_t tap_floats = inputs * stored_columns(p, multiplier);
  for_each_filter_piece(p, filter, threads, [&](const FilterPiece& piece) {
    for (int64_t first = piece.rows.begin; first < std::min(piece.rows.end, piece.rows.begin + taps); ++first) {
      const TapOrder y(p.height, p.transposed, first % taps / across, taps / across);
      const TapOrder x(p.width, p.transposed, first % across, across);
      const int64_t earlier_taps = piece.group * taps + y.before_phase * across + y.in_phase * x.before_phase;
      const int64_t k = y.in_phase * x.in_phase * inputs;
      float* panel = packed + earlier_taps * tap_floats + piece.columns.begin * k;
      int64_t to = (y.index * x.in_phase + x.index) * inputs + first / taps;
      for (int64_t row = first; row < piece.rows.end; row += taps, ++to) {
        const float* values = piece.values + (row - piece.rows.begin) * piece.width;
        if (multiplier == Multiplier::kDots) {
          for (int64_t j = 0; j < piece.columns.size(); ++j) panel[j * k + to] = values[j];
        } else {
          std::copy_n(values, piece.width, panel + to * piece.width);
        }
      }
    }
  });
}

}  // namespace fractile::kernels
