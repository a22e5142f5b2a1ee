#pragma once

#include <string>
#include <string_view>

#include "base/platform/file_writer.hpp"
#include "base/tensor.hpp"

namespace fractile {

// NumPy's .npy files, versions 1 to 3, in either axis order and byte order. The tensor owns its elements.
Tensor read_npy(const std::string& path);
Tensor parse_npy(std::string_view bytes);

// A dtype that NumPy lacks is widened without loss: bfloat16 and the smaller floats to float32, and integers narrower
// than a byte to int8 or uint8.
void write_npy(FileWriter& file, const TensorView& tensor);
void write_npy(const std::string& path, const TensorView& tensor, const Readers& readers = {});

}  // namespace fractile
