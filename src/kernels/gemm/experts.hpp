#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "kernels/gemm/expert_choice.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/gemm/low_precision/float_layer.hpp"
#include "kernels/vector/elementwise.hpp"

// A mixture of experts. The tokens are grouped by expert, so the weights of a chosen expert are read once for many
// tokens, and those of the others not at all.
namespace fractile::kernels {

// One layer of each expert: `n` rows of `k` weights, which are float32 or in a kBlocks encoding.
struct ExpertLayer {
  int64_t experts = 0;
  int64_t n = 0;
  int64_t k = 0;
  Encoding encoding;

  size_t expert_bytes() const;  // Packed.
  // `weights` is [experts * n, k], and `packed` is aligned and zeroed.
  void pack(const EncodedWeight& weights, void* packed) const;
};

// If `up` has twice the rows that `down` has columns, they are a gate g and a linear part l, and `down` reads
// activation(min(g, limit)) * (clip(l, -limit, limit) + beta).
struct ExpertsProblem {
  int64_t tokens = 0;
  int64_t choices = 0;  // For each token.
  ExpertLayer up;
  ExpertLayer down;
  Activation activation;
  bool is_interleaved = false;  // Whether the rows of g and l alternate. Otherwise all of g's come first.
  float limit = 0;
  float beta = 0;
};

// The biases may be null.
struct ExpertsArguments {
  const float* x = nullptr;
  const ExpertChoice* choices = nullptr;  // [tokens, choices]
  const std::byte* up = nullptr;
  const std::byte* down = nullptr;
  const float* up_bias = nullptr;
  const float* down_bias = nullptr;
  float* y = nullptr;
};

class ExpertMixture {
 public:
  ExpertMixture(const ExpertsProblem& problem, Threads threads);

  double estimate_ns() const;
  size_t workspace_bytes() const { return workspace_bytes_; }
  // `workspace` is aligned to kAlignment.
  void run(const ExpertsArguments& arguments, void* workspace) const;

 private:
  using Layer = std::variant<Gemm, FloatLayer>;
  // An expert on a fixed number of rows. Only a run knows how many tokens an expert gets, so there are several.
  struct Batch {
    int64_t rows;
    Layer up;
    std::optional<Elementwise> gate;
    Layer down;
  };

  // `picks` are indices of the choices of `expert`, and no more of them than the largest batch has rows.
  void run_expert(const ExpertsArguments& arguments, int64_t expert, std::span<const int64_t> picks,
                  std::byte* workspace) const;
  const Batch& batch_for(int64_t rows) const;

  ExpertsProblem problem_;
  size_t up_bytes_;  // Of one expert, as is the next.
  size_t down_bytes_;
  std::vector<Batch> batches_;  // By rising number of rows.
  // Offsets in the workspace, which starts with that of the products.
  size_t picks_ = 0;
  size_t outer_rows_ = 0;  // The tokens, and then the results.
  size_t up_rows_ = 0;
  size_t gated_rows_ = 0;
  size_t workspace_bytes_ = 0;
};

}  // namespace fractile::kernels
