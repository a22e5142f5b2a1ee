#pragma once

#include "ops/llm/search.hpp"

namespace fractile {

using Tokens = std::vector<int64_t>;

// Feeds the sub-graphs of one Search, and keeps their caches. At first it has a row for each sample.
class SearchDecoder {
 public:
  SearchDecoder(const Search& op, DynamicIo& io, int64_t max_length);

  // What each sample's sequence starts with.
  const std::vector<Tokens>& prompts() const { return prompts_; }
  // Each gives logits [rows, tokens, vocabulary]. In a later step, row i continues row sources[i] of the one before.
  Tensor first_step();
  Tensor next_step(const std::vector<Tokens>& sequences, std::span<const int64_t> sources);

 private:
  Tensor input(Search::Input index) const;
  std::vector<Tensor> call(size_t subgraph, const std::vector<Tensor>& arguments);
  Tensor start_decoder();
  Tensor start_encoder();
  Tensor decode(size_t subgraph, const Tensor& ids, int64_t held);
  Tensor empty_cache(size_t index) const;
  void make_room();

  const Search& op_;
  DynamicIo& io_;
  int64_t max_length_;
  std::vector<Tokens> prompts_;
  // The decoder's inputs. From `first_cache_` on, `cache_count_` of them are its own outputs of the step before.
  std::vector<Tensor> feeds_;
  size_t first_cache_ = 0;
  size_t cache_count_ = 0;
  // For a model without an encoder: each row's attention mask, and the position of its next token.
  std::vector<Tokens> masks_;
  Tokens positions_;
};

}  // namespace fractile
