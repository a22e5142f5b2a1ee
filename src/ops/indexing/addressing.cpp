#include "ops/indexing/addressing.hpp"

#include <algorithm>
#include <utility>

#include "kernels/copy/gather.hpp"
#include "ops/indexing/gather.hpp"
#include "ops/pieces.hpp"
#include "ops/runs.hpp"

namespace fractile {
namespace {

constexpr int64_t kBlockIndices = 1024;

// Some indices as int64, in their own memory if they are that already.
const int64_t* read_indices(const TensorView& indices, int64_t first, int64_t count, int64_t* buffer) {
  const std::byte* stored = indices.bytes() + first * size_of(indices.dtype);
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(stored) % sizeof(int64_t) == 0;
  if (indices.dtype == DType::kInt64 && is_aligned) return reinterpret_cast<const int64_t*>(stored);
  convert_run(indices.dtype, stored, DType::kInt64, buffer, count);
  return buffer;
}

// Most indices need no more than one comparison.
inline int64_t resolved_index(int64_t index, int64_t extent) {
  const bool is_plain = static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(extent);
  return __builtin_expect(is_plain, 1) ? index : resolve_index(index, extent);
}

}  // namespace

Dims shape_of_elements(const Inference& facts, int64_t axis) {
  require_integer(facts, 1);
  const size_t rank = facts.rank(facts.fact(0).shape ? 0 : 1);
  const size_t along = resolve_axis(axis, rank);
  const Dims data = facts.shape_of_rank(0, rank);
  Dims indices = facts.shape_of_rank(1, rank);
  for (size_t i = 0; i < rank; ++i) {
    if (i != along && differ(indices[i], data[i]) && indices[i].value() > data[i].value()) {
      throw invalid_model("indices of shape {} exceed data of shape {} on axis {}", indices, data, i);
    }
  }
  return indices;
}

Dims shape_of_slices(const Inference& facts, int64_t batch_dims) {
  require_integer(facts, 1);
  const Dims& data = facts.shape(0);
  Dims shape = facts.shape(1);
  if (batch_dims < 0 || batch_dims >= std::ssize(shape) || batch_dims + shape.back().value() > std::ssize(data)) {
    throw invalid_model("indices of shape {} with {} batch axes do not fit data of shape {}", shape, batch_dims, data);
  }
  const int64_t addressed = batch_dims + shape.back().value();
  shape.pop_back();
  for (int64_t i = 0; i < batch_dims; ++i) shape[i] = unify(shape[i], data[i], "the batch extents");
  shape.insert(shape.end(), data.begin() + addressed, data.end());
  return shape;
}

Addressing Addressing::of_elements(const Evaluation& tensors, int64_t axis) {
  Addressing result(tensors);
  result.axis_ = resolve_axis(axis, result.data_.size());
  result.count_ = result.indices_.size();
  return result;
}

Addressing Addressing::of_slices(const Evaluation& tensors, int64_t batch_dims) {
  Addressing result(tensors);
  const Shape& shape = result.indices_.shape;
  result.is_of_slices_ = true;
  result.axis_ = batch_dims;
  result.depth_ = shape.back();
  result.cell_elements_ = result.data_.product(batch_dims + shape.back());
  result.count_ = result.cell_elements_ == 0 ? 0 : shape.product(0, shape.size() - 1);
  return result;
}

// Long rows of indices along the last axis are offsets as they are.
void Addressing::for_each_row(int64_t begin, int64_t end, FunctionRef<void(const Cells&)> visit) const {
  const Shape& shape = indices_.shape;
  const Shape strides = dense_strides(data_);
  std::array<int64_t, kBlockIndices> buffer;
  for (int64_t count = 0; begin < end; begin += count) {
    count = std::min({kBlockIndices, end - begin, shape.back() - begin % shape.back()});
    int64_t base = 0;
    for (int64_t axis = std::ssize(shape) - 1, rest = begin; axis > 0; --axis)
      base += (rest /= shape[axis]) % shape[axis - 1] * strides[axis - 1];
    visit({begin, base, resolve_indices(indices_, begin, data_.back(), std::span(buffer).first(count))});
  }
}

void Addressing::for_each(int64_t begin, int64_t end, FunctionRef<void(const Cells&)> visit) const {
  constexpr int64_t kLongRow = 64;
  if (!is_of_slices_ && axis_ + 1 == data_.size() && indices_.shape.back() >= kLongRow)
    return for_each_row(begin, end, visit);
  std::array<int64_t, kBlockIndices> buffer;
  std::array<int64_t, kBlockIndices> all_cells;
  const int64_t most = kBlockIndices / std::max<int64_t>(depth_, 1);
  for (int64_t first = begin; first < end; first += most) {
    const auto cells = std::span(all_cells).first(std::min(most, end - first));
    const int64_t* indices = read_indices(indices_, first * depth_, std::ssize(cells) * depth_, buffer.data());
    is_of_slices_ ? locate_slices(first, indices, cells) : locate_elements(first, indices, cells);
    visit({first, 0, cells});
  }
}

void Addressing::locate_elements(int64_t first, const int64_t* indices, std::span<int64_t> cells) const {
  const Shape& shape = indices_.shape;
  const int64_t extent = data_[axis_];
  Shape strides = dense_strides(data_);
  const int64_t indexed_stride = std::exchange(strides[axis_], 0);
  Shape place = shape;
  for (size_t axis = shape.size(); axis-- > 0; first /= shape[axis]) place[axis] = first % shape[axis];
  int64_t base = offset_of(place, strides);
  for (int64_t done = 0; done < std::ssize(cells);) {
    const int64_t run = std::min(shape.back() - place.back(), std::ssize(cells) - done);
    const int64_t step = strides.back();
    for (const int64_t end = done + run; done < end; ++done, base += step)
      cells[done] = base + resolved_index(indices[done], extent) * indexed_stride;
    place.back() += run;
    for (size_t axis = shape.size() - 1; axis > 0 && place[axis] == shape[axis]; --axis) {
      base += strides[axis - 1] - std::exchange(place[axis], 0) * strides[axis];
      ++place[axis - 1];
    }
  }
}

void Addressing::locate_slices(int64_t first, const int64_t* indices, std::span<int64_t> cells) const {
  const int64_t per_batch = indices_.shape.product(axis_, indices_.rank() - 1);
  for (int64_t done = 0, batch = first / per_batch; done < std::ssize(cells); ++batch) {
    const int64_t end = std::min((batch + 1) * per_batch - first, std::ssize(cells));
    std::fill(cells.begin() + std::exchange(done, end), cells.begin() + end, batch);
  }
  for (int64_t level = 0, depth = depth_; level < depth; ++level) {
    const int64_t extent = data_[axis_ + level];
    for (size_t i = 0; i < cells.size(); ++i)
      cells[i] = cells[i] * extent + resolved_index(indices[i * depth + level], extent);
  }
}

bool are_below(std::span<const int64_t> indices, int64_t extent) {
  std::uint64_t signs = 0;  // Without comparisons, which the narrowest vectors lack for int64.
#pragma GCC unroll 4
  for (const std::uint64_t index : indices) signs |= index | (extent - 1 - index);
  return signs >> 63 == 0;
}

std::span<const int64_t> resolve_indices(const TensorView& indices, int64_t first, int64_t extent,
                                         std::span<int64_t> buffer) {
  const std::span stored(read_indices(indices, first, std::ssize(buffer), buffer.data()), buffer.size());
  if (are_below(stored, extent)) return stored;
  for (size_t i = 0; i < buffer.size(); ++i) buffer[i] = resolve_index(stored[i], extent);
  return buffer;
}

void gather_along(const TensorView& data, size_t axis, const TensorView& indices, void* output, Threads threads) {
  const AxisSplit split(data.shape, axis);
  const int64_t count = indices.size();
  const auto bytes = static_cast<int64_t>(split.inner * size_of(data.dtype));
  // The indices are checked even if there is nothing to copy.
  const int64_t outers = split.outer == 0 || bytes == 0 ? 1 : split.outer;
  const bool has_elements = split.outer != 0 && bytes != 0;
  // Threads divide the outer index if that has enough values, and otherwise the indices.
  const bool divides_outer = outers >= 4 * threads.count();
  share(threads, divides_outer ? outers : count, (divides_outer ? count : outers) * ceil_div(bytes, sizeof(float)),
        [&](int64_t begin, int64_t end, int) {
          std::array<int64_t, kBlockIndices> block;
          const int64_t last = divides_outer ? count : end;
          for (int64_t first = divides_outer ? 0 : begin; first < last; first += kBlockIndices) {
            const auto cells = resolve_indices(indices, first, split.extent,
                                               std::span(block).first(std::min(kBlockIndices, last - first)));
            // A few indices, such as a table's columns, are repeated for the next rows, so that one call takes many.
            const int64_t size = std::ssize(cells);
            const int64_t top = divides_outer ? begin : 0;
            const int64_t bottom = !has_elements ? top : divides_outer ? end : outers;
            const int64_t rows = size == count && bottom - top > 1 ? std::min(kBlockIndices / size, bottom - top) : 1;
            if (rows > 1 && cells.data() != block.data()) std::ranges::copy(cells, block.begin());
            for (int64_t i = size; i < rows * size; ++i) block[i] = block[i - size] + split.extent;
            for (int64_t outer = top; outer < bottom; outer += rows) {
              kernels::gather_cells(data.bytes() + outer * split.extent * bytes, rows > 1 ? block.data() : cells.data(),
                                    std::min(rows, bottom - outer) * size, bytes,
                                    static_cast<std::byte*>(output) + (outer * count + first) * bytes);
            }
          }
        });
}

}  // namespace fractile
