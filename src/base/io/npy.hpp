#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/platform/file_writer.hpp"
#include "base/tensor.hpp"

namespace fractile {

// NumPy's .npy files, versions 1 to 3, in either axis order and byte order. The tensor owns its elements.
Tensor read_npy(const std::string& path);
Tensor parse_npy(std::string_view bytes);

// An array that is read once, along its first axis.
struct Rows {
  Shape shape;
  std::function<Tensor(int64_t count)> take;  // The next rows. A scalar is given whole.
};

Rows rows_of(const Tensor& tensor);
// Of a .npy file that `read` gives piece by piece.
Rows npy_rows(const std::function<size_t(std::span<std::byte>)>& read);

// A dtype that NumPy lacks is widened without loss: bfloat16 and the smaller floats to float32, and integers narrower
// than a byte to int8 or uint8.
void write_npy(FileWriter& file, const TensorView& tensor);
void write_npy(const std::string& path, const TensorView& tensor, const Readers& readers = {});

}  // namespace fractile
