// The experimental operators that ONNX dropped in 2019. Models of that time have them, and ONNX Runtime still runs
// them.
#include "ops/composer.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

struct Affine : Composite<"Affine", 1, 1> {
  float alpha = 1;
  float beta = 0;

  void attributes(AttributeVisitor& visit) override {
    visit("alpha", alpha);
    visit("beta", beta);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {make.plus(make.times(inputs[0], alpha), make.like(inputs[0], beta))};
  }
};

struct Scale : Composite<"Scale", 1, 1> {
  float scale = 1;

  void attributes(AttributeVisitor& visit) override { visit("scale", scale); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    return {builder.add("Mul", {inputs[0], builder.scalar(scale, inputs[0]->dtype())})};
  }
};

// alpha * function(beta * X).
template <OpName kText, OpName kFunction>
struct Stretched : Composite<kText, 1, 1> {
  float alpha = 1;
  float beta = 1;

  void attributes(AttributeVisitor& visit) override {
    visit.required("alpha", alpha);
    visit.required("beta", beta);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {make.times(make(kFunction.text, {make.times(inputs[0], beta)}), alpha)};
  }
};

// Scales an image, and adds a bias to each channel.
struct ImageScaler : Composite<"ImageScaler", 1, 1> {
  float scale = 1;
  std::vector<float> bias;

  void attributes(AttributeVisitor& visit) override {
    visit("scale", scale);
    visit("bias", bias);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = make.input(0, 4);
    Value* scaled = make("Mul", {x, make.like(x, scale)});
    if (bias.empty()) return {scaled};
    unify(x->shape()[1], std::ssize(bias), "the channels and the length of bias");
    Value* shifts = builder.constant(make_tensor({std::ssize(bias), 1, 1}, bias, x->dtype()));
    return {make.shaped_as(make.plus(scaled, shifts), x)};
  }
};

struct Crop : Composite<"Crop", 1, 1> {
  std::vector<int64_t> border;  // Left, top, right and bottom.
  std::vector<int64_t> scale;   // The height and the width, which then take the place of the bottom and the right.

  void attributes(AttributeVisitor& visit) override {
    visit.required("border", border);
    visit("scale", scale);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    if (border.size() != 4 || (!scale.empty() && scale.size() != 2))
      throw invalid_model("attribute \"border\" must have 4 values, and \"scale\" 2 or none");
    Value* x = make.input(0, 4);
    for (const int64_t axis : {2, 3}) {
      // Unlike Slice, Split refuses parts that do not fit.
      const int64_t before = border[3 - axis];
      const int64_t given = scale.empty() ? border[5 - axis] : scale[axis - 2];
      if (before < 0 || given < 0) throw invalid_model("a border or a scale is negative");
      Value* rest = make("Sub", {make.extent(x, axis), make.integer(checked_add(before, given))});
      Value* parts = make.concat({make.ints({before, given}), rest}, 0);
      if (scale.empty()) parts = make.concat({make.ints({before}), rest, make.ints({given})}, 0);
      x = builder.add_multi("Split", {x, parts}, {{"axis", axis}}, 3)[1];
    }
    return {x};
  }
};

}  // namespace

void register_experimental_ops(OpRegistry& registry) {
  registry.add<Affine, Scale, Stretched<"ScaledTanh", "Tanh">, Stretched<"ParametricSoftplus", "Softplus">, ImageScaler,
               Crop>();
}

}  // namespace fractile
