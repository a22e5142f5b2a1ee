// Products, normalisations and recurrences.
#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

Operand product(const Call& call) {
  Values factors = call.promoted({call[0], call[1]});
  const auto transposed = [&](Value* x) {
    return x->fact.shape ? call.swap_last_axes(x) : call("Einsum", {x}, {{"equation", std::string("...ij->...ji")}});
  };
  if (call.option(2, "transpose_a").flag()) factors[0] = transposed(factors[0]);
  if (call.option(3, "transpose_b").flag()) factors[1] = transposed(factors[1]);
  return call("MatMul", factors);
}

Operand dense(const Call& call) {
  const Values factors = call.promoted({call[0], call[1]});
  Value* y = call("MatMul", {factors[0], call.swap_last_axes(factors[1])});
  return call.plus(y, call[2] ? call[2].tensor(y->dtype()) : nullptr);
}

// Input 3 times input 0, plus input 4 times the product. With a factor of 0, even a NaN in input 0 is ignored.
Operand add_product(const Call& call) {
  Value* y = call.times(call("MatMul", call.promoted({call[1], call[2]})), call[4].real(1));
  const float beta = call[3].real(1);
  return beta == 0 ? y : call("Add", {y, call.times(call[0].tensor(y->dtype()), beta)});
}

Operand outer_product(const Call& call) {
  const Values factors = call.promoted({call[0], call[1]});
  return arithmetic(call, "Mul", {call.unsqueeze(factors[0], {1}), factors[1]});
}

Operand einsum(const Call& call) {
  const Argument equation = call.attribute("equation");
  if (!equation.is(Operand::Kind::kText)) throw equation.misfit("a string");
  return call("Einsum", call[0].tensors(), {{"equation", equation.operand().text}});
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

// A scale or a shift for each channel, which may be left out.
Value* per_channel(const Call& call, size_t input, double neutral) {
  Value* x = call[0].tensor();
  return call[input] ? call[input].tensor() : call.filled(call.extent(x, 1), call.like(x, neutral));
}

Operand batch_norm_of_mint(const Call& call) {
  if (call[5].flag()) throw training_graph("this BatchNormExt takes the statistics of its batch");
  Value* y =
      call("BatchNormalization",
           {call[0].tensor(), per_channel(call, 1, 1), per_channel(call, 2, 0), call[3].tensor(), call[4].tensor()},
           {{"epsilon", call[7].real(1e-5F)}});
  return Operands{y, for_training(), for_training()};
}

Operand layer_norm_of_mint(const Call& call) {
  Value* x = call[0].tensor();
  Value* scale = call[2] ? call[2].tensor(x->dtype()) : call.filled(call[1].vector(), call.like(x, 1));
  Value* y = call("LayerNormalization", {x, scale, call[3] ? call[3].tensor(x->dtype()) : nullptr},
                  {{"axis", -std::ssize(call[1].items())}, {"epsilon", call[4].real(1e-5F)}});
  return Operands{y, for_training(), for_training()};
}

// It takes the statistics of its input, whether it is training or not.
Operand instance_norm(const Call& call) {
  Value* x = call[0].tensor();
  Value* y = call("InstanceNormalization", {x, call[1].tensor(x->dtype()), call[2].tensor(x->dtype())},
                  {{"epsilon", call.attribute("epsilon").real(1e-5F)}});
  return Operands{y, for_training(), for_training()};
}

Operand rms_norm(const Call& call) {
  Value* x = call[0].tensor();
  Value* scale = call[1].tensor(x->dtype());
  const Attributes attributes{{"axis", -std::ssize(scale->shape())}, {"epsilon", call[2].real(1e-6F)}};
  return Operands{call("RMSNormalization", {x, scale}, attributes), for_training()};
}

// MindSpore's alpha scales the sum over the window, and the operator's its mean.
Operand local_response_norm(const Call& call) {
  call.attribute("norm_region").word({"ACROSS_CHANNELS"});
  const int64_t size = checked_add(checked_mul(call.attribute("depth_radius").integer(), 2), 1);
  return call("LRN", {call[0].tensor()},
              {{"size", size},
               {"alpha", call.attribute("alpha").real() * static_cast<float>(size)},
               {"beta", call.attribute("beta").real()},
               {"bias", call.attribute("bias").real()}});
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
    return call.cast(per_channel(call, input, neutral), x->dtype());
  };
  Value* y = call("GroupNormalization", {x, parameter(2, 1), parameter(3, 0)},
                  {{"num_groups", call[1].integer()}, {"epsilon", call[4].real(1e-5F)}});
  return Operands{y, for_training(), for_training()};
}

Operand dropout(const Call& call) {
  if (call.option(1, "keep_prob").real(0.5F) != 1) throw training_graph("this Dropout drops elements");
  return Operands{call[0].tensor(), for_training()};
}

Operand reverse_sequences(const Call& call) {
  return call(
      "ReverseSequence", {call[0].tensor(), call[1].tensor(DType::kInt64)},
      {{"time_axis", call.attribute("seq_dim").integer()}, {"batch_axis", call.attribute("batch_dim").integer(0)}});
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
      {"Addmm", {add_product}},
      {"Baddbmm", {add_product}},
      {"BatchMatMul", {product}},
      {"BatchMatMulExt", {product}},
      {"BatchNorm", {batch_norm}},
      {"BatchNormExt", {batch_norm_of_mint}},
      {"BiasAdd", {bias_add}},
      {"Dense", {dense}},
      {"Dot", {product}},
      {"Dropout", {dropout}},
      {"Einsum", {einsum}},
      {"GroupNorm", {group_norm}},
      {"InstanceNorm", {instance_norm}},
      {"LRN", {local_response_norm}},
      {"LSTM", {lstm}},
      {"LayerNorm", {layer_norm}},
      {"LayerNormExt", {layer_norm_of_mint}},
      {"MatMul", {product}},
      {"MatMulExt", {product}},
      {"Mm", {product}},
      {"Mv", {product}},
      {"Outer", {outer_product}},
      {"ReverseSequence", {reverse_sequences}},
      {"RmsNorm", {rms_norm}},
  };
}

}  // namespace fractile::mindir
