#pragma once

#include <optional>

#include "base/tensor.hpp"

namespace fractile {

// One tensor of a dump, still in its file.
struct DumpedTensor {
  std::string node;
  std::string op;
  size_t slot = 0;
  std::string name;  // The model's. MindSpore's dumps have none, until they are matched.
  std::vector<std::string> inputs;
  bool is_output = false;
  std::string path;
  std::string layout;
  std::optional<Shape> shape;     // Of the plain tensor, where the dump says.
  std::optional<TensorView> raw;  // The type of a file that has no header.
  bool is_scores = false;         // See ScoreSlots.

  bool is_plain() const;
  Tensor load_stored() const;
  // `plain_shape` is needed for a device format whose file does not say how much of it is padding.
  Tensor load(const std::optional<Shape>& plain_shape) const;
};

struct DumpContents {
  std::vector<DumpedTensor> tensors;  // In the order in which they were made.
  bool is_mindspore = false;
};

// Reads the index of one of Fractile's dumps, or the file names of one of MindSpore's.
DumpContents list_dump(const std::string& folder);

}  // namespace fractile
