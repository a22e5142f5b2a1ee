#pragma once

#include "kernels/conv/method.hpp"
#include "kernels/integer/codes.hpp"

// Copies the codes that some windows of a convolution cover, with their padding.
namespace fractile::kernels {

// Some channels of one image.
struct CodeSource {
  const std::uint8_t* first;
  int64_t channels;
  std::uint8_t flip;     // Is xored with each code.
  std::uint8_t padding;  // As it is written.
};

class Windows {
 public:
  explicit Windows(const ConvProblem& problem) : problem_(problem), form_(input_form(problem)) {}

  const ImageForm& form() const { return form_; }
  // Whether the window of each output pixel is the input pixel of the same number.
  bool is_pointwise() const;
  // The positions of the input, some perhaps outside it, that these outputs read.
  static Range covered(const ConvAxis& axis, Range outputs) {
    return {outputs.begin * axis.stride - axis.pad_begin,
            (outputs.end - 1) * axis.stride - axis.pad_begin + (axis.kernel - 1) * axis.dilation + 1};
  }

  // Copies a rectangle of the input. `strides` are those of its rows and pixels in `to`, which has whole rows. The
  // padding need only be written once for all channels of one rectangle.
  void copy_grid(const CodeSource& source, Range ys, Range xs, bool pads, std::uint8_t* to,
                 const CodeBox& strides) const;
  // Writes the window of each of these output pixels as one row: [tap][channel].
  void unfold(const CodeSource& source, Range pixels, std::uint8_t* to) const;

 private:
  void unfold_run(const CodeSource& source, int64_t z, int64_t y, Range xs, std::uint8_t* to) const;

  const CodeRoutines* routines_ = &code_routines();
  ConvProblem problem_;
  ImageForm form_;
};

}  // namespace fractile::kernels
