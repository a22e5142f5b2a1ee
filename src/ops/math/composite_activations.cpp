// Activations that are spelled with the plain ones.
#include "ops/composer.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/operands.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

using Kind = Unary::Kind;

// activation(A) * B.
struct GatedUnit : Op {
  std::string_view op_name;
  Unary activation;

  GatedUnit(std::string_view name, Kind kind) : op_name(name), activation(kind) {}
  std::string_view name() const override { return op_name; }
  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .kind = Traits::Kind::kComposite}; }
  void attributes(AttributeVisitor& visit) override { activation.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    if (inputs[0]->fact.shape && inputs[1]->fact.shape) {
      require_broadcastable(inputs[0]->shape(), inputs[1]->shape(), "A");
      require_broadcastable(inputs[1]->shape(), inputs[0]->shape(), "B");
    }
    const Composer make(builder, inputs);
    Value* gate = builder.add(activation, {widened(make, inputs[0])});
    return {make.cast(make("Mul", {gate, widened(make, inputs[1])}), inputs[0]->dtype())};
  }
};

// activation(X + Bias).
struct BiasedActivation : Op {
  std::string_view op_name;
  Unary activation;
  Traits arity;

  BiasedActivation(std::string_view name, Unary activation, size_t min_inputs, size_t max_inputs)
      : op_name(name),
        activation(std::move(activation)),
        arity{.min_inputs = min_inputs, .max_inputs = max_inputs, .kind = Traits::Kind::kComposite} {}
  std::string_view name() const override { return op_name; }
  Traits traits() const override { return arity; }
  void attributes(AttributeVisitor& visit) override {
    if (activation.kind == Kind::kSwish) activation.attributes(visit);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {builder.add(activation, {make.plus(inputs[0], make.input(1, 1))})};
  }
};

}  // namespace

void register_composite_activations_ops(OpRegistry& registry) {
  registry.add_prototype(GatedUnit("GeGLU", Kind::kGelu));
  registry.add_prototype(GatedUnit("SwiGLU", Kind::kSwish));
  Unary quick_gelu(Kind::kSwish);
  quick_gelu.alpha = 1.702F;
  registry.add_prototype(BiasedActivation("com.microsoft.Gelu", Unary(Kind::kGelu), 1, 1));
  registry.add_prototype(BiasedActivation("com.microsoft.BiasGelu", Unary(Kind::kGelu), 2, 2));
  registry.add_prototype(BiasedActivation("com.microsoft.FastGelu", Unary(Kind::kGeluTanh), 1, 2));
  registry.add_prototype(BiasedActivation("com.microsoft.QuickGelu", quick_gelu, 1, 1));
}

}  // namespace fractile
