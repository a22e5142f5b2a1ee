#include "kernels/image/byte_pool.hpp"

#include <cstring>

#include "kernels/copy/gather.hpp"
#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/image/byte_pool.cpp"
#include "kernels/cpu/each_target-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// The last vector overlaps its neighbour, and a row that is shorter than one takes narrower vectors.
template <class T, int64_t kCount>
void take_largest(const std::byte* first, int64_t taps, int64_t stride, int64_t count, std::byte* to) {
  if constexpr (kCount > 1) {
    if (count < kCount) return take_largest<T, kCount / 2>(first, taps, stride, count, to);
  }
  const hn::CappedTag<T, kCount> d;
  for (int64_t i = 0; i < count; i += kCount) {
    const int64_t at = std::min(i, count - kCount);
    const T* tap = reinterpret_cast<const T*>(first) + at;
    auto largest = hn::LoadU(d, tap);
    for (int64_t t = 1; t < taps; ++t) largest = hn::Max(largest, hn::LoadU(d, tap + t * stride));
    hn::StoreU(largest, d, reinterpret_cast<T*>(to) + at);
  }
}

BytePool::Routine find_byte_pool(bool is_signed) {
  return is_signed ? take_largest<std::int8_t, 4 * kLanes> : take_largest<std::uint8_t, 4 * kLanes>;
}

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

BytePool::BytePool(const PoolProblem& problem, bool is_signed, Threads threads)
    : problem_(problem),
      lowest_(is_signed ? -128 : 0),
      threads_(threads.for_work(estimate_ns(problem))),
      routine_(FRACTILE_DISPATCH(find_byte_pool)(is_signed)) {
  const PoolAxis& axis = problem.horizontal;
  for (int64_t x = 0; x < problem.output.width; ++x) starts_.push_back(x * axis.stride);
  const int64_t pixels =
      std::max(starts_.back() + (axis.kernel - 1) * axis.dilation + 1, axis.pad_begin + problem.input.width);
  line_bytes_ = round_up(pixels * problem.input.block, kLineFloats * sizeof(float));
}

double BytePool::estimate_ns(const PoolProblem& p) {
  const auto vectors = static_cast<double>(ceil_div(p.input.row_stride(), 4 * float_lanes()));
  const double row_ns = cost::kPoolPlanarRowNs + cost::kCopyScalarRunNs * static_cast<double>(p.output.width) +
                        cost::kPoolTapNs * vectors * static_cast<double>(p.vertical.kernel + p.horizontal.kernel);
  return streaming_ns(static_cast<double>(p.input.size() + p.output.size()) / sizeof(float),
                      row_ns * static_cast<double>(p.output.planes() * p.output.height));
}

// The window's rows are folded into `line`, whose margins hold the lowest byte, and then its columns.
void BytePool::pool_row(const std::byte* plane, int64_t y, std::byte* line, std::byte* to) const {
  const auto& [kind, input, output, down, across] = problem_;
  const int64_t block = input.block;
  const Pool::Window rows = Pool::taps_within(down, y * down.stride - down.pad_begin, 0, input.height);
  if (rows.taps == 0) return static_cast<void>(std::memset(to, lowest_, output.row_stride()));
  routine_(plane + rows.first * input.row_stride(), rows.taps, down.dilation * input.row_stride(), input.row_stride(),
           line + across.pad_begin * block);
  // With a stride, whole vectors over every position still cost less than picking the windows first.
  std::byte* every = across.stride == 1 ? to : line + line_bytes_;
  routine_(line, across.kernel, across.dilation * block, (starts_.back() + 1) * block, every);
  if (every != to) gather_cells(every, starts_.data(), output.width, block, to);
}

void BytePool::run(const void* input, void* output, void* workspace) const {
  const Image& image = problem_.output;
  threads_.run_ranges(image.planes() * image.height, 1, [&](int64_t begin, int64_t end, int worker) {
    std::byte* line = static_cast<std::byte*>(workspace) + worker * 2 * line_bytes_;
    std::memset(line, lowest_, line_bytes_);
    for_plane_rows(image, begin, end, [&](int64_t plane, int64_t first_row, int64_t end_row) {
      const std::byte* from = static_cast<const std::byte*>(input) + problem_.input.plane_offset(plane);
      std::byte* to = static_cast<std::byte*>(output) + image.plane_offset(plane);
      for (int64_t y = first_row; y < end_row; ++y) pool_row(from, y, line, to + y * image.row_stride());
    });
  });
}

}  // namespace fractile::kernels
#endif
