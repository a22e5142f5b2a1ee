#pragma once

#include "ops/control/control_flow.hpp"

namespace fractile {

// ONNX Runtime's BeamSearch, WhisperBeamSearch, GreedySearch and Sampling: the whole loop that generates tokens, around
// a decoder. The sub-graphs are the decoder and, if there is one, a graph that runs once before it. That is an encoder,
// or the decoder of the first step.
struct Search : ControlFlowOp {
  enum class Kind { kBeams, kWhisper, kGreedy, kSampling };
  // Those of WhisperBeamSearch, and then two of Sampling. The importer moves those of the others to these places.
  enum Input : size_t {
    kIds,
    kMaxLength,
    kMinLength,
    kBeams,
    kReturned,
    kLengthPenalty,
    kRepetitionPenalty,
    kVocabularyMask,
    kFirstMask,
    kAttentionMask,
    kDecoderIds,
    kLogitsProcessor,
    kCrossHeads,
    kExtraIds,
    kTemperature,
    kPresenceMask,
    kSeed,
    kInputCount
  };
  enum Model : int64_t { kDecoderOnly, kEncoderDecoder, kWhisper };
  // An input of a sub-graph, as the model declares it.
  struct Parameter {
    std::string name;
    Fact fact;
  };

  Kind kind = Kind::kBeams;
  int64_t model_type = kDecoderOnly;
  int64_t eos_token_id = 0;
  int64_t pad_token_id = 0;
  int64_t decoder_start_token_id = -1;
  int64_t no_repeat_ngram_size = 0;
  int64_t vocab_size = -1;  // The logits may be padded beyond it.
  bool early_stopping = false;
  int64_t translate_token_id = -1;
  int64_t transcribe_token_id = -1;
  int64_t start_of_lm_token_id = -1;
  int64_t no_timestamps_token_id = -1;
  int64_t beginning_timestamp_token_id = -1;
  float temperature = 1;
  float top_p = 0;
  float filter_value = -1e20F;  // The score of the tokens that top_p leaves out.
  int64_t min_tokens_to_keep = 0;
  float presence_penalty = 0;
  bool custom = false;  // Counts top_p from the likeliest token, and not the rest from the least likely.
  std::vector<std::vector<Parameter>> parameters;  // Of each sub-graph.

  // Nothing for any other operator.
  static std::optional<Kind> kind_of(std::string_view name);

  bool has_beams() const { return kind == Kind::kBeams || kind == Kind::kWhisper; }

  std::string_view name() const override;
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
