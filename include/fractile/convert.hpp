#pragma once

#include "fractile/format.hpp"
#include "fractile/tensor.hpp"

// Ascend's formats, on host tensors. docs/ascend.md defines each. In all of these, `dtype` is that of the result, by
// default the argument's, and C0 follows the dtype that is stored in the format.
namespace fractile {

// A plain tensor as the format stores it, with zeros for padding.
FRACTILE_API Tensor to_format(const Tensor& plain, const Format& format, DType dtype = DType::kUndefined);

// The plain tensor of `shape` that `stored` holds. That has the format's shape, or all of its elements on one axis.
FRACTILE_API Tensor from_format(const Tensor& stored, const Format& format, std::span<const std::int64_t> shape,
                                DType dtype = DType::kUndefined);

struct FileConversion {
  std::string from = "ND";
  std::string to = "ND";
  LayoutOptions options;  // Each applies to whichever of the formats takes it.
  // Of the plain tensor. If it is empty, a .npy file in a format that has no padding gives it.
  std::vector<std::int64_t> shape;
  DType from_dtype = DType::kUndefined;  // Of a raw input: by default `dtype`.
  DType dtype = DType::kUndefined;
};

// A file is raw bytes unless its name ends in ".npy". Gives what it wrote.
FRACTILE_API Tensor convert_file(const std::string& input, const std::string& output, const FileConversion& conversion);

}  // namespace fractile
