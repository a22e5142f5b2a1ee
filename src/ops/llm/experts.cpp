#include "ops/llm/experts.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

using kernels::ExpertChoice;

double activate(const Experts& op, double x) {
  switch (op.function) {
    case Experts::Function::kRelu:
      return x < 0 ? 0 : x;
    case Experts::Function::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Experts::Function::kSilu:
      return x / (1 + std::exp(-op.alpha * x));
    case Experts::Function::kIdentity:
      break;
  }
  return x;
}

// One expert's layer, from the weights and biases of all of them.
void multiply(std::span<const double> x, std::span<const float> weights, std::span<const float> biases, int64_t expert,
              std::span<double> y) {
  for (size_t i = 0, row = expert * y.size(); i < y.size(); ++i, ++row) {
    const double bias = biases.empty() ? 0 : biases[row];
    y[i] = std::inner_product(x.begin(), x.end(), weights.data() + row * x.size(), bias);
  }
}

}  // namespace

void Experts::route(const float* scores, const float* mixing, std::span<ExpertChoice> choices) const {
  for (int64_t expert = 0; expert < std::ssize(choices); ++expert) choices[expert] = {expert, scores[expert]};
  // Of equal scores the later wins, as in ONNX Runtime. NaN comes first, which keeps the order strict.
  const auto rank = [](const ExpertChoice& choice) {
    return std::pair(std::isnan(choice.weight) ? std::numeric_limits<float>::infinity() : choice.weight, choice.expert);
  };
  std::ranges::partial_sort(choices, choices.begin() + k, std::greater(), rank);
  const float highest = choices[0].weight;
  float sum = 0;
  for (ExpertChoice& choice : normalize ? choices.first(k) : choices) {
    choice.weight = mixing != nullptr ? mixing[choice.expert] : std::exp(choice.weight - highest);
    sum += choice.weight;
  }
  if (mixing != nullptr && !normalize) return;
  for (ExpertChoice& choice : choices.first(k)) choice.weight = sum == 0 ? 0 : choice.weight / sum;
}

void Experts::attributes(AttributeVisitor& visit) {
  visit("k", k);
  visit("normalize", normalize);
  visit("function", function, {"relu", "gelu_tanh", "silu", "identity"});
  visit("gate", gate, {"none", "interleaved", "halves"});
  visit("alpha", alpha);
  visit("beta", beta);
  visit("limit", limit);
}

void Experts::infer(Inference& facts) const {
  for (size_t input = 0; input < facts.input_count(); ++input) require_dtype(facts, input, DType::kFloat32);
  const Dims& x = facts.shape(kX);
  if (x.size() < 2) throw invalid_model("the input must have at least two axes, but is {}", facts.fact(kX));
  facts.set(0, DType::kFloat32, x);
  const Dims scores = facts.shape_of_rank(kScores, 2);
  const Dim tokens = unify(product(Dims(x.begin(), x.end() - 1)), scores[0], "the tokens and the rows of scores");
  const Dim& experts = scores[1];
  if (k < 1 || (experts.is_constant() && k > experts.value())) {
    throw invalid_model("attribute \"k\" must be from 1 to the number of experts, {}, but is {}", experts, k);
  }
  const Dim inner = facts.shape_of_rank(kDown, 2)[1];
  const Dim width = inner * (gate == Gate::kNone ? 1 : 2);
  require_shape(facts, kUp, {experts * width, x.back()});
  require_shape(facts, kDown, {experts * x.back(), inner});
  require_shape(facts, kUpBias, {experts, width});
  require_shape(facts, kDownBias, {experts, x.back()});
  require_shape(facts, kMixing, {tokens, experts});
}

void Experts::reference(Evaluation& tensors) const {
  if (tensors.output(0).size() == 0) return;
  const int64_t experts = tensors.input(kScores).shape[1];
  const int64_t hidden = tensors.input(kUp).shape[1];
  const int64_t inner = tensors.input(kDown).shape[1];
  const auto x = tensors.read<double>(kX);
  const auto read = [&](size_t input) { return tensors.read<float>(input); };
  const auto choices = tensors.scratch<ExpertChoice>(experts);
  const auto up = tensors.scratch<double>(tensors.input(kUp).shape[0] / experts);
  const auto activated = tensors.scratch<double>(inner);
  const auto down = tensors.scratch<double>(hidden);
  const auto y = tensors.write<double>(0);
  std::ranges::fill(y, 0);
  for (int64_t token = 0; token < tensors.input(kScores).shape[0]; ++token) {
    route(&read(kScores)[token * experts], tensors.has(kMixing) ? &read(kMixing)[token * experts] : nullptr, choices);
    for (const ExpertChoice& choice : choices.first(k)) {
      if (!choice.counts()) continue;
      multiply(x.subspan(token * hidden, hidden), read(kUp), read(kUpBias), choice.expert, up);
      for (int64_t i = 0; i < inner; ++i) {
        if (gate == Gate::kNone) {
          activated[i] = activate(*this, up[i]);
          continue;
        }
        const double g = std::min<double>(up[gate == Gate::kHalves ? i : 2 * i], limit);
        const double l = std::min<double>(up[gate == Gate::kHalves ? inner + i : 2 * i + 1], limit);
        activated[i] = activate(*this, g) * (std::max<double>(l, -limit) + beta);
      }
      multiply(activated, read(kDown), read(kDownBias), choice.expert, down);
      for (int64_t i = 0; i < hidden; ++i) y[token * hidden + i] += choice.weight * down[i];
    }
  }
}

double Experts::flops(const Evaluation& shapes) const {
  const Shape& scores = shapes.input(kScores).shape;
  const auto weights = static_cast<double>(shapes.input(kUp).size() + shapes.input(kDown).size());
  return 2 * weights / static_cast<double>(scores[1]) * static_cast<double>(k) * static_cast<double>(scores[0]);
}

void register_experts_ops(OpRegistry& registry) { registry.add<Experts>(); }

}  // namespace fractile
