#pragma once

#include "generate/cache.hpp"
#include "runtime/engine.hpp"

namespace fractile {

// A compiled decoder. Any number of readers may run it at once.
struct Decoder {
  DecoderForm form;
  Engine engine;
  bool trusts_dimension_names = true;  // As it was compiled.
  std::atomic<int64_t> runs = 0;
  std::atomic<int64_t> tokens_read = 0;
  Notices notices;  // Its runs add to them.
};

// Feeds tokens to a decoder, for one thread at a time. A run of the shapes of the last one allocates nothing here.
class Reader {
 public:
  Reader(Decoder& decoder, Cache cache);

  // Adds an equal share of `tokens` to each row of the cache, in one run. Gives [rows, wanted, vocabulary], the logits
  // of each row's last tokens, which last until the next run. If it throws, the cache holds what it held.
  std::span<float> read(std::span<const Token> tokens, int64_t wanted, const IsCancelled& is_cancelled);

  Cache cache;
  int64_t prompt_length = 0;  // A model with a short context must know it from the first chunk on.
  Observer* observer = nullptr;

 private:
  void write_input(size_t index, std::span<const Token> tokens, int64_t wanted);
  void write_mask(size_t index, int64_t count);

  Decoder& decoder_;
  std::vector<Data> inputs_;
  std::vector<Data> outputs_;
  std::vector<int64_t> numbers_;
  std::vector<float> logits_;
  Tensor logits_tensor_;
};

}  // namespace fractile
