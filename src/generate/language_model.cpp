#include "generate/language_model.hpp"

#include <algorithm>
#include <bit>

#include "base/platform/fork_safe_mutex.hpp"
#include "kernels/attention/cached.hpp"
#include "ops/llm/cached_attention.hpp"

namespace fractile {
namespace {

// Enough rows for products to run at their peak, and few enough that a run's tensors stay small.
constexpr size_t kChunk = 256;
constexpr size_t kLogitsChunk = 64;
// Attention rounds a prompt's tokens alike in all runs of at least this many. So no run of a longer prompt is shorter,
// and then its answer does not depend on how much of it an earlier call left in the cache.
constexpr size_t kLeastChunk = kernels::CachedAttention::kMostStepQueries + 1;

size_t next_chunk(size_t left, size_t most) { return left > most ? std::min(most, left - kLeastChunk) : left; }
// A decoder that adds one token at a time would sooner start again than add more than this many.
constexpr size_t kMostAddedSingly = 16;
constexpr int64_t kLeastCapacity = 256;
constexpr int64_t kUnstatedContext = 4096;

// Rounding the inputs of products turns a last bit into another token. Only attention over a cache whose rows start
// together gives a token the same bits alone and beside others.
bool depends_on_company(const Program& program, const DecoderForm& form) {
  bool rounds = false;
  bool is_steady = false;
  for_each_step(program.plan, [&](const Plan&, const KernelInfo& step) {
    rounds |= rounds_operands(step.signature.precision);
    is_steady |= step.node != nullptr && step.node->op_if<CachedAttention>() != nullptr && !form.pads_rows;
  });
  return rounds && !is_steady;
}

std::unique_ptr<Decoder> compile_decoder(const ModelFolder& folder, Configuration configuration,
                                         LanguageModel::Compile compile, Threads threads) {
  DecoderForm form;
  configuration.edit_graph = [&](Graph& graph) { form = DecoderForm::adopt(graph, folder); };
  std::unique_ptr<Program> program = compile(configuration);
  if (form.misnames_lengths) {
    program.reset();
    configuration.trust_dimension_names = false;
    program = compile(configuration);
  }
  form.mixes_tokens |= depends_on_company(*program, form);
  if (form.mixes_tokens) form.can_draft = form.can_batch = false;
  return std::unique_ptr<Decoder>(
      new Decoder{std::move(form), Engine(std::move(program), threads), configuration.trust_dimension_names});
}

int64_t checked_length(int64_t wanted, std::optional<int64_t> context, std::optional<int64_t> capacity) {
  if (capacity) context = std::min(context.value_or(*capacity), *capacity);
  if (wanted < 0) throw invalid_argument("max_length must be positive, but is {}", wanted);
  if (context && wanted > *context)
    throw invalid_argument("max_length is {}, but the model's context holds {} tokens", wanted, *context);
  return wanted > 0 ? wanted : context.value_or(kUnstatedContext);
}

}  // namespace

void Transcript::keep_shared(std::span<const Token> text) {
  size_t shared = std::ranges::mismatch(held_, text).in1 - held_.begin();
  if (form_.reads_many_at_first && !form_.reads_many_later && text.size() - shared > kMostAddedSingly) shared = 0;
  reader_.cache.truncate(static_cast<int64_t>(shared));
  held_.resize(shared);
  in_whole_chunks_ = std::min(in_whole_chunks_, shared - shared % kChunk);
}

void Transcript::prepare(std::span<const Token> text, int64_t capacity) {
  const bool has_same_tables = form_.is_short(reader_.prompt_length) == form_.is_short(std::ssize(text));
  keep_shared(text.first(has_same_tables ? text.size() : 0));
  if (form_.reads_many_later) {
    const size_t kept = std::min(held_.size(), text.size() - std::min(text.size(), kLeastChunk));
    keep_shared(text.first(kept >= kLeastChunk ? kept : 0));
  }
  // Only these are cut as they would be if the cache were empty.
  if (form_.mixes_tokens) keep_shared(text.first(form_.reads_many_later ? in_whole_chunks_ : 0));
  reader_.prompt_length = std::ssize(text);
  reader_.cache.reserve(capacity);
  held_.reserve(capacity);
}

std::span<float> Transcript::read(std::span<const Token> text, int64_t wanted, const IsCancelled& is_cancelled) {
  keep_shared(text.first(text.size() - wanted));
  std::span<float> logits;
  while (held_.size() < text.size()) {
    const size_t left = text.size() - held_.size();
    size_t count = held_.empty() && form_.reads_many_at_first ? left : 1;
    if (form_.reads_many_later) count = next_chunk(left, kChunk);
    const std::span<const Token> chunk = text.subspan(held_.size(), count);
    logits = reader_.read(chunk, count == left ? wanted : 0, is_cancelled);
    if (count == kChunk && held_.size() == in_whole_chunks_) in_whole_chunks_ += kChunk;
    held_.insert(held_.end(), chunk.begin(), chunk.end());
  }
  return logits;
}

void Transcript::score(std::span<const Token> text, size_t chunk, const IsCancelled& is_cancelled, TakeLogits take) {
  const bool gives_one_row = !form_.reads_many_at_first || form_.logits == DecoderForm::Logits::kLast;
  if (!form_.reads_many_later) chunk = text.size();
  for (size_t done = 0, count = 0; done < text.size(); done += count) {
    count = gives_one_row ? 1 : next_chunk(text.size() - done, chunk);
    take(done, read(text.first(done + count), static_cast<int64_t>(count), is_cancelled));
  }
}

LanguageModel::LanguageModel(ModelFolder described, Configuration configuration, Compile compile, Threads threads,
                             int64_t wanted_length, std::optional<std::uint64_t> default_seed)
    : folder(std::move(described)),
      seed(default_seed),
      decoder(compile_decoder(folder, std::move(configuration), compile, threads)),
      max_length(checked_length(wanted_length, folder.context_length, decoder->form.capacity)) {}

Configuration LanguageModel::as_decoder(Configuration configuration) const {
  configuration.edit_graph = [this](Graph& graph) { DecoderForm::adopt(graph, folder); };
  configuration.trust_dimension_names = decoder->trusts_dimension_names;
  return configuration;
}

void LanguageModel::check(std::span<const Token> tokens, int64_t room) const {
  if (tokens.empty()) throw invalid_argument("the prompt is empty; it needs at least one token");
  if (std::ssize(tokens) + room > max_length) {
    throw invalid_argument("the prompt has {} tokens, but the context holds {}{}", tokens.size(), max_length,
                           room > 0 ? " with the answer" : "");
  }
  check_vocabulary(tokens);
}

void LanguageModel::check_vocabulary(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token < 0 || token >= decoder->form.vocabulary)
      throw invalid_argument("token {} is not in the vocabulary, of 0 to {}", token, decoder->form.vocabulary - 1);
  }
}

int64_t LanguageModel::capacity_for(int64_t length) const {
  const std::uint64_t rounded = std::bit_ceil(static_cast<std::uint64_t>(std::max(length, kLeastCapacity)));
  return static_cast<int64_t>(std::min<std::uint64_t>(rounded, max_length));
}

LanguageModel::Lease LanguageModel::lease() {
  std::unique_lock lock(ForkSafeMutex<LanguageModel>::get());
  Transcript* idle = idle_.release();
  lock.unlock();
  return {idle != nullptr ? idle : new Transcript(*decoder), {this}};
}

void LanguageModel::GiveBack::operator()(Transcript* transcript) const {
  std::unique_ptr<Transcript> other(transcript);
  const std::lock_guard lock(ForkSafeMutex<LanguageModel>::get());
  model->idle_.swap(other);
}

Tensor LanguageModel::logits(std::span<const Token> tokens, const IsCancelled& is_cancelled) {
  check(tokens, 0);
  const DecoderForm& form = decoder->form;
  const Tensor result(DType::kFloat32, {std::ssize(tokens), form.vocabulary});
  const Lease transcript = lease();
  transcript->prepare(tokens, capacity_for(std::ssize(tokens)));
  transcript->score(tokens, kLogitsChunk, is_cancelled, [&](size_t first, std::span<const float> logits) {
    std::ranges::copy(logits, &result.elements<float>()[first * form.vocabulary]);
  });
  return result;
}

}  // namespace fractile
