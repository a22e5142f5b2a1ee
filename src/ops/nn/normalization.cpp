#include "ops/nn/normalization.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/composer.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"

namespace fractile {
namespace {

struct Moments {
  double mean = 0;
  double variance = 0;

  double inverse_deviation(double epsilon) const { return 1 / std::sqrt(variance + epsilon); }
};

constexpr DType kWide = DType::kFloat64;

// In several chains, which do not wait for each other.
template <class Term>
double sum_of(const double* x, int64_t length, Term term) {
  std::array<double, 8> chains{};
  int64_t i = 0;
  for (; i + std::ssize(chains) <= length; i += std::ssize(chains)) {
#pragma GCC unroll 1
    for (size_t c = 0; c < chains.size(); ++c) chains[c] += term(x[i + c]);
  }
  for (; i < length; ++i) chains[0] += term(x[i]);
  return std::accumulate(chains.begin(), chains.end(), 0.0);
}

// average(term) gives the mean of a term over the elements.
template <class Average>
Moments moments_by(Average average) {
  double mean = average([](double value) { return value; });
  // The second pass takes out the first one's rounding, so that equal elements have their own value as their mean.
  if (std::isfinite(mean)) mean += average([mean](double value) { return value - mean; });
  return {mean, average([mean](double value) { return (value - mean) * (value - mean); })};
}

Moments moments_of(const double* x, int64_t length) {
  return moments_by([&](auto term) { return sum_of(x, length, term) / static_cast<double>(length); });
}

// Over the whole batch of [N, C, ...].
Moments channel_moments(const TensorView& x, int64_t channel) {
  const int64_t plane_size = x.shape.product(2);
  return moments_by([&](auto term) {
    double sum = 0;
    for (int64_t plane = channel * plane_size; plane < x.size(); plane += x.shape.product(1)) {
      for_each_run({plane_size}, {}, [&](const Run& run) {
        Chunk<double> chunk;
        load_chunk(x, {plane + run.start}, run.length, chunk);
        sum += sum_of(chunk.data(), run.length, term);
      });
    }
    return sum / static_cast<double>(x.shape[0] * plane_size);
  });
}

void standardize(const double* x, double* y, int64_t length, double mean, double factor, double bias = 0) {
  for (int64_t i = 0; i < length; ++i) y[i] = (x[i] - mean) * factor + bias;
}

// A scale or a bias, which broadcasts to input 0, or is absent.
class Parameter {
 public:
  Parameter(Evaluation& tensors, size_t input) : values_(tensors.read<double>(input)), shape_(tensors.input(0).shape) {
    if (values_.empty()) return;
    const Shape& own = tensors.input(input).shape;
    strides_ = broadcast_strides(own, dense_strides(own), shape_.size());
  }

  // y = combine(y, parameter) for `length` elements from element `first` on, which are whole rows.
  template <class Combine>
  void apply(int64_t first, int64_t length, double* y, Combine combine) const {
    const int64_t width = shape_.back();
    for (int64_t done = 0; !values_.empty() && done < length; done += width, y += width) {
      const double* row = values_.data();
      int64_t rest = first + done;
      for (size_t axis = shape_.size(); std::ssize(values_) != strides_.back() * width && axis-- > 0;
           rest /= shape_[axis])
        row += rest % shape_[axis] * strides_[axis];
      for (int64_t i = 0; strides_.back() == 0 && i < width; ++i) y[i] = combine(y[i], *row);
      for (int64_t i = 0; strides_.back() != 0 && i < width; ++i) y[i] = combine(y[i], row[i]);
    }
  }

 private:
  std::span<const double> values_;
  const Shape& shape_;
  Shape strides_;
};

void require_floats(const Inference& facts) {
  for (size_t input = 0; input < facts.input_count(); ++input) require_float(facts, input);
}

// Checks a normalisation over trailing axes, and gives the first of them.
size_t require_trailing(const Inference& facts, int64_t axis) {
  require_floats(facts);
  for (size_t input = 1; input < facts.input_count(); ++input) {
    if (!facts.has(input) || !facts.fact(input).shape) continue;
    require_broadcastable(facts.shape(input), facts.shape(0), input == 1 ? "the scale" : "the bias");
  }
  return resolve_axis(axis, facts.rank(0));
}

// Checks that every input after X has one element per channel.
void require_per_channel(const Inference& facts, size_t least_rank) {
  require_floats(facts);
  const Dims& x = facts.shape(0);
  if (x.size() < least_rank) {
    throw invalid_model("input 0 must have at least {} axes, but is {}", least_rank, facts.fact(0));
  }
  for (size_t input = 1; input < facts.input_count(); ++input) {
    unify(facts.shape_of_rank(input, 1)[0], x.size() > 1 ? x[1] : 1, "a parameter's length and the channels");
  }
}

// An instance normalisation in which each group of channels is one plane.
struct GroupNormalization : Composite<"GroupNormalization", 3, 3> {
  int64_t num_groups = 1;
  float epsilon = 1e-5F;
  bool per_group = false;  // The scale and the bias are per group, as they were before opset 21.

  void attributes(AttributeVisitor& visit) override {
    visit.required("num_groups", num_groups);
    visit("epsilon", epsilon);
    visit("per_group", per_group);
    visit.ignore("stash_type");
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = inputs[0];
    if (x->rank() < 2) throw invalid_model("input 0 must have at least 2 axes, but is {}", x->fact);
    const Dim& channels = x->shape()[1];
    if (num_groups < 1 || (channels.is_constant() && channels.value() % num_groups != 0)) {
      throw invalid_model("{} channels do not divide into {} groups", channels, num_groups);
    }
    Value* groups = make.ints({num_groups});
    Value* grouped = make.reshape_to(
        x, {make.extent(x, 0), groups, make("Div", {make.extent(x, 1), groups}), make.extents(x, 2, limits::kRank)});
    const auto parameter = [&](size_t input, double neutral) {
      return per_group ? inputs[input] : make("Expand", {make.like(x, neutral), groups});
    };
    Value* y = make("InstanceNormalization", {grouped, parameter(1, 1), parameter(2, 0)}, {{"epsilon", epsilon}});
    y = make.shaped_as(y, x);
    if (per_group) return {y};
    const Values column = {make.extent(x, 1), make.ints(std::vector<int64_t>(x->rank() - 2, 1))};
    return {make.plus(make("Mul", {y, make.reshape_to(inputs[1], column)}), make.reshape_to(inputs[2], column))};
  }
};

// (X - mean) / (deviation + epsilon) over any axes.
struct MeanVarianceNormalization : Composite<"MeanVarianceNormalization", 1, 1> {
  std::vector<int64_t> axes = {0, 2, 3};
  float epsilon = 1e-9F;

  void attributes(AttributeVisitor& visit) override {
    visit("axes", axes);
    visit("epsilon", epsilon);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const DType dtype = inputs[0]->dtype();
    if (!is_float(dtype)) throw invalid_model("input 0 must hold floats, but is {}", inputs[0]->fact);
    Value* x = make.cast(inputs[0], dtype == DType::kFloat64 ? dtype : DType::kFloat32);
    Value* centered = subtract_mean(make.builder(), x, make.ints(axes));
    Value* deviation = make("Sqrt", {make("ReduceMean", {make("Mul", {centered, centered}), make.ints(axes)})});
    return {make.cast(make("Div", {centered, make.plus(deviation, make.like(x, epsilon))}), dtype)};
  }
};

// X over its Lp norm along one axis, and zero where that is zero.
struct LpNormalization : Named<"LpNormalization", Threaded> {
  int64_t axis = -1;
  int64_t p = 2;

  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit("p", p);
  }

  void infer(Inference& facts) const override {
    require_float(facts, 0);
    if (p != 1 && p != 2) throw invalid_model("attribute \"p\" must be 1 or 2, but is {}", p);
    resolve_axis(axis, facts.rank(0));
    facts.set(0, facts.dtype(0), facts.shape(0));
  }

  double norm_of(const double* x, int64_t extent) const {
    if (p == 1) return sum_of(x, extent, [](double value) { return std::abs(value); });
    return std::sqrt(sum_of(x, extent, [](double value) { return value * value; }));
  }

  void normalize(const double* x, double* y, int64_t extent) const {
    double norm = norm_of(x, extent);
    if (!(norm > 1e-140 && norm < 1e140)) {
      // In units of the largest element, no square overflows or vanishes.
      double unit = 0;
      for (int64_t i = 0; i < extent; ++i) unit = std::max(unit, std::abs(x[i]));
      if (unit == 0 || std::isinf(unit)) unit = 1;
      for (int64_t i = 0; i < extent; ++i) y[i] = x[i] / unit;
      norm = norm_of(x = y, extent);
    }
    if (norm == 0) return static_cast<void>(std::fill_n(y, extent, 0));
    const double factor = 1 / norm;
    for (int64_t i = 0; i < extent; ++i) y[i] = x[i] * factor;
  }

  void evaluate(Evaluation& tensors, Threads threads) const override {
    const AxisSplit split(tensors.input(0).shape, resolve_axis(axis, tensors.input(0).rank()));
    for_each_line(tensors, threads, split, {kWide, kWide},
                  [&](const Line& line) { normalize(line.x<double>(), line.y<double>(), split.extent); });
  }
};

// Local response normalisation, over `size` neighbouring channels.
struct Lrn : Named<"LRN", Threaded> {
  float alpha = 1e-4F;
  float beta = 0.75F;
  float bias = 1;
  int64_t size = 1;

  void attributes(AttributeVisitor& visit) override {
    visit("alpha", alpha);
    visit("beta", beta);
    visit("bias", bias);
    visit.required("size", size);
  }

  void infer(Inference& facts) const override {
    if (size < 1) throw invalid_model("attribute \"size\" must be at least 1, but is {}", size);
    require_per_channel(facts, 2);
    facts.set(0, facts.dtype(0), facts.shape(0));
  }

  void normalize(const double* x, double* y, int64_t channels) const {
    std::fill_n(y, channels, 0);
    for (int64_t shift = -std::min((size - 1) / 2, channels); shift <= std::min(size / 2, channels); ++shift) {
      for (int64_t i = std::max<int64_t>(-shift, 0); i < std::min(channels, channels - shift); ++i)
        y[i] += x[i + shift] * x[i + shift];
    }
    const auto divide_by = [&, least = bias, factor = alpha / static_cast<double>(size)](auto power) {
      for (int64_t i = 0; i < channels; ++i) y[i] = x[i] / power(least + factor * y[i]);
    };
    // The usual powers are roots, which take a fraction of the time.
    if (beta == 0.75F) return divide_by([](double sum) { return std::sqrt(sum * std::sqrt(sum)); });
    if (beta == 0.5F) return divide_by([](double sum) { return std::sqrt(sum); });
    divide_by([this](double sum) { return std::pow(sum, beta); });
  }

  void evaluate(Evaluation& tensors, Threads threads) const override {
    const AxisSplit split(tensors.input(0).shape, 1);
    for_each_line(tensors, threads, split, {kWide, kWide},
                  [&](const Line& line) { normalize(line.x<double>(), line.y<double>(), split.extent); });
  }
};

}  // namespace

Value* subtract_mean(Builder& builder, Value* x, Value* axes) {
  Value* near_zero = builder.add("Sub", {x, builder.add("ReduceMax", {x, axes})});
  return builder.add("Sub", {near_zero, builder.add("ReduceMean", {near_zero, axes})});
}

void LayerNormalization::attributes(AttributeVisitor& visit) {
  visit("axis", axis);
  visit("epsilon", epsilon);
  visit("stash_type", stash_type);
}

void LayerNormalization::infer(Inference& facts) const {
  if (!is_float(stash_type)) throw invalid_model("attribute \"stash_type\" must name a float type");
  for (size_t output : {1, 2}) facts.set_dtype(output, stash_type);
  const size_t first_axis = require_trailing(facts, axis);
  Dims shape = facts.shape(0);
  facts.set(0, facts.dtype(0), shape);
  std::fill(shape.begin() + static_cast<int64_t>(first_axis), shape.end(), 1);
  for (size_t output : {1, 2}) facts.set(output, stash_type, shape);
}

void LayerNormalization::evaluate(Evaluation& tensors, Threads threads) const {
  const Shape& shape = tensors.input(0).shape;
  const AxisSplit split = trailing_lines(shape, resolve_axis(axis, shape.size()));
  const Parameter scale(tensors, 1);
  const Parameter bias(tensors, 2);
  for_each_line(tensors, threads, split, {kWide, kWide, kWide, kWide}, [&](const Line& line) {
    const Moments moments = moments_of(line.x<double>(), split.extent);
    standardize(line.x<double>(), line.y<double>(), split.extent, moments.mean, moments.inverse_deviation(epsilon));
    scale.apply(line.index * split.extent, split.extent, line.y<double>(), std::multiplies());
    bias.apply(line.index * split.extent, split.extent, line.y<double>(), std::plus());
    if (auto* mean = line.y<double>(1)) *mean = moments.mean;
    if (auto* inverse_deviation = line.y<double>(2)) *inverse_deviation = moments.inverse_deviation(epsilon);
  });
}

void RMSNormalization::attributes(AttributeVisitor& visit) {
  visit("axis", axis);
  visit("epsilon", epsilon);
  visit.ignore("stash_type");
}

void RMSNormalization::infer(Inference& facts) const {
  facts.set_dtype(0, facts.dtype(1));
  require_trailing(facts, axis);
  facts.set(0, facts.dtype(1), facts.shape(0));
}

void RMSNormalization::evaluate(Evaluation& tensors, Threads threads) const {
  const Shape& shape = tensors.input(0).shape;
  const AxisSplit split = trailing_lines(shape, resolve_axis(axis, shape.size()));
  const Parameter scale(tensors, 1);
  for_each_line(tensors, threads, split, {kWide, kWide}, [&](const Line& line) {
    const double sum = sum_of(line.x<double>(), split.extent, [](double value) { return value * value; });
    standardize(line.x<double>(), line.y<double>(), split.extent, 0,
                1 / std::sqrt(sum / static_cast<double>(split.extent) + epsilon));
    scale.apply(line.index * split.extent, split.extent, line.y<double>(), std::multiplies());
  });
}

void InstanceNormalization::infer(Inference& facts) const {
  require_per_channel(facts, 2);
  facts.set(0, facts.dtype(0), facts.shape(0));
}

void InstanceNormalization::evaluate(Evaluation& tensors, Threads threads) const {
  const AxisSplit split = trailing_lines(tensors.input(0).shape, 2);
  const auto scale = tensors.read<double>(1);
  const auto bias = tensors.read<double>(2);
  for_each_line(tensors, threads, split, {kWide, kWide}, [&](const Line& line) {
    const int64_t channel = line.index % std::ssize(scale);
    const Moments moments = moments_of(line.x<double>(), split.extent);
    const double factor = scale[channel] * moments.inverse_deviation(epsilon);
    standardize(line.x<double>(), line.y<double>(), split.extent, moments.mean, factor, bias[channel]);
  });
}

void BatchNormalization::attributes(AttributeVisitor& visit) {
  visit("epsilon", epsilon);
  visit("momentum", momentum);
  visit("training_mode", training_mode);
}

void BatchNormalization::infer(Inference& facts) const {
  facts.set(1, facts.dtype(3), facts.shape_of_rank(3, 1));
  facts.set(2, facts.dtype(4), facts.shape_of_rank(4, 1));
  require_per_channel(facts, 1);
  facts.set(0, facts.dtype(0), facts.shape(0));
}

void BatchNormalization::evaluate(Evaluation& tensors, Threads threads) const {
  const auto scale = tensors.read<double>(1);
  const auto bias = tensors.read<double>(2);
  const auto mean = tensors.read<double>(3);
  const auto variance = tensors.read<double>(4);
  const auto running_mean = tensors.write<double>(1);
  const auto running_variance = tensors.write<double>(2);
  const auto blend = [this](double running, double current) { return running * momentum + current * (1.0 - momentum); };
  const int64_t channels = std::ssize(scale);
  const auto means = tensors.scratch<double>(channels);
  const auto factors = tensors.scratch<double>(channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const Moments moments =
        training_mode ? channel_moments(tensors.input(0), channel) : Moments{mean[channel], variance[channel]};
    if (!running_mean.empty()) running_mean[channel] = blend(mean[channel], moments.mean);
    if (!running_variance.empty()) running_variance[channel] = blend(variance[channel], moments.variance);
    means[channel] = moments.mean;
    factors[channel] = scale[channel] * moments.inverse_deviation(epsilon);
  }
  const AxisSplit split = trailing_lines(tensors.input(0).shape, 2);
  for_each_line(tensors, threads, split, {kWide, kWide}, [&](const Line& line) {
    const int64_t channel = line.index % channels;
    standardize(line.x<double>(), line.y<double>(), split.extent, means[channel], factors[channel], bias[channel]);
  });
}

void register_normalization_ops(OpRegistry& registry) {
  registry.add<LayerNormalization, RMSNormalization, InstanceNormalization, BatchNormalization, GroupNormalization,
               MeanVarianceNormalization, LpNormalization, Lrn>();
}

}  // namespace fractile
