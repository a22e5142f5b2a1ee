#include "ops/nn/normalization.hpp"

#include <algorithm>
#include <cmath>

#include "ops/composer.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

struct Moments {
  double mean = 0;
  double variance = 0;

  double inverse_deviation(double epsilon) const { return 1 / std::sqrt(variance + epsilon); }
};

// Of `runs` runs of `length` elements that begin `stride` apart.
Moments moments_of(const double* x, int64_t length, int64_t runs = 1, int64_t stride = 0) {
  const auto average = [&](auto term) {
    double sum = 0;
    for (int64_t run = 0; length > 0 && run < runs; ++run) {
      for (int64_t i = 0; i < length; ++i) sum += term(x[run * stride + i]);
    }
    return sum / static_cast<double>(length * runs);
  };
  double mean = average([](double value) { return value; });
  // The second pass takes out the first one's rounding, so that equal elements have their own value as their mean.
  if (std::isfinite(mean)) mean += average([mean](double value) { return value - mean; });
  return {mean, average([mean](double value) { return (value - mean) * (value - mean); })};
}

void standardize(const double* x, double* y, int64_t length, double mean, double factor, double bias = 0) {
  for (int64_t i = 0; i < length; ++i) y[i] = (x[i] - mean) * factor + bias;
}

// y = combine(y, operand), where the operand is an input that broadcasts to output 0, or is absent.
template <class Combine>
void apply_broadcast(Evaluation& tensors, size_t input, std::span<double> y, Combine combine) {
  if (!tensors.has(input) || y.empty()) return;
  const Shape& shape = tensors.output(0).shape;
  const Shape& operand_shape = tensors.input(input).shape;
  const Shape strides = broadcast_strides(operand_shape, dense_strides(operand_shape), shape.size());
  const Shape rows = shape.slice(0, shape.size() - 1);
  const double* operand = tensors.read<double>(input).data();
  double* row = y.data();
  Shape index = Shape::filled(rows.size(), 0);
  do {
    const double* values = operand + offset_of(index, strides);
    for (int64_t i = 0; i < shape.back(); ++i) row[i] = combine(row[i], values[i * strides.back()]);
    row += shape.back();
  } while (next_index(index, rows));
}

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
struct LpNormalization : Named<"LpNormalization"> {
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

  void normalize(const double* x, double* y, int64_t extent, int64_t stride) const {
    // In units of the largest element, no square overflows or vanishes.
    double unit = 0;
    for (int64_t i = 0; i < extent; ++i) unit = std::max(unit, std::abs(x[i * stride]));
    if (unit == 0 || std::isinf(unit)) unit = 1;
    double sum = 0;
    for (int64_t i = 0; i < extent; ++i) {
      const double scaled = std::abs(x[i * stride]) / unit;
      sum += p == 1 ? scaled : scaled * scaled;
    }
    const double norm = p == 1 ? sum : std::sqrt(sum);
    for (int64_t i = 0; i < extent; ++i) y[i * stride] = norm == 0 ? 0 : x[i * stride] / unit / norm;
  }

  void reference(Evaluation& tensors) const override {
    const AxisSplit split(tensors.input(0).shape, resolve_axis(axis, tensors.input(0).rank()));
    const auto x = tensors.read<double>(0);
    const auto y = tensors.write<double>(0);
    for (int64_t block = 0; block < std::ssize(y); block += split.extent * split.inner) {
      for (int64_t i = block; i < block + split.inner; ++i) normalize(&x[i], &y[i], split.extent, split.inner);
    }
  }
};

// Local response normalisation, over `size` neighbouring channels.
struct Lrn : Named<"LRN"> {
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

  void reference(Evaluation& tensors) const override {
    const AxisSplit split(tensors.input(0).shape, 1);
    const auto x = tensors.read<double>(0);
    const auto y = tensors.write<double>(0);
    for (int64_t start = 0; start < std::ssize(y); start += split.inner) {
      const int64_t channel = start / split.inner % split.extent;
      const int64_t before = std::min(channel, (size - 1) / 2);
      const int64_t after = std::min(split.extent - 1 - channel, size / 2);
      for (int64_t i = start; i < start + split.inner; ++i) {
        double sum = 0;
        for (int64_t j = i - before * split.inner; j <= i + after * split.inner; j += split.inner) sum += x[j] * x[j];
        y[i] = x[i] / std::pow(bias + alpha * sum / static_cast<double>(size), beta);
      }
    }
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

void LayerNormalization::reference(Evaluation& tensors) const {
  const Shape& shape = tensors.input(0).shape;
  const size_t first_axis = resolve_axis(axis, shape.size());
  const int64_t length = shape.product(first_axis);
  const double* x = tensors.read<double>(0).data();
  const auto y = tensors.write<double>(0);
  const auto means = tensors.write<double>(1);
  const auto inverse_deviations = tensors.write<double>(2);
  const int64_t rows = y.empty() && means.empty() ? 0 : shape.product(0, first_axis);
  for (int64_t row = 0; row < rows; ++row) {
    const Moments moments = moments_of(x + row * length, length);
    standardize(x + row * length, y.data() + row * length, length, moments.mean, moments.inverse_deviation(epsilon));
    if (!means.empty()) means[row] = moments.mean;
    if (!inverse_deviations.empty()) inverse_deviations[row] = moments.inverse_deviation(epsilon);
  }
  apply_broadcast(tensors, 1, y, std::multiplies());
  apply_broadcast(tensors, 2, y, std::plus());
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

void RMSNormalization::reference(Evaluation& tensors) const {
  const int64_t length = tensors.input(0).shape.product(resolve_axis(axis, tensors.input(0).rank()));
  const auto x = tensors.read<double>(0);
  const auto y = tensors.write<double>(0);
  for (int64_t start = 0; start < std::ssize(y); start += length) {
    double sum = 0;
    for (double value : x.subspan(start, length)) sum += value * value;
    standardize(&x[start], &y[start], length, 0, 1 / std::sqrt(sum / static_cast<double>(length) + epsilon));
  }
  apply_broadcast(tensors, 1, y, std::multiplies());
}

void InstanceNormalization::infer(Inference& facts) const {
  require_per_channel(facts, 2);
  facts.set(0, facts.dtype(0), facts.shape(0));
}

void InstanceNormalization::reference(Evaluation& tensors) const {
  const AxisSplit split(tensors.input(0).shape, 1);
  const auto x = tensors.read<double>(0);
  const auto scale = tensors.read<double>(1);
  const auto bias = tensors.read<double>(2);
  const auto y = tensors.write<double>(0);
  for (int64_t start = 0; start < std::ssize(y); start += split.inner) {
    const int64_t channel = start / split.inner % split.extent;
    const Moments moments = moments_of(&x[start], split.inner);
    const double factor = scale[channel] * moments.inverse_deviation(epsilon);
    standardize(&x[start], &y[start], split.inner, moments.mean, factor, bias[channel]);
  }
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

void BatchNormalization::reference(Evaluation& tensors) const {
  const auto x = tensors.read<double>(0);
  const auto scale = tensors.read<double>(1);
  const auto bias = tensors.read<double>(2);
  const auto mean = tensors.read<double>(3);
  const auto variance = tensors.read<double>(4);
  const auto y = tensors.write<double>(0);
  const auto running_mean = tensors.write<double>(1);
  const auto running_variance = tensors.write<double>(2);
  const auto blend = [this](double running, double current) { return running * momentum + current * (1.0 - momentum); };
  const Shape& shape = tensors.input(0).shape;
  const int64_t plane_size = shape.product(2);
  const int64_t sample_size = shape.product(1);
  for (int64_t channel = 0; channel < std::ssize(scale); ++channel) {
    Moments moments{mean[channel], variance[channel]};
    if (training_mode) moments = moments_of(x.data() + channel * plane_size, plane_size, shape[0], sample_size);
    if (!running_mean.empty()) running_mean[channel] = blend(mean[channel], moments.mean);
    if (!running_variance.empty()) running_variance[channel] = blend(variance[channel], moments.variance);
    const double factor = scale[channel] * moments.inverse_deviation(epsilon);
    for (int64_t start = channel * plane_size; start < std::ssize(y); start += sample_size) {
      standardize(&x[start], &y[start], plane_size, moments.mean, factor, bias[channel]);
    }
  }
}

void register_normalization_ops(OpRegistry& registry) {
  registry.add<LayerNormalization, RMSNormalization, InstanceNormalization, BatchNormalization, GroupNormalization,
               MeanVarianceNormalization, LpNormalization, Lrn>();
}

}  // namespace fractile
