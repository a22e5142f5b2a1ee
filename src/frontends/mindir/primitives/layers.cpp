// Products, normalisations and recurrences.
#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

// A result that only training reads.
Operand for_training() { return Operand::with_text(Operand::Kind::kUnusable, "a result that only training computes"); }

Operand product(const Call& call) {
  Values factors = call.promoted({call[0], call[1]});
  const auto transposed = [&](Value* x) {
    return x->fact.shape ? call.swap_last_axes(x) : call("Einsum", {x}, {{"equation", std::string("...ij->...ji")}});
  };
  if (call.option(2, "transpose_a").flag()) factors[0] = transposed(factors[0]);
  if (call.option(3, "transpose_b").flag()) factors[1] = transposed(factors[1]);
  return call("MatMul", factors);
}

Operand bias_add(const Call& call) {
  Value* x = call[0].tensor();
  Value* bias = call[1].tensor(x->dtype());
  if (!call.option(2, "format").is_channels_last()) {
    Value* ones = call.filled(call("Sub", {call.rank(x), call.ints({2})}), call.integer(1));
    bias = call.reshape_to(bias, {call.shape(bias), ones});
  }
  return call("Add", {x, bias});
}

Operand batch_norm(const Call& call) {
  if (call.option(5, "is_training").flag()) throw training_graph("this BatchNorm updates its statistics");
  Value* x = call[0].tensor();
  const bool is_channels_last = call.option(8, "format").is_channels_last() && x->rank() == 4;
  if (is_channels_last) x = call.transpose(x, {0, 3, 1, 2});
  Value* y = call("BatchNormalization", {x, call[1].tensor(), call[2].tensor(), call[3].tensor(), call[4].tensor()},
                  {{"epsilon", call.option(6, "epsilon").real(1e-5F)}});
  return Operands{is_channels_last ? call.transpose(y, {0, 2, 3, 1}) : y, for_training(), for_training(),
                  for_training(), for_training()};
}

// Its other results, the mean and the variance, are nodes of their own, which go if nothing reads them.
Operand layer_norm(const Call& call) {
  Value* x = call[0].tensor();
  Value* scale = call[1].tensor(x->dtype());
  Value* bias = call[2].tensor(x->dtype());
  const int64_t axis = call.option(3, "begin_norm_axis").integer(1);
  const Attributes attributes{{"axis", axis}, {"epsilon", call.option(5, "epsilon").real(1e-7F)}};
  Value* y = call("LayerNormalization", {x, scale, bias}, attributes);
  Value* end = axis < 0 ? call.integer(0) : call.reshape(call.rank(x), {});
  Value* axes = call("Range", {call.integer(axis), end, call.integer(1)});
  Value* mean = call("ReduceMean", {x, axes});
  Value* deviation = call("Sub", {x, mean});
  return Values{y, mean, call("ReduceMean", {call("Mul", {deviation, deviation}), axes})};
}

Operand group_norm(const Call& call) {
  Value* x = call[0].tensor();
  const auto parameter = [&](size_t input, double neutral) {
    return call[input] ? call[input].tensor(x->dtype()) : call.filled(call.extent(x, 1), call.like(x, neutral));
  };
  Value* y = call("GroupNormalization", {x, parameter(2, 1), parameter(3, 0)},
                  {{"num_groups", call[1].integer()}, {"epsilon", call[4].real(1e-5F)}});
  return Operands{y, for_training(), for_training()};
}

Operand dropout(const Call& call) {
  if (call.option(1, "keep_prob").real(0.5F) != 1) throw training_graph("this Dropout drops elements");
  return Operands{call[0].tensor(), for_training()};
}

// One layer in one direction, as nn.LSTM uses it. The flat weight holds the input's, the state's and one bias.
Operand lstm(const Call& call) {
  if (call.attribute("num_layers").integer(1) != 1 || call.attribute("bidirectional").flag() ||
      call.attribute("proj_size").integer(0) != 0) {
    throw unsupported("only one layer in one direction and without a projection is supported, as nn.LSTM exports it");
  }
  const int64_t hidden = call.attribute("hidden_size").integer();
  Value* weights = call.reshape(call[3].tensor(), {-1});
  int64_t taken = 0;
  // MindSpore's gates are i, f, g, o, and the operator's i, o, f, g.
  const auto next = [&](int64_t columns) {
    const int64_t first = taken;
    taken = checked_add(taken, checked_mul(checked_mul(hidden, 4), columns));
    Value* gates = call.reshape(call.slice(weights, 0, first, taken), {4, hidden, columns});
    return call.reshape(call("Gather", {gates, call.ints({0, 3, 1, 2})}), {1, -1, columns});
  };
  Value* of_input = next(call.attribute("input_size").integer());
  Value* of_state = next(hidden);
  Value* bias = nullptr;
  if (call.attribute("has_bias").flag())
    bias = call("Pad", {call.reshape(next(1), {1, -1}), call.ints({0, 0, 0, 4 * hidden})});
  const Values results = call.builder().add_multi(
      "LSTM", {call[0].tensor(), of_input, of_state, bias, nullptr, call[1].tensor(), call[2].tensor()},
      {{"hidden_size", hidden}}, 3);
  return Operands{call("Squeeze", {results[0], call.ints({1})}), results[1], results[2], for_training(),
                  for_training()};
}

}  // namespace

Primitives layer_primitives() {
  return {
      {"BatchMatMul", {product}},  {"BatchNorm", {batch_norm}}, {"BiasAdd", {bias_add}},
      {"Dropout", {dropout}},      {"GroupNorm", {group_norm}}, {"LSTM", {lstm}},
      {"LayerNorm", {layer_norm}}, {"MatMul", {product}},       {"MatMulExt", {product}},
  };
}

}  // namespace fractile::mindir
