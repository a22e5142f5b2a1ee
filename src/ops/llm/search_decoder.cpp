#include "ops/llm/search_decoder.hpp"

#include <algorithm>
#include <cstring>

#include "ops/rules.hpp"
#include "ops/tensor/concat.hpp"

namespace fractile {
namespace {

std::vector<Tokens> rows_of(const Tensor& matrix, std::string_view what) {
  if (matrix.shape().size() != 2 || matrix.size() == 0 || !is_integer(matrix.dtype()))
    throw invalid_argument("{} must be a matrix of integers that is not empty, but is {}", what, matrix);
  const Tokens all = to_vector<int64_t>(matrix);
  std::vector<Tokens> rows;
  for (auto first = all.begin(); first != all.end(); first += matrix.shape()[1])
    rows.emplace_back(first, first + matrix.shape()[1]);
  return rows;
}

// The last `columns` of each row, or all of them.
Tensor matrix_of(const std::vector<Tokens>& rows, int64_t columns = 0) {
  if (columns == 0) columns = std::ssize(rows[0]);
  Tokens all;
  for (const Tokens& row : rows) all.insert(all.end(), row.end() - columns, row.end());
  return make_tensor({std::ssize(rows), columns}, all, DType::kInt32);
}

// A cache of five axes holds keys and values, and has its rows second.
size_t row_axis(size_t rank) { return rank == 5 ? 1 : 0; }

Tensor pick_rows(const Tensor& x, std::span<const int64_t> sources, int64_t rows) {
  Shape shape = x.shape();
  const size_t axis = row_axis(shape.size());
  if (shape.empty() || shape[axis] != rows) throw invalid_model("expected {} rows, but a graph gave {}", rows, x);
  const AxisSplit split(shape, axis);
  const size_t bytes = split.inner * size_of(x.dtype());
  shape[axis] = std::ssize(sources);
  Tensor picked(x.dtype(), shape);
  std::byte* to = view_of(picked).bytes();
  for (int64_t outer = 0; bytes > 0 && outer < split.outer; ++outer) {
    for (const int64_t source : sources) {
      std::memcpy(to, view_of(x).bytes() + (outer * rows + source) * bytes, bytes);
      to += bytes;
    }
  }
  return picked;
}

bool is_length(const Search::Parameter& parameter) { return parameter.name == "past_sequence_length"; }
bool is_cache(const Search::Parameter& parameter) {
  return parameter.name.starts_with("past") && !is_length(parameter);
}

}  // namespace

SearchDecoder::SearchDecoder(const Search& op, DynamicIo& io, int64_t max_length)
    : op_(op), io_(io), max_length_(max_length), feeds_(op.parameters[0].size()) {
  const std::vector<Search::Parameter>& parameters = op.parameters[0];
  first_cache_ = std::ranges::find_if(parameters, is_cache) - parameters.begin();
  cache_count_ = std::ranges::count_if(parameters, is_cache);
  const bool has_encoder = op.model_type != Search::kDecoderOnly;
  if (has_encoder) cache_count_ /= 2;  // The others hold the encoder's keys and values.
  if (cache_count_ == 0 || (has_encoder ? first_cache_ == 0 : first_cache_ != 3))
    throw invalid_model("the decoder's inputs are not those of a model of type {}", op.model_type);

  const Tensor ids = input(Search::kIds);
  if (!has_encoder) {
    prompts_ = rows_of(ids, "input_ids");
  } else if (ids.shape().empty() || ids.size() == 0) {
    throw invalid_argument("input 0 must hold samples, but is {}", ids);
  } else if (op.model_type == Search::kWhisper && input(Search::kDecoderIds)) {
    prompts_ = rows_of(input(Search::kDecoderIds), "decoder_input_ids");
    unify(std::ssize(prompts_), ids.shape()[0], "the samples of decoder_input_ids and of input 0");
  } else {
    prompts_.assign(ids.shape()[0], {op.decoder_start_token_id});
  }
}

Tensor SearchDecoder::input(Search::Input index) const {
  return io_.inputs[index].is_none() ? Tensor() : io_.inputs[index].tensor();
}

std::vector<Tensor> SearchDecoder::call(size_t subgraph, const std::vector<Tensor>& arguments) {
  const std::vector<Search::Parameter>& parameters = op_.parameters[subgraph];
  if (arguments.size() != parameters.size())
    throw invalid_model("a graph has {} inputs, but is given {}", parameters.size(), arguments.size());
  std::vector<Data> all;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& [name, fact] = parameters[i];
    if (!arguments[i]) throw unsupported("the input \"{}\" of a graph is not supported", name);
    const Dims shape = to_dims(arguments[i].shape());
    const auto fits = [](const Dim& a, const Dim& b) { return !differ(a, b); };
    if (arguments[i].dtype() != fact.dtype || (fact.shape && !std::ranges::equal(*fact.shape, shape, fits)))
      throw invalid_model("the input \"{}\" of a graph is {}, but is given {}", name, fact, arguments[i]);
    all.emplace_back(arguments[i]);
  }
  all.insert(all.end(), io_.inputs.begin() + Search::kInputCount, io_.inputs.end());
  std::vector<Tensor> results;
  for (const Data& result : io_.call(subgraph, all)) results.push_back(result.tensor());
  return results;
}

Tensor SearchDecoder::empty_cache(size_t index) const {
  const auto& [name, fact] = op_.parameters[0][index];
  const size_t rank = fact.shape ? fact.shape->size() : 0;
  if (rank < 4 || !(*fact.shape)[rank - 3].is_constant() || !fact.shape->back().is_constant())
    throw invalid_model("the decoder must declare the heads of \"{}\" and their size", name);
  Shape shape = {std::ssize(prompts_), (*fact.shape)[rank - 3].value(), 0, fact.shape->back().value()};
  if (rank == 5) shape.insert(0, 2);
  return {fact.dtype, shape};
}

// A decoder that is told the length of its caches takes buffers that are long enough for the whole search.
void SearchDecoder::make_room() {
  if (std::ranges::none_of(op_.parameters[0], is_length)) return;
  for (Tensor& cache : std::span(feeds_).subspan(first_cache_, cache_count_)) {
    Shape shape = cache.shape();
    if (shape.size() < 4 || shape[shape.size() - 2] > max_length_)
      throw invalid_model("{} is not a cache of at most {} tokens", cache, max_length_);
    shape[shape.size() - 2] = max_length_;
    const Tensor buffer = zeros(cache.dtype(), shape);
    place_along(view_of(cache), view_of(buffer), shape.size() - 2, 0);
    cache = buffer;
  }
}

// `held` counts the tokens in the caches.
Tensor SearchDecoder::decode(size_t subgraph, const Tensor& ids, int64_t held) {
  feeds_[0] = ids;
  for (size_t i = first_cache_; i < feeds_.size(); ++i) {
    const Search::Parameter& parameter = op_.parameters[0][i];
    // The caches have followed their beams already, so to the decoder each row is a sample with one beam.
    if (is_length(parameter)) feeds_[i] = make_tensor<int64_t>({1}, {held}, DType::kInt32);
    if (parameter.name == "beam_width") feeds_[i] = make_tensor<int64_t>({1}, {1}, DType::kInt32);
    if (parameter.name == "cache_indirection") feeds_[i] = zeros(DType::kInt32, {ids.shape()[0], 1, max_length_});
  }
  const std::vector<Tensor> results = call(subgraph, feeds_);
  if (results.size() <= cache_count_)
    throw invalid_model("the decoder gives {} outputs for its logits and {} caches", results.size(), cache_count_);
  std::ranges::copy(std::span(results).subspan(1, cache_count_), &feeds_[first_cache_]);
  return results[0];
}

Tensor SearchDecoder::start_decoder() {
  std::vector<Tokens> positions;
  for (const Tokens& prompt : prompts_) {
    masks_.emplace_back();
    positions.emplace_back();
    int64_t& next = positions_.emplace_back();
    for (const int64_t token : prompt) {
      masks_.back().push_back(token != op_.pad_token_id ? 1 : 0);
      positions.back().push_back(token != op_.pad_token_id ? next++ : 0);
    }
  }
  if (const Tensor mask = input(Search::kAttentionMask)) masks_ = rows_of(mask, "attention_mask");
  feeds_[1] = matrix_of(positions);
  feeds_[2] = matrix_of(masks_);
  for (size_t i = first_cache_; i < first_cache_ + cache_count_; ++i) feeds_[i] = empty_cache(i);
  make_room();
  return decode(op_.parameters.size() - 1, matrix_of(prompts_), 0);
}

Tensor SearchDecoder::start_encoder() {
  const Tensor ids = input(Search::kIds);
  Tensor mask = input(Search::kAttentionMask);
  std::vector<Tensor> arguments = {ids};
  if (op_.model_type == Search::kEncoderDecoder) {
    // Only leading padding is hidden, since the token that ends a text may be the same one.
    std::vector<Tokens> rows = rows_of(ids, "input_ids");
    for (Tokens& row : rows) {
      bool has_begun = false;
      for (int64_t& token : row) token = (has_begun |= token != op_.pad_token_id) ? 1 : 0;
    }
    if (!mask) mask = matrix_of(rows);
    arguments.push_back(mask);
  }
  // An encoder that takes the prompt is the first step too. It gives logits, its states, and caches of both kinds.
  const bool decodes = op_.parameters[1].size() > arguments.size();
  if (decodes) arguments.push_back(matrix_of(prompts_));
  const std::vector<Tensor> results = call(1, arguments);
  const size_t caches = decodes ? 2 * cache_count_ : cache_count_;
  if (results.size() != caches + (decodes ? 2 : 0))
    throw invalid_model("the encoder gives {} outputs, but the decoder needs {} caches of it", results.size(), caches);
  std::ranges::copy(std::span(results).last(caches), &feeds_[first_cache_ + 2 * cache_count_ - caches]);
  for (size_t i = 1; i < first_cache_; ++i) {
    const std::string& name = op_.parameters[0][i].name;
    if (name == "encoder_input_ids") feeds_[i] = ids;
    if (name == "encoder_attention_mask") feeds_[i] = mask;
    if (name == "encoder_hidden_states" && decodes) feeds_[i] = results[1];
  }
  for (size_t i = first_cache_; !decodes && i < first_cache_ + cache_count_; ++i) feeds_[i] = empty_cache(i);
  make_room();
  return decodes ? results[0] : decode(0, matrix_of(prompts_), 0);
}

Tensor SearchDecoder::first_step() {
  return op_.model_type == Search::kDecoderOnly ? start_decoder() : start_encoder();
}

Tensor SearchDecoder::next_step(const std::vector<Tokens>& sequences, std::span<const int64_t> sources) {
  const bool has_encoder = op_.model_type != Search::kDecoderOnly;
  const int64_t held = std::ssize(sequences[0]) - 1;
  const int64_t rows = held == std::ssize(prompts_[0]) ? std::ssize(prompts_) : std::ssize(sequences);
  const bool grows = rows != std::ssize(sequences);
  const bool moves = grows || std::ranges::adjacent_find(sources, std::greater_equal()) != sources.end();
  // What the beams of a sample share is repeated once, after the first step.
  const size_t first = grows && has_encoder ? 1 : first_cache_;
  const size_t end = first_cache_ + (grows && has_encoder ? 2 : 1) * cache_count_;
  for (size_t i = first; moves && i < end; ++i) {
    if (feeds_[i]) feeds_[i] = pick_rows(feeds_[i], sources, rows);
  }
  if (has_encoder) {
    const std::optional<Dims>& declared = op_.parameters[0][0].fact.shape;
    const bool takes_one = declared && declared->size() == 2 && declared->back() == 1;
    return decode(0, matrix_of(sequences, takes_one ? 1 : 0), held);
  }
  unify(std::ssize(masks_), std::ssize(prompts_), "the samples of attention_mask and of input_ids");
  for (Tokens& mask : masks_) mask.push_back(1);
  std::vector<Tokens> masks;
  std::vector<Tokens> positions;
  for (size_t row = 0; row < sequences.size(); ++row) {
    const size_t sample = row * prompts_.size() / sequences.size();
    masks.push_back(masks_[sample]);
    positions.push_back({positions_[sample]});
  }
  for (int64_t& position : positions_) ++position;
  feeds_[1] = matrix_of(positions);
  feeds_[2] = matrix_of(masks);
  return decode(0, matrix_of(sequences, 1), held);
}

}  // namespace fractile
