#pragma once

#include <cmath>
#include <cstdint>

#include "base/convert_elements.hpp"
#include "base/shape.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define FRACTILE_ANYWHERE __host__ __device__ __forceinline__
// For long or seldom used code, of which copies would only slow the compiler down.
#define FRACTILE_CALLED __host__ __device__ __noinline__ inline
#else
#define FRACTILE_ANYWHERE inline
#define FRACTILE_CALLED inline
#endif

// An array stays in a GPU's registers only if the loops over it are unrolled.
#ifdef __CUDA_ARCH__
#define FRACTILE_UNROLLED _Pragma("unroll")
#define FRACTILE_ROLLED _Pragma("unroll 1")
#else
#define FRACTILE_UNROLLED
#define FRACTILE_ROLLED
#endif

// How kernels find, read and write elements. All of jobs/ compiles for the GPU and for the host.
namespace fractile::cuda {

// Of numbers that are not negative. A GPU divides 32-bit integers several times faster.
FRACTILE_ANYWHERE int64_t quotient(int64_t a, int64_t b) {
  return ((a | b) >> 32) == 0 ? static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b) : a / b;
}

// Splits off the fastest coordinate of a flat index.
FRACTILE_ANYWHERE int64_t take_coordinate(int64_t& index, int64_t extent) {
  const int64_t whole = index;
  index = quotient(whole, extent);
  return whole - index * extent;
}

// From a flat index to an offset in elements. Its axes run from the fastest to the slowest.
struct Walk {
  int rank = 1;
  int64_t extents[limits::kRank] = {1};
  int64_t strides[limits::kRank] = {0};

  // Where an element lies, and how many elements from it on are strides[0] apart.
  struct Run {
    int64_t offset;
    int64_t length;
  };

  FRACTILE_ANYWHERE Run run_from(int64_t index) const {
    if (rank == 1) return {index * strides[0], extents[0] - index};
    const int64_t column = take_coordinate(index, extents[0]);
    int64_t total = column * strides[0];
    FRACTILE_ROLLED
    for (int axis = 1; axis + 1 < rank; ++axis) total += take_coordinate(index, extents[axis]) * strides[axis];
    return {total + index * strides[rank - 1], extents[0] - column};
  }

  FRACTILE_ANYWHERE int64_t offset(int64_t index) const { return run_from(index).offset; }
};

FRACTILE_ANYWHERE float widen(DType dtype, std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  return dtype == DType::kFloat16 ? __half2float(__ushort_as_half(bits)) : __bfloat162float(__ushort_as_bfloat16(bits));
#else
  float value = 0;
  convert(dtype, &bits, DType::kFloat32, &value, 1);
  return value;
#endif
}

FRACTILE_ANYWHERE std::uint16_t narrow(DType dtype, float value) {
#ifdef __CUDA_ARCH__
  return dtype == DType::kFloat16 ? __half_as_ushort(__float2half_rn(value))
                                  : __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
  std::uint16_t bits = 0;
  convert(DType::kFloat32, &value, dtype, &bits, 1);
  return bits;
#endif
}

FRACTILE_ANYWHERE bool is_kernel_float(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

FRACTILE_ANYWHERE bool is_kernel_integer(DType dtype) {
  return dtype == DType::kInt64 || dtype == DType::kInt32 || dtype == DType::kUInt8 || dtype == DType::kBool;
}

// Elements of one of those dtypes. An absent operand has no data.
struct Elements {
  DType dtype = DType::kUndefined;
  void* data = nullptr;

  template <class T>
  FRACTILE_ANYWHERE T& at(int64_t offset) const {
    return static_cast<T*>(data)[offset];
  }

  // Of floats.
  FRACTILE_ANYWHERE float real(int64_t offset) const {
    return dtype == DType::kFloat32 ? at<float>(offset) : widen(dtype, at<std::uint16_t>(offset));
  }

  // Into floats.
  FRACTILE_ANYWHERE void store(int64_t offset, float value) const {
    if (dtype == DType::kFloat32) {
      at<float>(offset) = value;
    } else {
      at<std::uint16_t>(offset) = narrow(dtype, value);
    }
  }
};

// A tensor in the order of a flat index.
struct View : Elements {
  Walk walk;
};

// A tensor as lines of equal length: element i of line r lies at across.offset(r) + along.offset(i).
struct Lines : Elements {
  Walk across;
  Walk along;
};

}  // namespace fractile::cuda
