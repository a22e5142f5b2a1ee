#pragma once

#include "fractile/fractile.hpp"

// Language models, on token ids. docs/generation.md describes them.
namespace fractile {

using Token = std::int64_t;

// Without a temperature, the folder's own sampling settings fill in those that are left empty.
struct GenerateOptions {
  std::optional<std::int64_t> max_tokens;  // Without it, generation may fill the context.
  std::optional<double> temperature;       // 0 takes the likeliest token.
  std::optional<std::int64_t> top_k;       // 0 keeps all tokens.
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  std::optional<std::uint64_t> seed;       // The default is the generator's, and without that a random one.
  std::optional<std::vector<Token>> stop;  // The default is the model's end tokens. The one that ends it is not given.
  bool draft = true;                       // Checks several guessed tokens in one run, where the text repeats itself.
};

// Asked on the running thread between kernels. True ends the call with ErrorKind::kCancelled.
using IsCancelled = std::function<bool()>;

// The continuation of one prompt, for one thread at a time. It may outlive its generator.
class FRACTILE_API Generation {
 public:
  enum class End { kNotYet, kStopToken, kMaxTokens, kMaxLength };

  // Computes the next token, or gives nothing at the end. After an error it may be called again.
  std::optional<Token> next(const IsCancelled& is_cancelled = nullptr);
  End end() const;

  struct State;

 private:
  friend class Generator;
  explicit Generation(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// A compiled language model. Copies share it, and any number of threads may use it at once.
class FRACTILE_API Generator {
 public:
  struct Work {
    std::int64_t runs = 0;    // Of the model.
    std::int64_t tokens = 0;  // That those runs read.
  };

  // `path` is a model's folder, one of its files or a plan. A `max_length` of 0 is the model's whole context.
  explicit Generator(const std::string& path, const SessionOptions& options = {}, std::int64_t max_length = 0);

  const std::string& folder() const;  // Where the configuration and the tokenizer are: a folder, or the plan.
  // The contents of one of those, such as "tokenizer.json", or null if there is none.
  const std::string* file(const std::string& name) const;
  const std::string& model_path() const;
  std::int64_t vocabulary_size() const;
  std::int64_t max_length() const;  // Of a prompt and its continuation together.
  const std::vector<Token>& end_tokens() const;
  Work work() const;                                // Since it was opened.
  const std::vector<std::string>& notices() const;  // As those of a Session.
  // Writes a plan that also carries the folder's settings, tokenizer and chat template.
  void save(const std::string& path) const;

  // Checks the arguments. Generation::next() does the work.
  Generation generate(std::span<const Token> prompt, const GenerateOptions& options = {}) const;
  // What generate() gives for each prompt, computed together.
  std::vector<std::vector<Token>> generate_batch(std::span<const std::vector<Token>> prompts,
                                                 const GenerateOptions& options = {},
                                                 const IsCancelled& is_cancelled = nullptr) const;
  // Float32 [tokens, vocabulary]. Each row scores the token that would follow.
  Tensor logits(std::span<const Token> tokens, const IsCancelled& is_cancelled = nullptr) const;

  struct State;
  State& state() const { return *state_; }  // For Fractile's own tools.

 private:
  std::shared_ptr<State> state_;
};

}  // namespace fractile
