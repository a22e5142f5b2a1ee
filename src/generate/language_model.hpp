#pragma once

#include "compile/pipeline.hpp"
#include "generate/decoder.hpp"

namespace fractile {

// A cache of one row, with the tokens that it holds.
class Transcript {
 public:
  // Takes the logits of consecutive tokens, from the one numbered `first` on.
  using TakeLogits = FunctionRef<void(size_t first, std::span<const float> logits)>;

  explicit Transcript(Decoder& decoder, Observer* observer = nullptr)
      : form_(decoder.form), reader_(decoder, Cache(decoder.form)) {
    reader_.observer = observer;
  }

  const Cache& cache() const { return reader_.cache; }
  // Keeps no more than the start that it shares with `text`, and makes room for `capacity` tokens.
  void prepare(std::span<const Token> text, int64_t capacity);
  // Makes the cache hold `text`, of which it reads only what it lacks, in chunks. Gives the logits of the last
  // `wanted` tokens, which one run must be able to give.
  std::span<float> read(std::span<const Token> text, int64_t wanted, const IsCancelled& is_cancelled);
  // Reads all of `text`, in runs of up to `chunk` tokens where the decoder allows, and gives the logits of each token.
  void score(std::span<const Token> text, size_t chunk, const IsCancelled& is_cancelled, TakeLogits take);

 private:
  void keep_shared(std::span<const Token> text);

  const DecoderForm& form_;
  Reader reader_;
  std::vector<Token> held_;
  size_t in_whole_chunks_ = 0;  // How many at the start were read in them.
};

// A folder's decoder, and the transcript of the last call, whose start the next call may share. Any thread may use it.
class LanguageModel {
 public:
  using Compile = FunctionRef<std::unique_ptr<Program>(const Configuration&)>;
  struct GiveBack {
    LanguageModel* model;
    void operator()(Transcript* transcript) const;
  };
  using Lease = std::unique_ptr<Transcript, GiveBack>;

  LanguageModel(ModelFolder described, Configuration configuration, Compile compile, Threads threads,
                int64_t wanted_length, std::optional<std::uint64_t> default_seed);

  // Adds the edits and the assumptions with which the decoder was compiled. The result must not outlive this.
  Configuration as_decoder(Configuration configuration) const;
  void check_vocabulary(std::span<const Token> tokens) const;
  // Throws unless they are tokens of the vocabulary, and `room` more fit after them.
  void check(std::span<const Token> tokens, int64_t room) const;
  // What buffers should hold for a text that may grow to `length`. There are few sizes, since each is bound anew.
  int64_t capacity_for(int64_t length) const;
  // A transcript for one caller alone.
  Lease lease();
  Tensor logits(std::span<const Token> tokens, const IsCancelled& is_cancelled);

  const ModelFolder folder;
  const std::optional<std::uint64_t> seed;
  const std::unique_ptr<Decoder> decoder;
  const int64_t max_length;

 private:
  std::unique_ptr<Transcript> idle_;
};

}  // namespace fractile
