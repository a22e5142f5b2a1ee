// Activation functions.
#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

Operand relu6(const Call& call) {
  Value* x = call[0].tensor();
  return call("Clip", {x, call.like(x, 0), call.like(x, 6)});
}

template <OpName kOp>
Operand with_alpha(const Call& call) {
  return call(kOp.text, {call[0].tensor()}, {{"alpha", call.option(1, "alpha").real()}});
}

Operand gelu(const Call& call) {
  return call("Gelu", {call[0].tensor()}, {{"approximate", std::string(call[1].word({"none", "tanh"}))}});
}

// There is one slope, or one for each channel.
Operand parametric_relu(const Call& call) {
  Value* x = call[0].tensor();
  std::vector<int64_t> shape(x->rank() > 1 ? x->rank() - 1 : x->rank(), 1);
  if (!shape.empty()) shape[0] = -1;
  return call("PRelu", {x, call.reshape(call[1].tensor(x->dtype()), shape)});
}

Operand scaled_softplus(const Call& call) {
  constexpr float kWhereItIsLinear = 20;  // From there on, softplus(x) rounds to x anyway.
  Value* x = call[0].tensor();
  const float beta = call[1].real(1);
  const float threshold = call[2].real(kWhereItIsLinear);
  Value* scaled = call.times(x, beta);
  Value* y = call.times(call("Softplus", {scaled}), 1.0 / beta);
  if (threshold >= kWhereItIsLinear) return y;
  return call("Where", {call("Greater", {scaled, call.like(x, threshold)}), x, y});
}

Operand log_sigmoid(const Call& call) {
  return Operands{call("Neg", {call("Softplus", {call("Neg", {call[0].tensor()})})}), for_training()};
}

Operand hard_tanh(const Call& call) {
  Value* x = call[0].tensor();
  return call("Clip", {x, call[1].scalar(x->dtype()), call[2].scalar(x->dtype())});
}

Operand threshold(const Call& call) {
  Value* x = call[0].tensor();
  return call("Where", {call("LessOrEqual", {x, call[1].scalar(x->dtype())}), call[2].scalar(x->dtype()), x});
}

template <bool kIsSoft>
Operand shrink(const Call& call) {
  const float lambda = call.option(1, "lambd").real(0.5F);
  return call("Shrink", {call[0].tensor()}, {{"lambd", lambda}, {"bias", kIsSoft ? lambda : 0.0F}});
}

Values halves(const Call& call) {
  return call.builder().add_multi("Split", {call[0].tensor()}, {{"axis", call.option(1, "axis").integer(-1)}}, 2);
}

Operand gated(const Call& call) {
  const Values parts = halves(call);
  return call("Mul", {parts[0], call("Sigmoid", {parts[1]})});
}

Operand gated_by_swish(const Call& call) {
  const Values parts = halves(call);
  return call("Mul", {call("Swish", {parts[0]}), parts[1]});
}

}  // namespace

Primitives activation_primitives() {
  return {
      {"CeLU", {with_alpha<"Celu">}},
      {"Elu", {with_alpha<"Elu">}},
      {"EluExt", {with_alpha<"Elu">}},
      {"FastGeLU", {[](const Call& call) -> Operand {
         return call("Swish", {call[0].tensor()}, {{"alpha", 1.702F}});
       }}},
      {"GLU", {gated}},
      {"GeLU", {[](const Call& call) -> Operand {
         return call("Gelu", {call[0].tensor()}, {{"approximate", std::string("tanh")}});
       }}},
      {"GeluExt", {gelu}},
      {"HShrink", {shrink<false>}},
      {"HSigmoid", {[](const Call& call) -> Operand {
         return call("HardSigmoid", {call[0].tensor()}, {{"alpha", 1.0F / 6}});
       }}},
      {"HSwish", {of_floats<"HardSwish">}},
      {"Hardtanh", {hard_tanh}},
      {"LeakyReLUExt", {with_alpha<"LeakyRelu">}},
      {"LogSigmoid", {log_sigmoid}},
      {"Mish", {unary<"Mish">}},
      {"MishExt", {unary<"Mish">}},
      {"PReLU", {parametric_relu}},
      {"ReLU", {unary<"Relu">}},
      {"ReLU6", {relu6}},
      {"SeLU", {unary<"Selu">}},
      {"SeLUExt", {unary<"Selu">}},
      {"SiLU", {of_floats<"Swish">}},
      {"Sigmoid", {of_floats<"Sigmoid">}},
      {"SoftShrink", {shrink<true>}},
      {"Softplus", {unary<"Softplus">}},
      {"SoftplusExt", {scaled_softplus}},
      {"Softsign", {unary<"Softsign">}},
      {"Swiglu", {gated_by_swish}},
      {"Tanh", {of_floats<"Tanh">}},
      {"Threshold", {threshold}},
  };
}

}  // namespace fractile::mindir
