#pragma once

#include <cmath>
#include <cstdint>

#include "base/convert_elements.hpp"
#include "base/shape.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define FRACTILE_ANYWHERE __host__ __device__ __forceinline__
#else
#define FRACTILE_ANYWHERE inline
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

  FRACTILE_ANYWHERE int64_t offset(int64_t index) const {
    int64_t total = 0;
    for (int axis = 0; axis + 1 < rank; ++axis) total += take_coordinate(index, extents[axis]) * strides[axis];
    return total + index * strides[rank - 1];
  }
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

  FRACTILE_ANYWHERE int64_t integer(int64_t offset) const {
    if (dtype == DType::kInt64) return at<int64_t>(offset);
    if (dtype == DType::kInt32) return at<std::int32_t>(offset);
    return dtype == DType::kBool ? at<std::uint8_t>(offset) != 0 : at<std::uint8_t>(offset);
  }

  FRACTILE_ANYWHERE float real(int64_t offset) const {
    if (dtype == DType::kFloat32) return at<float>(offset);
    return is_kernel_float(dtype) ? widen(dtype, at<std::uint16_t>(offset)) : static_cast<float>(integer(offset));
  }

  // Into floats or bool.
  FRACTILE_ANYWHERE void store(int64_t offset, float value) const {
    if (dtype == DType::kFloat32) {
      at<float>(offset) = value;
    } else if (dtype == DType::kBool) {
      at<std::uint8_t>(offset) = value != 0;
    } else {
      at<std::uint16_t>(offset) = narrow(dtype, value);
    }
  }

  // Into integers, which wrap around, or bool.
  FRACTILE_ANYWHERE void store(int64_t offset, int64_t value) const {
    if (dtype == DType::kInt64) {
      at<int64_t>(offset) = value;
    } else if (dtype == DType::kInt32) {
      at<std::int32_t>(offset) = static_cast<std::int32_t>(value);
    } else {
      at<std::uint8_t>(offset) = dtype == DType::kBool ? value != 0 : static_cast<std::uint8_t>(value);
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
