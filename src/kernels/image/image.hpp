#pragma once

#include <algorithm>

#include "base/shape.hpp"

namespace fractile::kernels {

// Where the elements of a batch of images lie: [batch, blocks, height, width, block], with strides in elements.
// A block of 1 channel is NCHW, one of all the channels is NHWC, and those between are NC1HWC0, padded with zeros.
struct Image {
  int64_t batch = 1;
  int64_t channels = 0;
  int64_t height = 1;
  int64_t width = 1;
  int64_t block = 1;
  int64_t batch_stride = 0;
  int64_t block_stride = 0;
  int64_t pixel_stride = 1;  // Rows follow each other without a gap.

  static Image dense(int64_t batch, int64_t channels, int64_t height, int64_t width, int64_t block) {
    block = std::max<int64_t>(block, 1);
    const int64_t plane = height * width * block;
    return {batch, channels, height, width, block, ceil_div(channels, block) * plane, plane, block};
  }

  bool is_planar() const { return block == 1 && pixel_stride == 1; }
  int64_t blocks() const { return ceil_div(channels, block); }
  int64_t pixels() const { return height * width; }
  int64_t row_stride() const { return width * pixel_stride; }
  int64_t size() const { return planes() * pixels() * block; }
  // A plane is one block of one image.
  int64_t planes() const { return batch * blocks(); }
  int64_t plane_offset(int64_t plane) const {
    return plane / blocks() * batch_stride + plane % blocks() * block_stride;
  }
  int64_t plane_channels(int64_t plane) const { return std::min(block, channels - plane % blocks() * block); }
};

// Calls body(plane, first_row, end_row) over rows [begin, end) of all the planes, stacked.
template <class Body>
void for_plane_rows(const Image& image, int64_t begin, int64_t end, const Body& body) {
  for (int64_t plane = begin / image.height; plane * image.height < end; ++plane) {
    const int64_t top = plane * image.height;
    body(plane, std::max<int64_t>(begin - top, 0), std::min(end - top, image.height));
  }
}

}  // namespace fractile::kernels
