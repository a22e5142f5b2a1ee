#include "ops/pieces.hpp"

#include <algorithm>
#include <exception>
#include <mutex>

#include "kernels/copy/strided_copy.hpp"

namespace fractile {
namespace {

constexpr double kElementNs = 0.5;
// A band fits the first-level cache if its lines are short. Lines across memory are taken a cache line at a time, for
// as long as they fit the second.
constexpr int64_t kBandElements = 2048;
constexpr int64_t kMostBandElements = 32768;
constexpr int64_t kColumnsTogether = 16;

// Lines that are converted together: some columns of one outer index, or all columns of several.
struct Band {
  int64_t outer;
  int64_t outers;
  int64_t column;
  int64_t columns;
};

// The lines of one tensor, which pass through a buffer unless they already are what was asked for.
class LineBuffer {
 public:
  LineBuffer() = default;
  LineBuffer(Evaluation& tensors, Threads threads, const TensorView& tensor, const AxisSplit& split, DType dtype,
             int64_t band_lines)
      : tensor_(&tensor), dtype_(dtype), extent_(tensor.size() / (split.outer * split.inner)), inner_(split.inner) {
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(tensor.data) % size_of(dtype) == 0;
    if (tensor.dtype == dtype && is_aligned && (inner_ == 1 || extent_ == 1)) return;
    band_bytes_ = round_up(band_lines * line_bytes(), 64);
    buffers_ = tensors.scratch<std::byte>(band_bytes_ * threads.count()).data();
  }

  int64_t line_bytes() const { return extent_ * static_cast<int64_t>(size_of(dtype_)); }
  std::byte* lines(const Band& band, int worker) const {
    return band_bytes_ == 0 ? stored(band) : buffers_ + worker * band_bytes_;
  }

  void copy(const Band& band, int worker, bool is_input) const {
    if (band_bytes_ == 0) return;
    const Shape shape{band.outers, band.columns, extent_};
    const Shape strides{extent_ * inner_, 1, inner_};
    if (is_input) {
      kernels::StridedCopy(shape, {tensor_->dtype, dtype_, Overflow::kInfinity}, strides, dense_strides(shape))
          .run(stored(band), lines(band, worker));
    } else {
      kernels::StridedCopy(shape, {dtype_, tensor_->dtype, Overflow::kInfinity}, dense_strides(shape), strides)
          .run(lines(band, worker), stored(band));
    }
  }

 private:
  std::byte* stored(const Band& band) const {
    return tensor_->bytes() + (band.outer * extent_ * inner_ + band.column) * size_of(tensor_->dtype);
  }

  const TensorView* tensor_ = nullptr;
  DType dtype_ = DType::kUndefined;
  int64_t extent_ = 0;
  int64_t inner_ = 1;
  int64_t band_bytes_ = 0;
  std::byte* buffers_ = nullptr;
};

}  // namespace

void share(Threads threads, int64_t pieces, int64_t piece_elements, FunctionRef<void(int64_t, int64_t, int)> body) {
  std::mutex mutex;
  std::exception_ptr error;
  int64_t failed = pieces;
  threads.for_work(kElementNs * static_cast<double>(pieces) * static_cast<double>(piece_elements))
      .run_ranges(pieces, 1, [&](int64_t begin, int64_t end, int worker) {
        try {
          body(begin, end, worker);
        } catch (...) {
          const std::lock_guard lock(mutex);
          if (begin < failed) error = std::current_exception();
          failed = std::min(failed, begin);
        }
      });
  if (error) std::rethrow_exception(error);
}

void for_each_line(Evaluation& tensors, Threads threads, const AxisSplit& split, std::initializer_list<DType> dtypes,
                   FunctionRef<void(const Line&)> visit) {
  const size_t count = std::min(dtypes.size(), 1 + tensors.output_count());
  const auto tensor = [&](size_t i) -> const TensorView& { return i == 0 ? tensors.input(0) : tensors.output(i - 1); };
  int64_t largest = 0;
  for (size_t i = 0; i < count; ++i) largest = std::max(largest, tensor(i).size());
  if (largest == 0) return;

  const int64_t extent = largest / (split.outer * split.inner);
  const int64_t across = split.inner == 1 ? 1 : std::clamp<int64_t>(kMostBandElements / extent, 1, kColumnsTogether);
  const int64_t wanted = std::max(kBandElements / extent / across * across, across);
  const int64_t columns = std::min(wanted, split.inner);
  const int64_t outers = std::min(wanted / columns, split.outer);
  const int64_t column_bands = ceil_div(split.inner, columns);
  const int64_t bands = ceil_div(split.outer, outers) * column_bands;
  threads = Threads(static_cast<int>(std::min<int64_t>(threads.count(), bands)));
  std::array<LineBuffer, 1 + Line::kMostOutputs> buffers;
  for (size_t i = 0; i < count; ++i)
    buffers[i] = {tensors, threads, tensor(i), split, dtypes.begin()[i], outers * columns};

  share(threads, bands, outers * columns * extent, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t at = begin; at < end; ++at) {
      Band band{.outer = at / column_bands * outers, .column = at % column_bands * columns};
      band.outers = std::min(outers, split.outer - band.outer);
      band.columns = std::min(columns, split.inner - band.column);
      buffers[0].copy(band, worker, true);
      std::array<std::byte*, 1 + Line::kMostOutputs> next{};
      std::array<int64_t, 1 + Line::kMostOutputs> steps{};
      for (size_t i = 0; i < count; ++i) {
        next[i] = buffers[i].lines(band, worker);
        steps[i] = buffers[i].line_bytes();
      }
      for (int64_t line = 0; line < band.outers * band.columns; ++line) {
        visit({band.outer * split.inner + band.column + line, worker, next[0], {next[1], next[2], next[3]}});
        for (size_t i = 0; i < next.size(); ++i) next[i] += steps[i];
      }
      for (size_t i = 1; i < count; ++i) buffers[i].copy(band, worker, false);
    }
  });
}

}  // namespace fractile
