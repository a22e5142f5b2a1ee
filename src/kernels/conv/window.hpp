#pragma once

#include "kernels/conv/method.hpp"

namespace fractile::kernels {

// A box of an image. Its rows and columns may reach outside, where the image is zero.
struct Window {
  Range rows;
  Range columns;
  Range channels;
};

// Copies a window to [row][column][channel], with rows `pitch` floats apart.
using CopyWindow = void (*)(const float* image, const ImageForm& form, const Window& window, float* to, int64_t pitch);

CopyWindow window_copier();

}  // namespace fractile::kernels
