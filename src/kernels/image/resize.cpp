#include "kernels/image/resize.hpp"

#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/copy/gather.hpp"
#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/image/resize.cpp"
#include "kernels/cpu/each_target-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

template <class T>
void double_cells(const std::byte* from, int64_t count, std::byte* to) {
  for (int64_t i = 0; i < count; ++i) {
    T cell;
    std::memcpy(&cell, from + i * sizeof(T), sizeof(T));
    std::memcpy(to + 2 * i * sizeof(T), &cell, sizeof(T));
    std::memcpy(to + (2 * i + 1) * sizeof(T), &cell, sizeof(T));
  }
}

void take_nearest(const Resize::Plan& p, const void* input, void* output, int64_t begin, int64_t end, std::byte*) {
  const auto cell_bytes = static_cast<int64_t>(p.input.block * size_of(p.dtype));
  const int64_t row_bytes = p.output.width * cell_bytes;
  for (int64_t y = begin; y < end; ++y) {
    const std::byte* from = static_cast<const std::byte*>(input) + p.rows.index(y) * p.input.width * cell_bytes;
    std::byte* to = static_cast<std::byte*>(output) + y * row_bytes;
    if (p.columns.indices.empty()) {
      std::memcpy(to, from, row_bytes);
    } else if (p.doubles_columns && (cell_bytes == 1 || cell_bytes == 4)) {
      (cell_bytes == 1 ? double_cells<std::uint8_t> : double_cells<std::uint32_t>)(from, p.input.width, to);
    } else if (y > begin && p.rows.index(y) == p.rows.index(y - 1)) {
      std::memcpy(to, to - row_bytes, row_bytes);
    } else {
      gather_cells(from, p.columns.indices.data(), p.output.width, cell_bytes, to);
    }
  }
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load_floats(D d, const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, from);
  } else {
    return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<T, D>(), from)));
  }
}

// Resizes one row along its width. A kTaps of 0 stands for the table's.
template <class T, int kTaps>
HWY_FLATTEN HWY_NOINLINE void stretch_with(const Resize::Plan& p, const T* row, float* to) {
  const int64_t taps = kTaps != 0 ? kTaps : p.columns.taps;
  const int64_t block = p.input.block;
  const int64_t width = p.output.width;
  const int64_t* indices = p.columns.indices.data();
  const float* weights = p.columns.weights.data();
  const auto blend = [&](auto d, int64_t x, int64_t channels, int64_t c) HWY_ATTR {
    auto sum = hn::Mul(hn::Set(d, weights[x * taps]), load_floats(d, row + indices[x * taps] * channels + c));
    for (int64_t t = 1; t < taps; ++t)
      sum = hn::MulAdd(hn::Set(d, weights[x * taps + t]), load_floats(d, row + indices[x * taps + t] * channels + c),
                       sum);
    hn::StoreU(sum, d, to + x * channels + c);
  };
  const hn::CappedTag<float, 1> one;
  int64_t x = 0;
  if (block == 1) {
    for (; x < width; ++x) blend(one, x, 1, 0);
  } else if (block >= kLanes) {
    for (; x < width; ++x) {
      for (int64_t c = 0; c < block; c += kLanes) blend(kFloats, x, block, std::min(c, block - kLanes));
    }
  } else {
    // Four channels at a time spill into the next pixel, so the last of each row must go one by one.
    for (; x + 1 < width && indices[x * taps] + taps < p.input.width; ++x) {
      blend(hn::CappedTag<float, 4>(), x, block, 0);
      for (int64_t c = 4; c < block; c += 4) blend(hn::CappedTag<float, 4>(), x, block, c);
    }
    for (; x < width; ++x) {
      for (int64_t c = 0; c < block; ++c) blend(one, x, block, c);
    }
  }
}

template <class T>
void stretch(const Resize::Plan& p, const T* row, float* to) {
  (p.columns.taps == 2 ? stretch_with<T, 2> : stretch_with<T, 0>)(p, row, to);
}

// The rows under output row `y`, two at a time. `row_at` gives an input row.
template <class RowAt>
HWY_INLINE void blend_rows(const ResizeTaps& rows, int64_t y, const RowAt& row_at, int64_t length, float* to) {
  if (rows.taps == 1) std::copy_n(row_at(rows.index(y)), length, to);
  for (int64_t t = 0; t + 1 < rows.taps; t += 2) {
    const auto* upper = row_at(rows.index(y, t));
    const auto* lower = row_at(rows.index(y, t + 1));
    const float first = rows.weights[y * rows.taps + t];
    const float second = rows.weights[y * rows.taps + t + 1];
    for (int64_t i = 0; t == 0 && i < length; ++i) to[i] = first * upper[i] + second * lower[i];
    for (int64_t i = 0; t > 0 && i < length; ++i) to[i] += first * upper[i] + second * lower[i];
  }
}

template <class T>
void round_to_bytes(const float* from, int64_t length, T* to) {
  constexpr float kLowest = std::numeric_limits<T>::lowest();
  constexpr float kHighest = std::numeric_limits<T>::max();
  for (int64_t i = 0; i < length; ++i) {
    const float limited = from[i] > kLowest ? (from[i] < kHighest ? from[i] : kHighest) : kLowest;
    to[i] = static_cast<T>(static_cast<int>(limited + kRoundingBias - kRoundingBias));
  }
}

// The scratch memory holds which rows have been stretched, an output row, and then an input row or the stretched ones.
template <class T>
HWY_FLATTEN void blend_plane(const Resize::Plan& p, const void* input, void* output, int64_t begin, int64_t end,
                             std::byte* scratch) {
  const int64_t input_length = p.input.row_stride();
  const int64_t length = p.output.row_stride();
  const int64_t taps = p.rows.taps;
  auto* held = reinterpret_cast<int64_t*>(scratch);
  float* unrounded = reinterpret_cast<float*>(scratch) + round_up(2 * taps, kLineFloats);
  float* lines = unrounded + round_up(length, kLineFloats);
  std::fill_n(held, taps, -1);
  const auto stored = [&](int64_t row) { return static_cast<const T*>(input) + row * input_length; };
  const auto stretched = [&](int64_t row) HWY_ATTR {
    const int64_t slot = taps == 2 ? row & 1 : row % taps;
    if (std::exchange(held[slot], row) != row) stretch(p, stored(row), lines + slot * length);
    return lines + slot * length;
  };
  for (int64_t y = begin; y < end; ++y) {
    T* row = static_cast<T*>(output) + y * length;
    float* to = std::is_same_v<T, float> ? reinterpret_cast<float*>(row) : unrounded;
    if (p.columns.taps == 1) {
      blend_rows(p.rows, y, stored, length, to);
    } else if (taps == 1) {
      stretch(p, stored(y), to);
    } else if (p.blends_rows_first) {
      blend_rows(p.rows, y, stored, input_length, lines);
      stretch(p, lines, to);
    } else {
      blend_rows(p.rows, y, stretched, length, to);
    }
    if constexpr (!std::is_same_v<T, float>) round_to_bytes(to, length, row);
  }
}

Resize::Routine find_resize(const ResizeProblem& p) {
  if (!p.blends()) return take_nearest;
  if (p.dtype == DType::kFloat32) return blend_plane<float>;
  return p.dtype == DType::kUInt8 ? blend_plane<std::uint8_t> : blend_plane<std::int8_t>;
}

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {
namespace {

// The time for the arithmetic of one plane.
double plane_ns(const ResizeProblem& p, bool blends_rows_first) {
  const auto pairs = [](const ResizeTaps& axis) { return static_cast<double>(ceil_div(axis.taps, 2)); };
  const int64_t stretched_rows =
      blends_rows_first ? p.output.height : std::min(p.input.height, p.output.height * p.rows.taps);
  const int64_t steps = stretched_rows * p.output.width * ceil_div(p.output.block, float_lanes());
  if (!p.blends()) return cost::kResizeNearestVectorNs * static_cast<double>(steps);
  const int64_t vectors =
      p.output.height * ceil_div((blends_rows_first ? p.input : p.output).row_stride(), float_lanes());
  return cost::kResizeLinearVectorNs * pairs(p.columns) * static_cast<double>(steps) +
         cost::kResizeNearestVectorNs * pairs(p.rows) * static_cast<double>(vectors);
}

bool takes_each_twice(const ResizeProblem& p) {
  for (int64_t x = 0; x < p.output.width; ++x) {
    if (p.columns.index(x) != x / 2) return false;
  }
  return p.output.width == 2 * p.input.width;
}

}  // namespace

Resize::Resize(ResizeProblem problem, Threads threads)
    : plan_{std::move(problem)},
      threads_(threads.for_work(estimate_ns(plan_))),
      routine_(FRACTILE_DISPATCH(find_resize)(plan_)) {
  plan_.blends_rows_first = plane_ns(plan_, true) < plane_ns(plan_, false);
  plan_.doubles_columns = takes_each_twice(plan_);
  if (!plan_.blends()) return;
  const int64_t length = plan_.output.row_stride();
  const int64_t lines = plan_.blends_rows_first ? plan_.input.row_stride() : plan_.rows.taps * length;
  for (int64_t floats : {2 * plan_.rows.taps, length, lines})
    scratch_bytes_ += round_up(floats, kLineFloats) * sizeof(float);
}

double Resize::estimate_ns(const ResizeProblem& p) {
  return streaming_ns(static_cast<double>((p.input.size() + p.output.size()) * size_of(p.dtype)) / sizeof(float),
                      static_cast<double>(p.output.planes()) * std::min(plane_ns(p, true), plane_ns(p, false)));
}

void Resize::run(const void* input, void* output, void* workspace) const {
  const Image& image = plan_.output;
  const size_t bytes = size_of(plan_.dtype);
  threads_.run_ranges(image.planes() * image.height, 1, [&](int64_t begin, int64_t end, int worker) {
    for_plane_rows(image, begin, end, [&](int64_t plane, int64_t first_row, int64_t end_row) {
      routine_(plan_, static_cast<const std::byte*>(input) + plan_.input.plane_offset(plane) * bytes,
               static_cast<std::byte*>(output) + image.plane_offset(plane) * bytes, first_row, end_row,
               static_cast<std::byte*>(workspace) + worker * scratch_bytes_);
    });
  });
}

}  // namespace fractile::kernels
#endif
