#pragma once

#include "ops/pieces.hpp"

// Statistics are always taken in float32 or better, whatever stash_type says.
namespace fractile {

class Builder;
class Value;

// x less its mean over `axes`. The largest element is taken off first, so that equal elements give zeros, and a mean
// far from zero costs no digits.
Value* subtract_mean(Builder& builder, Value* x, Value* axes);

// (X - mean) / sqrt(variance + epsilon) * Scale + B over the axes from `axis` on. Scale and the optional B broadcast
// to X. The optional outputs are the mean and the inverse standard deviation.
struct LayerNormalization : Named<"LayerNormalization", Threaded> {
  int64_t axis = -1;
  float epsilon = 1e-5F;
  DType stash_type = DType::kFloat32;  // Of the optional outputs.

  Traits traits() const override {
    return {.min_inputs = 2,
            .max_inputs = 3,
            .max_outputs = 3,
            .form = Traits::Form::kAlongAxes,
            .has_wide_range = true,
            .ignores_zero_sign = true};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void evaluate(Evaluation& tensors, Threads threads) const override;
};

// X / sqrt(mean(X * X) + epsilon) * Scale over the axes from `axis` on. Scale broadcasts to X, and gives Y its dtype.
struct RMSNormalization : Named<"RMSNormalization", Threaded> {
  int64_t axis = -1;
  float epsilon = 1e-5F;

  Traits traits() const override {
    return {.min_inputs = 2, .max_inputs = 2, .form = Traits::Form::kAlongAxes, .has_wide_range = true};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void evaluate(Evaluation& tensors, Threads threads) const override;
};

// Normalises each plane of X [N, C, spatial...], then applies Scale [C] and B [C].
struct InstanceNormalization : Named<"InstanceNormalization", Threaded> {
  float epsilon = 1e-5F;

  Traits traits() const override {
    return {.min_inputs = 3, .max_inputs = 3, .form = Traits::Form::kPerChannel, .has_wide_range = true};
  }
  void attributes(AttributeVisitor& visit) override { visit("epsilon", epsilon); }
  void infer(Inference& facts) const override;
  void evaluate(Evaluation& tensors, Threads threads) const override;
};

// (X - Mean) / sqrt(Variance + epsilon) * Scale + B, with inputs X [N, C, ...], Scale, B, Mean and Variance, each [C].
// X [N] has one channel. In training mode the statistics are the batch's, and the running ones are outputs.
struct BatchNormalization : Named<"BatchNormalization", Threaded> {
  float epsilon = 1e-5F;
  float momentum = 0.9F;
  bool training_mode = false;

  Traits traits() const override {
    return {
        .min_inputs = 5, .max_inputs = 5, .max_outputs = training_mode ? 3U : 1U, .form = Traits::Form::kPerChannel};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void evaluate(Evaluation& tensors, Threads threads) const override;
};

}  // namespace fractile
