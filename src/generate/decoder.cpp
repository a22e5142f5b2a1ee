#include "generate/decoder.hpp"

#include <algorithm>
#include <cstring>

namespace fractile {
namespace {

using Role = DecoderForm::Role;

const Tensor& shaped(Data& input, DType dtype, const Shape& shape) {
  if (!input.is_tensor() || shape != input.tensor().shape()) input = Tensor(dtype, shape);
  return input.tensor();
}

void fill_with_ones(DType dtype, std::byte* start, int64_t count) {
  const int64_t one = 1;
  const size_t size = size_of(dtype);
  convert(DType::kInt64, &one, dtype, start, 1);
  for (int64_t done = 1; done < count; done *= 2)
    std::memcpy(start + done * size, start, std::min(done, count - done) * size);
}

}  // namespace

Reader::Reader(Decoder& decoder, Cache cache)
    : cache(std::move(cache)),
      decoder_(decoder),
      inputs_(decoder.form.inputs.size()),
      outputs_(decoder.form.output_count) {}

void Reader::write_mask(size_t index, int64_t count) {
  const DecoderForm& form = decoder_.form;
  int64_t width = form.pads_mask ? cache.width() : cache.end() + count;
  if (form.is_short(std::max(prompt_length, cache.end() + count))) width = std::min(width, *form.short_context);
  const Tensor& mask = shaped(inputs_[index], form.inputs[index].dtype, {static_cast<int64_t>(cache.rows()), width});
  std::memset(mask.data(), 0, mask.size_bytes());
  for (size_t row = 0; row < cache.rows(); ++row) {
    const size_t offset = (row * width + cache.start(row)) * size_of(mask.dtype());
    fill_with_ones(mask.dtype(), static_cast<std::byte*>(mask.data()) + offset, cache.length(row) + count);
  }
}

void Reader::write_input(size_t index, std::span<const Token> tokens, int64_t wanted) {
  const auto& [role, dtype, rank] = decoder_.form.inputs[index];
  const auto rows = static_cast<int64_t>(cache.rows());
  const int64_t count = std::ssize(tokens) / rows;
  Shape shape = Shape::filled(rank, 1);
  const auto add_lengths = [&](int64_t extra) {
    for (int64_t row = 0; row < rows; ++row) numbers_.push_back(cache.length(row) + extra);
    if (!shape.empty()) shape[0] = rows;
  };
  numbers_.clear();
  switch (role) {
    case Role::kPast:
      return;
    case Role::kHeld:
      shaped(inputs_[index], dtype, {cache.end(), 0});
      return;
    case Role::kMask:
      return write_mask(index, count);
    case Role::kIds:
      numbers_.assign(tokens.begin(), tokens.end());
      shape = {rows, count};
      break;
    case Role::kPositions:
      for (int64_t i = 0; i < rows * count; ++i) numbers_.push_back(cache.length(i / count) + i % count);
      shape = rank == 2 ? Shape{rows, count} : Shape{count};
      break;
    case Role::kStarts:
      add_lengths(0);
      break;
    case Role::kLengths:
      add_lengths(count);
      break;
    case Role::kLastPositions:
      add_lengths(count - 1);
      break;
    case Role::kHasPast:
      numbers_.push_back(cache.end() > 0 ? 1 : 0);
      break;
    case Role::kLogitsToKeep:
      numbers_.push_back(0);
      break;
    case Role::kLogitRows:
      for (int64_t row = count - wanted; row < count; ++row) numbers_.push_back(row);
      shape = {wanted};
      break;
  }
  convert(DType::kInt64, numbers_.data(), dtype, shaped(inputs_[index], dtype, shape).data(), shape.product());
}

std::span<float> Reader::read(std::span<const Token> tokens, int64_t wanted, const IsCancelled& is_cancelled) {
  const DecoderForm& form = decoder_.form;
  const auto rows = static_cast<int64_t>(cache.rows());
  const Shape shape{rows, wanted, form.vocabulary};
  logits_.resize(std::max<size_t>(logits_.size(), shape.product()));
  if (!logits_tensor_ || shape != logits_tensor_.shape() || logits_tensor_.data() != logits_.data())
    logits_tensor_ = Tensor::borrow(DType::kFloat32, shape, logits_.data());

  for (size_t i = 0; i < inputs_.size(); ++i) write_input(i, tokens, wanted);
  std::ranges::fill(outputs_, Data());
  for (size_t i = 0; i < form.states.size(); ++i) {
    inputs_[form.states[i].input] = cache.tensor(i);
    if (form.has_buffers) outputs_[form.states[i].output] = cache.tensor(i);
  }
  if (form.logits == DecoderForm::Logits::kChosen && wanted > 0) outputs_[form.logits_output] = logits_tensor_;

  const auto poll = [&] { return is_cancelled && is_cancelled(); };
  decoder_.engine.run(inputs_, outputs_, {observer, poll, {}, &decoder_.notices});
  ++decoder_.runs;
  decoder_.tokens_read += std::ssize(tokens);

  if (form.logits != DecoderForm::Logits::kChosen) {
    const std::span<const float> given = outputs_[form.logits_output].tensor().elements<float>();
    const size_t given_per_row = given.size() / rows;
    const size_t per_row = wanted * form.vocabulary;
    if (given_per_row < per_row) throw unsupported("it gives the logits of too few tokens");
    for (int64_t row = 0; row < rows; ++row)
      std::ranges::copy(given.subspan(row * given_per_row, given_per_row).last(per_row),
                        logits_.data() + row * per_row);
  }
  cache.advance(std::ssize(tokens) / rows, outputs_);
  // The cache alone holds its tensors between runs, so that one which it replaces is freed.
  std::ranges::fill(outputs_, Data());
  for (const DecoderForm::State& state : form.states) inputs_[state.input] = {};
  return std::span(logits_).first(shape.product());
}

}  // namespace fractile
