#pragma once

#include "ir/evaluation.hpp"

namespace fractile {

// std::complex would check each product for infinities.
struct Complex {
  double real;
  double imaginary;

  Complex conjugate() const { return {real, -imaginary}; }
  friend Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
  friend Complex operator-(Complex a, Complex b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
  friend Complex operator*(Complex a, double b) { return {a.real * b, a.imaginary * b}; }
  friend Complex operator*(Complex a, Complex b) {
    return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
  }
};

// The forward Fourier transform of any positive length, in O(n log n). It lives in an evaluation's scratch memory.
class Fft {
 public:
  // With `is_real` the signals must have no imaginary parts. That halves the work for an even length.
  Fft(Evaluation& tensors, int64_t length, bool is_real);

  // Where the caller writes a signal, and finds its spectrum after transform().
  std::span<Complex> values() const { return values_; }
  void transform() const;

 private:
  void transform_pairs() const;
  void transform_complex(std::span<Complex> values) const;
  void transform_smooth(std::span<Complex> values) const;

  std::span<Complex> values_;
  bool is_real_;
  std::span<Complex> real_roots_;  // Empty unless pairs of real samples are taken as one complex one.
  // These three are empty unless the length has a large prime factor. Bluestein's identity then makes the transform a
  // convolution with a chirp, which is taken at a power of two.
  std::span<Complex> chirp_;
  std::span<Complex> chirp_spectrum_;
  std::span<Complex> padded_;
  std::span<Complex> roots_;
  std::span<Complex> spare_;
};

}  // namespace fractile
