#include <algorithm>

#define HWY_TARGET_INCLUDE "kernels/gemm/output.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// For outputs whose columns do not form vectors: plain NCHW images, and groups that start within a block.
HWY_NOINLINE void store_scattered(const Output& output, const Patch& patch, float* sums) {
  const int64_t width = round_up(patch.columns, kLanes);
  for (int64_t j = 0; j < patch.columns; ++j) {
    const float bias = output.bias != nullptr ? output.bias[patch.column + j] : 0;
    for (int64_t i = 0; i < patch.rows; ++i) sums[i * width + j] = sums[i * width + j] * output.alpha + bias;
    if (output.addend == nullptr) continue;
    const float* addend = output.addend + offset_of(output.addend_strides, patch.row, patch.column + j);
    for (int64_t i = 0; i < patch.rows; ++i) sums[i * width + j] += addend[i * output.addend_strides.row];
  }
  with_activation(output.activation, [&](auto activate) HWY_ATTR {
    for (int64_t i = 0; i < patch.rows * width; i += kLanes) store(activate(load(sums + i)), sums + i);
  });
  const int64_t end = patch.column + patch.columns;
  const int64_t padded_end = output.zero_padding ? round_up(end, kLanes) : end;
  for (int64_t column = patch.column; column < padded_end; ++column) {
    float* c = output.c + offset_of(output.c_strides, patch.row, column);
    for (int64_t i = 0; i < patch.rows; ++i) {
      c[i * output.c_strides.row] = column < end ? sums[i * width + column - patch.column] : 0;
    }
  }
}

template <class Activate>
HWY_NOINLINE void store_vectors(const Output& output, const Patch& patch, const float* sums, const Activate& function) {
  const Activate activate = function;  // Copies, which no store can alias.
  const Floats alpha = splat(output.alpha);
  const int64_t width = round_up(patch.columns, kLanes);
  const int64_t c_stride = output.c_strides.row;
  const int64_t addend_stride = output.addend_strides.row;
  const int64_t rows = patch.rows;
  for (int64_t j = 0; j < patch.columns; j += kLanes) {
    const int64_t column = patch.column + j;
    const int64_t count = std::min<int64_t>(kLanes, patch.columns - j);
    const Floats bias = output.bias != nullptr ? load_first(output.bias + column, count) : zeros();
    const float* addend =
        output.addend != nullptr ? output.addend + offset_of(output.addend_strides, patch.row, column) : nullptr;
    float* c = output.c + offset_of(output.c_strides, patch.row, column);
    if (count == kLanes) {
      for (int64_t i = 0; i < rows; ++i) {
        Floats value = hn::MulAdd(load(sums + i * width + j), alpha, bias);
        if (addend != nullptr) value = hn::Add(value, load(addend + i * addend_stride));
        store(activate(value), c + i * c_stride);
      }
      continue;
    }
    const int64_t stored = output.zero_padding ? kLanes : count;
    for (int64_t i = 0; i < rows; ++i) {
      Floats value = hn::MulAdd(load(sums + i * width + j), alpha, bias);
      if (addend != nullptr) value = hn::Add(value, load_first(addend + i * addend_stride, count));
      store_first(keep_first(activate(value), count), c + i * c_stride, stored);
    }
  }
}

}  // namespace

void activate_rows(const Activation& activation, float* first, const BlockStrides& strides, int64_t rows,
                   int64_t vectors) {
  const int64_t stride = strides.row;
  with_activation(activation, [&](auto activate) HWY_ATTR {
    for (int64_t v = 0; v < vectors; ++v) {
      float* at = first + v * block_stride(strides);
      for (int64_t left = rows; left > 0; --left, at += stride) store(activate(load(at)), at);
    }
  });
}

void store_sums(const Output& output, const Patch& patch, float* sums) {
  if (!has_vectors(output) || patch.column % kLanes != 0) return store_scattered(output, patch, sums);
  with_activation(output.activation, [&](auto activate) HWY_ATTR { store_vectors(output, patch, sums, activate); });
}

FRACTILE_END_TARGET
