// Fourier transforms, windows and the mel filter bank. The last axis of a signal holds a real or a complex number.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/copy/strided_copy.hpp"
#include "ops/math/fft.hpp"
#include "ops/operands.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"

namespace fractile {
namespace {

void require_signal(const Inference& facts, const Dims& shape) {
  require_float(facts, 0);
  if (shape.size() < 2 || (differ(shape.back(), 1) && differ(shape.back(), 2))) {
    throw invalid_model("a signal needs a last axis of 1 (real) or 2 (complex) after another, but is {}",
                        facts.fact(0));
  }
}

void require_real(const Inference& facts, const Dims& shape) {
  if (differ(shape.back(), 1)) throw invalid_model("a one-sided spectrum needs a real signal, not {}", facts.fact(0));
}

Dim positive(const Dim& value, std::string_view what) {
  if (value.is_constant() && value.value() < 1) throw invalid_model("{} must be positive, but is {}", what, value);
  return value;
}

Dim one_side(const Dim& length) { return floor_div(length, 2) + 1; }

Complex sample(const double* at, int64_t parts) { return {at[0], parts == 2 ? at[1] : 0}; }

struct Dft : Named<"DFT"> {
  enum Input : size_t { kSignal, kLength, kAxis };
  bool inverse = false;
  bool onesided = false;

  Traits traits() const override { return {.max_inputs = 3, .shape_inputs = 0b110}; }
  void attributes(AttributeVisitor& visit) override {
    visit("inverse", inverse);
    visit("onesided", onesided);
  }

  bool gives_real() const { return inverse && onesided; }
  int64_t default_length(int64_t extent) const { return gives_real() ? 2 * (extent - 1) : extent; }

  void infer(Inference& facts) const override {
    Dims shape = facts.shape(kSignal);
    require_signal(facts, shape);
    if (onesided && !inverse) require_real(facts, shape);
    require_element_count(facts, kAxis, 1);
    const size_t axis = resolve_axis(facts.has(kAxis) ? facts.ints(kAxis).at(0) : -2, shape.size());
    if (axis == shape.size() - 1) throw invalid_model("the last axis holds the parts of a number, not the signal");
    Dim length = gives_real() ? 2 * (shape[axis] - 1) : shape[axis];
    length = positive(facts.has(kLength) ? scalar_extent(facts, kLength) : length, "the length of the transform");
    shape[axis] = onesided && !inverse ? one_side(length) : length;
    shape.back() = gives_real() ? 1 : 2;
    facts.set(0, facts.dtype(kSignal), shape);
  }

  void reference(Evaluation& tensors) const override {
    const Shape& x_shape = tensors.input(kSignal).shape;
    const Shape& y_shape = tensors.output(0).shape;
    if (y_shape.product() == 0) return;
    const size_t axis = resolve_axis(tensors.scalar<int64_t>(kAxis, -2), x_shape.size());
    const int64_t length = tensors.scalar<int64_t>(kLength, default_length(x_shape[axis]));
    const AxisSplit from(x_shape, axis);
    const AxisSplit to(y_shape, axis);
    const Fft fft(tensors, length, x_shape.back() == 1);
    const TensorView& x = tensors.input(kSignal);
    const TensorView& y = tensors.output(0);
    const int64_t parts = x_shape.back();
    const Shape read{std::min(from.extent, length), parts};
    const Shape written{to.extent, y_shape.back()};
    const kernels::StridedCopy widen(read, {x.dtype, DType::kFloat64, Overflow::kInfinity}, {from.inner, 1},
                                     {parts, 1});
    const kernels::StridedCopy narrow(written, {DType::kFloat64, y.dtype, Overflow::kInfinity}, {2, 1}, {to.inner, 1});
    const auto samples = tensors.scratch<double>(read.product());
    const std::span<Complex> values = fft.values();
    for (int64_t outer = 0; outer < from.outer; ++outer) {
      for (int64_t line = 0; line < from.inner / parts; ++line) {
        if (!samples.empty())
          widen.run(x.bytes() + (outer * from.extent * from.inner + line * parts) * size_of(x.dtype), samples.data());
        load(samples, parts, values);
        fft.transform();
        if (inverse) {  // It is the forward transform, read backwards.
          std::reverse(values.begin() + 1, values.end());
          for (Complex& value : values) value = value * (1 / static_cast<double>(length));
        }
        narrow.run(values.data(),
                   y.bytes() + (outer * to.extent * to.inner + line * y_shape.back()) * size_of(y.dtype));
      }
    }
  }

  // Cuts or pads a line to the transform's length, and completes a one-sided spectrum with its mirror image.
  void load(std::span<const double> line, int64_t parts, std::span<Complex> values) const {
    const auto length = std::ssize(values);
    for (int64_t i = 0; i < length; ++i) {
      if (gives_real() && 2 * i > length) {
        values[i] = values[length - i].conjugate();
      } else {
        values[i] = i * parts < std::ssize(line) ? sample(&line[i * parts], parts) : Complex{};
      }
    }
  }
};

struct Stft : Named<"STFT"> {
  enum Input : size_t { kSignal, kStep, kWindow, kLength };
  bool onesided = true;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 4, .shape_inputs = 0b1010}; }
  void attributes(AttributeVisitor& visit) override { visit("onesided", onesided); }

  void infer(Inference& facts) const override {
    Dims signal = facts.shape(kSignal);
    if (signal.size() == 2) signal.emplace_back(1);  // PyTorch's exporter leaves the last axis out.
    if (signal.size() != 3) throw invalid_model("the signal must have 3 axes, but is {}", facts.fact(kSignal));
    require_signal(facts, signal);
    if (onesided) require_real(facts, signal);
    require_dtype(facts, kWindow, facts.dtype(kSignal));
    Dim length = facts.has(kLength) ? scalar_extent(facts, kLength) : signal[1];
    if (facts.has(kWindow)) {
      const Dim window = facts.shape_of_rank(kWindow, 1)[0];
      length = facts.has(kLength) ? unify(length, window, "the lengths of a frame and of the window") : window;
    }
    const Dim step = positive(scalar_extent(facts, kStep), "the step between frames");
    const Dim room = signal[1] - positive(length, "the length of a frame");
    if (room.is_constant() && room.value() < 0) {
      throw invalid_model("the signal has {} samples, fewer than a frame's {}", signal[1], length);
    }
    const Dim frames = step.is_constant() ? floor_div(room, step) + 1 : Dim::unknown();
    facts.set(0, facts.dtype(kSignal), {signal[0], frames, onesided ? one_side(length) : length, 2});
  }

  void reference(Evaluation& tensors) const override {
    const Shape& x_shape = tensors.input(kSignal).shape;
    const Shape& y_shape = tensors.output(0).shape;
    if (y_shape.product() == 0) return;
    const int64_t parts = x_shape.product(2);
    const auto window = tensors.read<double>(kWindow);
    const auto step = tensors.scalar<int64_t>(kStep);
    const auto length = tensors.scalar<int64_t>(kLength, window.empty() ? x_shape[1] : std::ssize(window));
    const Fft fft(tensors, length, parts == 1);
    const TensorView& x = tensors.input(kSignal);
    const TensorView& y = tensors.output(0);
    const auto samples = tensors.scratch<double>(length * parts);
    for (int64_t frame = 0; frame < y_shape.product(0, 2); ++frame) {
      const int64_t first = (frame / y_shape[1] * x_shape[1] + frame % y_shape[1] * step) * parts;
      convert_run(x.dtype, x.bytes() + first * size_of(x.dtype), DType::kFloat64, samples.data(), length * parts);
      for (int64_t i = 0; i < length; ++i) {
        fft.values()[i] = sample(&samples[i * parts], parts) * (window.empty() ? 1 : window[i]);
      }
      fft.transform();
      convert_run(DType::kFloat64, fft.values().data(), y.dtype, y.bytes() + frame * 2 * y_shape[2] * size_of(y.dtype),
                  2 * y_shape[2]);
    }
  }
};

void require_numbers(DType dtype) {
  if (!is_float(dtype) && !is_integer(dtype)) throw invalid_model("it cannot give {}", dtype);
}

// alpha - beta * cos(t) + gamma * cos(2 t), over one turn.
struct CosineWindow : Op {
  static constexpr std::string_view kHamming = "HammingWindow";
  std::string_view op_name;
  float alpha;
  float beta;
  float gamma;
  bool periodic = true;
  DType dtype = DType::kFloat32;

  CosineWindow(std::string_view name, float alpha, float beta, float gamma)
      : op_name(name), alpha(alpha), beta(beta), gamma(gamma) {}
  std::string_view name() const override { return op_name; }
  Traits traits() const override { return {.shape_inputs = 0b1}; }
  void attributes(AttributeVisitor& visit) override {
    visit("periodic", periodic);
    visit("output_datatype", dtype);
    if (op_name != kHamming) return;
    visit("alpha", alpha);
    visit("beta", beta);
  }

  void infer(Inference& facts) const override {
    require_numbers(dtype);
    facts.set_dtype(0, dtype);
    facts.set(0, dtype, {scalar_extent(facts, 0)});
  }

  void reference(Evaluation& tensors) const override {
    const auto y = tensors.write<double>(0);
    const double step = 2 * std::numbers::pi / (static_cast<double>(y.size()) - (periodic ? 0 : 1));
    for (size_t i = 0; i < y.size(); ++i) {
      const double angle = step * static_cast<double>(i);
      y[i] = alpha - beta * std::cos(angle) + gamma * std::cos(2 * angle);
    }
  }
};

// Triangles with corners at whole bins, as [bins, bands].
struct MelWeightMatrix : Named<"MelWeightMatrix"> {
  enum Input : size_t { kBands, kDftLength, kSampleRate, kLowHertz, kHighHertz };
  DType dtype = DType::kFloat32;

  Traits traits() const override { return {.min_inputs = 5, .max_inputs = 5, .shape_inputs = 0b11}; }
  void attributes(AttributeVisitor& visit) override { visit("output_datatype", dtype); }

  void infer(Inference& facts) const override {
    require_numbers(dtype);
    for (size_t input : {kSampleRate, kLowHertz, kHighHertz}) require_element_count(facts, input, 1);
    facts.set_dtype(0, dtype);
    facts.set(0, dtype, {one_side(scalar_extent(facts, kDftLength)), scalar_extent(facts, kBands)});
  }

  void reference(Evaluation& tensors) const override {
    const int64_t bins = tensors.output(0).shape[0];
    const int64_t bands = tensors.output(0).shape[1];
    const auto rate = tensors.scalar<double>(kSampleRate);
    const auto low = tensors.scalar<double>(kLowHertz);
    const auto high = tensors.scalar<double>(kHighHertz);
    const double bins_per_hertz = (tensors.scalar<double>(kDftLength) + 1) / rate;
    if (!(rate > 0 && low >= 0 && low <= high && high * bins_per_hertz < static_cast<double>(bins + 1))) {
      throw invalid_argument("{} Hz to {} Hz is not a part of the spectrum at {} samples a second", low, high, rate);
    }
    // The mel scale is a multiple of log(1 + hertz / 700).
    const double step = (std::log1p(high / 700) - std::log1p(low / 700)) / static_cast<double>(bands + 2);
    const auto corner = [&](int64_t index) {
      const double hertz = low + (700 + low) * std::expm1(step * static_cast<double>(index));
      return std::floor(hertz * bins_per_hertz);
    };
    const auto y = tensors.write<double>(0);
    for (int64_t band = 0; band < bands; ++band) {
      const double peak = corner(band + 1);
      const double rise = peak - corner(band);
      const double fall = corner(band + 2) - peak;
      for (int64_t bin = 0; bin < bins; ++bin) {
        const double distance = static_cast<double>(bin) - peak;
        y[bin * bands + band] =
            distance == 0 ? 1 : std::max(0.0, 1 - std::abs(distance) / (distance < 0 ? rise : fall));
      }
    }
  }
};

}  // namespace

void register_signal_ops(OpRegistry& registry) {
  registry.add<Dft, Stft, MelWeightMatrix>();
  for (const CosineWindow& op :
       {CosineWindow("HannWindow", 0.5F, 0.5F, 0), CosineWindow("BlackmanWindow", 0.42F, 0.5F, 0.08F),
        CosineWindow(CosineWindow::kHamming, 0.54F, 0.46F, 0)}) {
    registry.add_prototype(op);
  }
}

}  // namespace fractile
