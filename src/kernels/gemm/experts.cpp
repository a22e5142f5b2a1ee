#include "kernels/gemm/experts.hpp"

#include <algorithm>
#include <utility>

#include "base/platform/memory.hpp"

namespace fractile::kernels {
namespace {

// Batches have each number of rows up to kExactRows, and then multiples of it, to which the tokens are padded.
constexpr int64_t kExactRows = 8;
constexpr int64_t kMostRows = 128;

PanelForm form_of(const ExpertLayer& layer) { return {layer.encoding, as_pointwise(1, layer.n, layer.k)}; }

std::variant<Gemm, FloatLayer> plan_layer(const ExpertLayer& layer, int64_t rows, const Activation& activation,
                                          Threads threads) {
  if (layer.encoding) return FloatLayer(layer.encoding, as_pointwise(rows, layer.n, layer.k, activation), 1, threads);
  return Gemm({.m = rows,
               .n = layer.n,
               .k = layer.k,
               .packed_b = true,
               .a = {layer.k},
               .c = {layer.n},
               .activation = activation},
              threads);
}

// Its inputs are the gate and the linear part.
Elementwise plan_gate(const ExpertsProblem& problem, int64_t rows, Threads threads) {
  ElementwiseProgram program;
  const int gate = program.input();
  const int linear = program.input();
  const int limit = program.constant(problem.limit);
  const int opening = program.activate(problem.activation, program.apply("Min", {gate, limit}));
  const int capped = program.apply("Min", {linear, limit});
  const int clipped = program.apply("Max", {capped, program.constant(-problem.limit)});
  program.apply("Mul", {opening, program.apply("Add", {clipped, program.constant(problem.beta)})});
  const Shape strides{problem.up.n, problem.is_interleaved ? 2 : 1};
  return {{program, {rows, problem.down.k}, {strides, strides}, {problem.down.k, 1}}, threads};
}

void run_layer(const std::variant<Gemm, FloatLayer>& layer, const float* x, const std::byte* packed, const float* bias,
               float* y, void* workspace) {
  const auto* weights = reinterpret_cast<const float*>(packed);
  std::visit([&](const auto& product) { product.run({x, weights, bias, nullptr, y}, workspace); }, layer);
}

}  // namespace

size_t ExpertLayer::expert_bytes() const {
  const size_t bytes =
      encoding ? float_layer_filter_bytes(form_of(*this)) : product_kernels().packed_floats(k, n) * sizeof(float);
  return round_up(static_cast<int64_t>(bytes), kAlignment);
}

void ExpertLayer::pack(const EncodedWeight& weights, void* packed) const {
  for (int64_t expert = 0; expert < experts; ++expert) {
    const auto rows_of = [&](const Tensor& all) {
      if (!all) return Tensor();
      Shape shape = all.shape();
      shape[0] = n;
      return Tensor::borrow(all.dtype(), shape, view_of(all).bytes() + expert * (all.size_bytes() / experts), nullptr);
    };
    void* destination = static_cast<std::byte*>(packed) + expert * expert_bytes();
    const EncodedWeight own{rows_of(weights.elements), rows_of(weights.scales), rows_of(weights.offsets)};
    if (encoding) {
      pack_float_layer_filter(form_of(*this), own, destination);
    } else {
      product_kernels().pack({static_cast<const float*>(own.elements.data()), 1, k}, k, n,
                             static_cast<float*>(destination));
    }
  }
}

ExpertMixture::ExpertMixture(const ExpertsProblem& problem, Threads threads)
    : problem_(problem), up_bytes_(problem.up.expert_bytes()), down_bytes_(problem.down.expert_bytes()) {
  const bool is_gated = problem.up.n != problem.down.k;
  const int64_t most_rows = std::clamp<int64_t>(problem.tokens, 1, kMostRows);
  size_t product_bytes = 0;
  for (int64_t rows = 0; rows < most_rows;) {
    rows = std::min(most_rows, rows + (rows < kExactRows ? 1 : kExactRows));
    batches_.push_back({rows, plan_layer(problem.up, rows, is_gated ? Activation() : problem.activation, threads),
                        is_gated ? std::optional(plan_gate(problem, rows, threads)) : std::nullopt,
                        plan_layer(problem.down, rows, Activation(), threads)});
    for (const Layer* layer : {&batches_.back().up, &batches_.back().down})
      product_bytes = std::max(product_bytes, std::visit([](const auto& p) { return p.workspace_bytes(); }, *layer));
  }
  const auto reserve = [&](size_t bytes) {
    return std::exchange(workspace_bytes_, workspace_bytes_ + round_up(static_cast<int64_t>(bytes), kAlignment));
  };
  reserve(product_bytes);
  picks_ = reserve(checked_bytes({problem.tokens, problem.choices}, sizeof(int64_t)));
  outer_rows_ = reserve(checked_bytes({most_rows, problem.up.k}, sizeof(float)));
  up_rows_ = reserve(checked_bytes({most_rows, problem.up.n}, sizeof(float)));
  gated_rows_ = is_gated ? reserve(checked_bytes({most_rows, problem.down.k}, sizeof(float))) : up_rows_;
}

const ExpertMixture::Batch& ExpertMixture::batch_for(int64_t rows) const {
  return *std::ranges::lower_bound(batches_, std::min(rows, batches_.back().rows), {}, &Batch::rows);
}

double ExpertMixture::estimate_ns() const {
  const int64_t picks = problem_.tokens * problem_.choices;
  const Batch& batch = batch_for(ceil_div(picks, problem_.up.experts));
  const auto estimate = [](const auto& product) { return product.estimate_ns(); };
  return static_cast<double>(ceil_div(picks, batch.rows)) *
         (std::visit(estimate, batch.up) + std::visit(estimate, batch.down));
}

void ExpertMixture::run_expert(const ExpertsArguments& arguments, int64_t expert, std::span<const int64_t> picks,
                               std::byte* workspace) const {
  const Batch& batch = batch_for(std::ssize(picks));
  const int64_t hidden = problem_.up.k;
  auto* outer = reinterpret_cast<float*>(workspace + outer_rows_);
  auto* up = reinterpret_cast<float*>(workspace + up_rows_);
  auto* gated = reinterpret_cast<float*>(workspace + gated_rows_);
  const auto own = [&](const float* biases, int64_t n) { return biases == nullptr ? nullptr : biases + expert * n; };

  float* row = outer;
  for (const int64_t pick : picks) row = std::copy_n(arguments.x + pick / problem_.choices * hidden, hidden, row);
  std::fill(row, outer + batch.rows * hidden, 0.0F);
  run_layer(batch.up, outer, arguments.up + expert * up_bytes_, own(arguments.up_bias, problem_.up.n), up, workspace);
  if (batch.gate) {
    const std::array<const void*, 2> parts{up, up + (problem_.is_interleaved ? 1 : problem_.down.k)};
    batch.gate->run(parts.data(), gated);
  }
  run_layer(batch.down, gated, arguments.down + expert * down_bytes_, own(arguments.down_bias, hidden), outer,
            workspace);
  for (const int64_t pick : picks) {
    float* y = arguments.y + pick / problem_.choices * hidden;
    const float weight = arguments.choices[pick].weight;
    for (int64_t i = 0; i < hidden; ++i) y[i] += weight * *outer++;
  }
}

void ExpertMixture::run(const ExpertsArguments& arguments, void* workspace) const {
  auto* bytes = static_cast<std::byte*>(workspace);
  auto* first = reinterpret_cast<int64_t*>(bytes + picks_);
  int64_t* end = first;
  for (int64_t pick = 0; pick < problem_.tokens * problem_.choices; ++pick) {
    if (arguments.choices[pick].counts()) *end++ = pick;
  }
  const auto expert_of = [&](int64_t pick) { return arguments.choices[pick].expert; };
  std::ranges::sort(first, end, {}, [&](int64_t pick) { return std::pair(expert_of(pick), pick); });
  std::fill_n(arguments.y, problem_.tokens * problem_.up.k, 0.0F);
  while (first != end) {
    int64_t* limit = first + std::min(end - first, batches_.back().rows);
    int64_t* next = std::ranges::upper_bound(first, limit, expert_of(*first), {}, expert_of);
    run_expert(arguments, expert_of(*first), {first, next}, bytes);
    first = next;
  }
}

}  // namespace fractile::kernels
