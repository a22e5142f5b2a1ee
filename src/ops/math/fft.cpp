#include "ops/math/fft.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace fractile {
namespace {

// Past this, a pass that is quadratic in its radix costs more than a convolution.
constexpr int64_t kLargestRadix = 31;

// exp(-2 pi i k / n) for 0 <= k < n, exact at the quarter turns.
Complex root(int64_t k, int64_t n) {
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
  constexpr Complex kQuarters[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
  return Complex{std::cos(angle), -std::sin(angle)} * kQuarters[4 * k / n];
}

std::span<Complex> first_roots(Evaluation& tensors, int64_t count, int64_t n) {
  const auto roots = tensors.scratch<Complex>(count);
  for (int64_t k = 0; k < count; ++k) roots[k] = root(k, n);
  return roots;
}

// 0 if the length has no small factor.
int64_t next_radix(int64_t length) {
  if (length % 4 == 0) return 4;
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    if (length % radix == 0) return radix;
  }
  return 0;
}

bool is_smooth(int64_t length) {
  while (const int64_t radix = next_radix(length)) length /= radix;
  return length == 1;
}

// The transform of `radix` values that are `step` apart, which is also the step of its roots among `roots`.
void butterfly(int64_t radix, const Complex* x, int64_t step, const Complex* roots, Complex* y) {
  if (radix == 4) {
    const Complex even_sum = x[0] + x[2 * step];
    const Complex even_difference = x[0] - x[2 * step];
    const Complex odd_sum = x[step] + x[3 * step];
    const Complex odd_difference = x[step] - x[3 * step];
    const Complex turned{odd_difference.imaginary, -odd_difference.real};
    y[0] = even_sum + odd_sum;
    y[1] = even_difference + turned;
    y[2] = even_sum - odd_sum;
    y[3] = even_difference - turned;
    return;
  }
  for (int64_t k = 0; k < radix; ++k) {
    Complex sum = x[0];
    for (int64_t r = 1, power = k; r < radix; ++r, power += power + k < radix ? k : k - radix) {
      sum = sum + x[r * step] * roots[power * step];
    }
    y[k] = sum;
  }
}

// A real signal's first and middle bins are real, so a negative one lies on the cut of atan2. PyTorch gives it the
// phase pi, on which models are trained, but its exporters spell atan2 so that it gives -pi unless the imaginary part
// is positive. At most lengths ONNX Runtime's rounding errors decide that. This stays far below the rounding of a
// double.
void lift_off_branch_cut(Complex& bin) {
  if (bin.real < 0 && std::isfinite(bin.real)) bin.imaginary = bin.real * -0x1p-60;
}

}  // namespace

Fft::Fft(Evaluation& tensors, int64_t length, bool is_real)
    : values_(tensors.scratch<Complex>(length)), is_real_(is_real) {
  if (is_real && length % 2 == 0) {
    real_roots_ = first_roots(tensors, length / 2, length);
    length /= 2;
  }
  const auto smooth_length =
      is_smooth(length) ? length : static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * length - 1)));
  roots_ = first_roots(tensors, smooth_length, smooth_length);
  spare_ = tensors.scratch<Complex>(smooth_length);
  if (smooth_length == length) return;

  chirp_ = tensors.scratch<Complex>(length);
  chirp_spectrum_ = tensors.scratch<Complex>(smooth_length);
  padded_ = tensors.scratch<Complex>(smooth_length);
  std::ranges::fill(chirp_spectrum_, Complex{});
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), ++k) {
    chirp_[k] = root(square, 2 * length);
    chirp_spectrum_[k] = chirp_[k].conjugate() * (1 / static_cast<double>(smooth_length));
    chirp_spectrum_[(smooth_length - k) % smooth_length] = chirp_spectrum_[k];
  }
  transform_smooth(chirp_spectrum_);
}

void Fft::transform() const {
  real_roots_.empty() ? transform_complex(values_) : transform_pairs();
  // At a power of two, ONNX Runtime's first bin is exactly real too.
  if (!is_real_ || std::has_single_bit(values_.size())) return;
  lift_off_branch_cut(values_[0]);
  if (values_.size() % 2 == 0) lift_off_branch_cut(values_[values_.size() / 2]);
}

void Fft::transform_pairs() const {
  const size_t half = real_roots_.size();
  for (size_t i = 0; i < half; ++i) values_[i] = {values_[2 * i].real, values_[2 * i + 1].real};
  transform_complex(values_.first(half));
  // The spectra of the even and the odd samples are the two symmetric parts of what that gave.
  const auto combine = [&](size_t k, Complex at, Complex mirrored) {
    const Complex even = (at + mirrored.conjugate()) * 0.5;
    const Complex odd = (at - mirrored.conjugate()) * Complex{0, -0.5} * real_roots_[k];
    values_[k] = even + odd;
    values_[k + half] = even - odd;
  };
  for (size_t k = 0; 2 * k <= half; ++k) {
    const size_t mirror = k == 0 ? 0 : half - k;
    const Complex a = values_[k];
    const Complex b = values_[mirror];
    combine(k, a, b);
    combine(mirror, b, a);
  }
}

void Fft::transform_complex(std::span<Complex> values) const {
  if (chirp_.empty()) return transform_smooth(values);
  for (size_t i = 0; i < padded_.size(); ++i) padded_[i] = i < values.size() ? values[i] * chirp_[i] : Complex{};
  transform_smooth(padded_);
  // The inverse transform is the forward one between two conjugations.
  for (size_t i = 0; i < padded_.size(); ++i) padded_[i] = (padded_[i] * chirp_spectrum_[i]).conjugate();
  transform_smooth(padded_);
  for (size_t i = 0; i < values.size(); ++i) values[i] = padded_[i].conjugate() * chirp_[i];
}

// Stockham's passes, from one buffer to the other, leave the spectrum in order.
void Fft::transform_smooth(std::span<Complex> values) const {
  const auto length = std::ssize(values);
  Complex* from = values.data();
  Complex* to = spare_.data();
  for (int64_t stride = 1; stride < length; std::swap(from, to)) {
    const int64_t radix = next_radix(length / stride);
    const int64_t step = length / radix;
    for (int64_t first = 0; first < step; first += stride) {
      for (int64_t i = 0; i < stride; ++i) {
        Complex sums[kLargestRadix];
        butterfly(radix, from + first + i, step, roots_.data(), sums);
        for (int64_t k = 0; k < radix; ++k) to[radix * first + k * stride + i] = sums[k] * roots_[first * k];
      }
    }
    stride *= radix;
  }
  if (from != values.data()) std::copy_n(from, length, values.data());
}

}  // namespace fractile
