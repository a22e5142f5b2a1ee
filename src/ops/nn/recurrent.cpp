#include "ops/nn/recurrent.hpp"

#include <algorithm>
#include <cmath>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

using Kind = Recurrent::Kind;

struct GateFunction {
  std::string_view name;
  double (*apply)(double x, double alpha, double beta);
  int parameter_count = 0;  // It takes the next alpha, and then the next beta.
  double alpha = 0;
  double beta = 0;

  double operator()(double x) const { return apply(x, alpha, beta); }
};

constexpr std::array<GateFunction, 11> kFunctions = {{
    {"Sigmoid", [](double x, double, double) { return 1 / (1 + std::exp(-x)); }},
    {"Tanh", [](double x, double, double) { return std::tanh(x); }},
    {"Relu", [](double x, double, double) { return std::max(x, 0.0); }},
    {"Softsign", [](double x, double, double) { return x / (1 + std::abs(x)); }},
    {"Softplus", [](double x, double, double) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }},
    {"LeakyRelu", [](double x, double a, double) { return x < 0 ? a * x : x; }, 1, 0.01},
    {"ThresholdedRelu", [](double x, double a, double) { return x < a ? 0 : x; }, 1, 1},
    {"Elu", [](double x, double a, double) { return x < 0 ? a * std::expm1(x) : x; }, 1, 1},
    {"Affine", [](double x, double a, double b) { return a * x + b; }, 2, 1, 0},
    {"ScaledTanh", [](double x, double a, double b) { return a * std::tanh(b * x); }, 2, 1, 1},
    {"HardSigmoid", [](double x, double a, double b) { return std::clamp(a * x + b, 0.0, 1.0); }, 2, 0.2, 0.5},
}};

size_t functions_per_direction(Kind kind) { return kind == Kind::kRnn ? 1 : kind == Kind::kGru ? 2 : 3; }

const GateFunction& default_function(Kind kind, size_t index) {
  return kFunctions[kind != Kind::kRnn && index % functions_per_direction(kind) == 0 ? 0 : 1];
}

// Exporters differ in how they capitalise the names.
const GateFunction& find_function(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const GateFunction& function : kFunctions) {
    if (std::ranges::equal(function.name, name, {}, lower, lower)) return function;
  }
  throw unsupported("activation \"{}\" is not supported", name);
}

// Those of the first direction, then those of the second.
std::array<GateFunction, 6> resolve_functions(const Recurrent& op) {
  const size_t count = functions_per_direction(op.kind) * op.direction_count();
  // An RNN's default list has two entries, whatever its direction.
  const size_t given = op.activations.size();
  if (given != 0 && given != count && (op.kind != Kind::kRnn || given != 2)) {
    throw invalid_model("attribute \"activations\" must have {} values, but has {}", count, given);
  }
  std::array<GateFunction, 6> functions{};
  for (size_t i = 0, alphas = 0, betas = 0; i < count; ++i) {
    GateFunction& function = functions[i] =
        given == 0 ? default_function(op.kind, i) : find_function(op.activations[i]);
    if (function.parameter_count > 0 && alphas < op.activation_alpha.size())
      function.alpha = op.activation_alpha[alphas++];
    if (function.parameter_count > 1 && betas < op.activation_beta.size()) function.beta = op.activation_beta[betas++];
  }
  return functions;
}

// W x + b, for a dense W and a b that may be absent.
struct Dense {
  const double* weights;
  const double* bias;
  int64_t depth;

  double row(int64_t index, const double* x) const {
    const double* w = weights + index * depth;
    double even = bias != nullptr ? bias[index] : 0;
    double odd = depth % 2 != 0 ? w[depth - 1] * x[depth - 1] : 0;
    for (int64_t i = 0; i + 1 < depth; i += 2) {
      even += w[i] * x[i];
      odd += w[i + 1] * x[i + 1];
    }
    return even + odd;
  }
};

// One direction's weights, and the state of one sequence.
struct Cell {
  const Recurrent& op;
  const GateFunction* functions;
  Dense input;
  Dense recurrence;
  const double* peepholes;
  int64_t size;
  double* h;
  double* c;  // A GRU keeps its reset state here.
  double* next_h;

  double activate(size_t function, double x) const {
    return functions[function](op.clip ? std::clamp<double>(x, -*op.clip, *op.clip) : x);
  }
  double sum(int64_t gate, int64_t unit, const double* x) const {
    return input.row(gate * size + unit, x) + recurrence.row(gate * size + unit, h);
  }

  void step_gru(const double* x) const {
    for (int64_t unit = 0; unit < size; ++unit) {
      c[unit] = activate(0, sum(1, unit, x)) * (op.linear_before_reset ? recurrence.row(2 * size + unit, h) : h[unit]);
    }
    for (int64_t unit = 0; unit < size; ++unit) {
      const double update = activate(0, sum(0, unit, x));
      const double recalled = op.linear_before_reset ? c[unit] : recurrence.row(2 * size + unit, c);
      next_h[unit] = (1 - update) * activate(1, input.row(2 * size + unit, x) + recalled) + update * h[unit];
    }
  }

  void step_lstm(const double* x) const {
    for (int64_t unit = 0; unit < size; ++unit) {
      const auto gate = [&](int64_t index) {
        return activate(0, sum(index, unit, x) + (peepholes != nullptr ? peepholes[index * size + unit] * c[unit] : 0));
      };
      const double admit = gate(0);
      c[unit] = (op.input_forget ? 1 - admit : gate(2)) * c[unit] + admit * activate(1, sum(3, unit, x));
      next_h[unit] = gate(1) * functions[2](c[unit]);
    }
  }

  void step(const double* x) const {
    for (int64_t unit = 0; op.kind == Kind::kRnn && unit < size; ++unit) next_h[unit] = activate(0, sum(0, unit, x));
    if (op.kind == Kind::kGru) step_gru(x);
    if (op.kind == Kind::kLstm) step_lstm(x);
    std::copy_n(next_h, size, h);
  }
};

// Row `index` of a tensor that may be absent.
template <class T>
T* row_of(std::span<T> tensor, int64_t index, int64_t length) {
  return tensor.empty() ? nullptr : &tensor[index * length];
}

// Copies a state. An absent source is zero, and an absent destination takes nothing.
void copy_state(const double* from, double* to, int64_t size) {
  for (int64_t i = 0; to != nullptr && i < size; ++i) to[i] = from != nullptr ? from[i] : 0;
}

}  // namespace

std::string_view Recurrent::name() const { return kind == Kind::kRnn ? "RNN" : kind == Kind::kGru ? "GRU" : "LSTM"; }

Traits Recurrent::traits() const {
  return {.min_inputs = 3,
          .max_inputs = kind == Kind::kLstm ? 8U : 6U,
          .max_outputs = kind == Kind::kLstm ? 3U : 2U,
          .form = Traits::Form::kRecurrence};
}

void Recurrent::attributes(AttributeVisitor& visit) {
  visit("direction", direction, {"forward", "reverse", "bidirectional"});
  visit("hidden_size", hidden_size);
  visit("activations", activations);
  visit("activation_alpha", activation_alpha);
  visit("activation_beta", activation_beta);
  visit("clip", clip);
  visit("layout", layout);
  if (kind == Kind::kGru) visit("linear_before_reset", linear_before_reset);
  if (kind == Kind::kLstm) visit("input_forget", input_forget);
}

bool Recurrent::has_default_activations() const {
  const auto functions = resolve_functions(*this);
  for (size_t i = 0; i < functions_per_direction(kind) * direction_count(); ++i) {
    if (functions[i].name != default_function(kind, i).name) return false;
  }
  return true;
}

void Recurrent::infer(Inference& facts) const {
  require_float(facts, kX);
  for (size_t input : {kW, kR, kB, kInitialH, kInitialC, kPeepholes}) require_dtype(facts, input, facts.dtype(kX));
  require_integer(facts, kSequenceLens);
  resolve_functions(*this);
  if (clip && !(*clip >= 0)) throw invalid_model("attribute \"clip\" must not be negative, but is {}", *clip);
  const Dims x = facts.shape_of_rank(kX, 3);
  const Dim& steps = x[layout ? 1 : 0];
  const Dim& batch = x[layout ? 0 : 1];
  const Dim directions = direction_count();
  const Dim size = hidden_size ? Dim(*hidden_size) : facts.shape_of_rank(kR, 3)[2];
  const Dims state = layout ? Dims{batch, directions, size} : Dims{directions, batch, size};
  require_shape(facts, kW, {directions, size * gate_count(), x[2]});
  require_shape(facts, kR, {directions, size * gate_count(), size});
  require_shape(facts, kB, {directions, size * (2 * gate_count())});
  require_shape(facts, kSequenceLens, {batch});
  for (size_t input : {kInitialH, kInitialC}) require_shape(facts, input, state);
  require_shape(facts, kPeepholes, {directions, size * 3});
  Dims y = state;
  y.insert(y.begin() + (layout ? 1 : 0), steps);
  facts.set(0, facts.dtype(kX), y);
  for (size_t output : {1, 2}) facts.set(output, facts.dtype(kX), state);
}

void Recurrent::reference(Evaluation& tensors) const {
  const Shape& x_shape = tensors.input(kX).shape;
  const int64_t steps = x_shape[layout ? 1 : 0];
  const int64_t batch = x_shape[layout ? 0 : 1];
  const int64_t depth = x_shape[2];
  const int64_t size = tensors.input(kR).shape[2];
  const int64_t rows = gate_count() * size;
  const int64_t directions = direction_count();
  const auto functions = resolve_functions(*this);
  const auto lengths = tensors.read<int64_t>(kSequenceLens);
  std::array<std::span<const double>, kPeepholes + 1> in;
  for (size_t input = 0; input < in.size(); ++input) in[input] = tensors.read<double>(input);
  const std::array out = {tensors.write<double>(0), tensors.write<double>(1), tensors.write<double>(2)};
  double* const state = tensors.scratch<double>(3 * size).data();
  std::ranges::fill(out[0], 0);

  for (int64_t run = 0; size > 0 && run < directions * batch; ++run) {
    const int64_t way = run / batch;
    const int64_t sample = run % batch;
    const int64_t length = lengths.empty() ? steps : lengths[sample];
    if (length < 0 || length > steps)
      throw invalid_argument("a sequence has length {}, but X has {} steps", length, steps);
    const Cell cell{*this,
                    &functions[way * functions_per_direction(kind)],
                    {row_of(in[kW], way, rows * depth), row_of(in[kB], 2 * way, rows), depth},
                    {row_of(in[kR], way, rows * size), row_of(in[kB], 2 * way + 1, rows), size},
                    row_of(in[kPeepholes], way, 3 * size),
                    size,
                    state,
                    state + size,
                    state + 2 * size};
    const int64_t slot = layout ? sample * directions + way : run;
    // As in ONNX Runtime, a sequence of no steps ends in a state of zeros.
    copy_state(length > 0 ? row_of(in[kInitialH], slot, size) : nullptr, cell.h, size);
    copy_state(length > 0 ? row_of(in[kInitialC], slot, size) : nullptr, cell.c, size);
    for (int64_t i = 0; i < length; ++i) {
      const int64_t time = direction == Direction::kReverse || way == 1 ? length - 1 - i : i;
      const int64_t x_row = layout ? sample * steps + time : time * batch + sample;
      cell.step(row_of(in[kX], x_row, depth));
      copy_state(cell.h, row_of(out[0], layout ? x_row * directions + way : time * directions * batch + run, size),
                 size);
    }
    copy_state(cell.h, row_of(out[1], slot, size), size);
    copy_state(cell.c, row_of(out[2], slot, size), size);
  }
}

double Recurrent::flops(const Evaluation& shapes) const {
  const int64_t weights = shapes.input(kW).size() + shapes.input(kR).size();
  return 2 * static_cast<double>(shapes.input(kX).shape.product(0, 2)) * static_cast<double>(weights);
}

void register_recurrent_ops(OpRegistry& registry) {
  for (Kind kind : {Kind::kRnn, Kind::kGru, Kind::kLstm}) {
    Recurrent op;
    op.kind = kind;
    registry.add_prototype(op);
  }
}

}  // namespace fractile
