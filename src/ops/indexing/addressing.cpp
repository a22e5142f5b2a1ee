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

void Addressing::for_each(int64_t begin, int64_t end,
                          FunctionRef<void(int64_t, std::span<const int64_t>)> visit) const {
  std::array<int64_t, kBlockIndices> buffer;
  std::array<int64_t, kBlockIndices> all_cells;
  const int64_t most = kBlockIndices / std::max<int64_t>(depth_, 1);
  for (int64_t first = begin; first < end; first += most) {
    const auto cells = std::span(all_cells).first(std::min(most, end - first));
    const int64_t* indices = read_indices(indices_, first * depth_, std::ssize(cells) * depth_, buffer.data());
    is_of_slices_ ? locate_slices(first, indices, cells) : locate_elements(first, indices, cells);
    visit(first, cells);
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

void resolve_indices(const TensorView& indices, int64_t first, int64_t extent, std::span<int64_t> resolved) {
  const int64_t* stored = read_indices(indices, first, std::ssize(resolved), resolved.data());
  for (size_t i = 0; i < resolved.size(); ++i) resolved[i] = resolved_index(stored[i], extent);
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
            const auto cells = std::span(block).first(std::min(kBlockIndices, last - first));
            resolve_indices(indices, first, split.extent, cells);
            for (int64_t outer = divides_outer ? begin : 0; has_elements && outer < (divides_outer ? end : outers);
                 ++outer) {
              kernels::gather_cells(data.bytes() + outer * split.extent * bytes, cells.data(), std::ssize(cells), bytes,
                                    static_cast<std::byte*>(output) + (outer * count + first) * bytes);
            }
          }
        });
}

}  // namespace fractile
