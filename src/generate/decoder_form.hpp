#pragma once

#include "generate/folder.hpp"
#include "ir/graph.hpp"

namespace fractile {

// How a decoder's graph is to be fed, and what it can do. Exporters differ in all of this.
struct DecoderForm {
  enum class Role {
    kIds,
    kMask,       // 1 for each token that a row holds, old or new.
    kPositions,  // Of the new tokens.
    kStarts,     // How many tokens each row held before the run.
    kLengths,    // How many it holds afterwards.
    kLastPositions,
    kHasPast,       // A merged decoder's choice of branch.
    kLogitsToKeep,  // Always 0, which keeps all.
    kLogitRows,     // See choose_logit_rows().
    kHeld,          // Empty, of shape [tokens before the run, 0].
    kPast,
  };
  struct Input {
    Role role;
    DType dtype;
    size_t rank;
  };
  // One tensor of the cache, such as the keys of a layer.
  struct State {
    size_t input;
    size_t output;
    DType dtype;
    Shape shape;  // For one row of one token.
    size_t axis;  // Of the tokens. Rows are along axis 0.
  };
  enum class Logits { kChosen, kAll, kLast };

  // Reads a freshly imported graph, and edits it to give float32 logits for chosen rows. Throws if it is no decoder.
  static DecoderForm adopt(Graph& graph, const ModelFolder& folder);

  bool is_short(int64_t tokens) const { return short_context && tokens <= *short_context; }

  std::vector<Input> inputs;
  std::vector<State> states;
  size_t output_count = 0;
  size_t logits_output = 0;
  Logits logits = Logits::kChosen;
  int64_t vocabulary = 0;

  // A present has the shape of its past, so one buffer with room to spare serves as both. Otherwise it is longer.
  bool has_buffers = false;
  std::optional<int64_t> capacity;  // Of those buffers, if the model fixes it.
  bool pads_mask = false;           // The mask is as wide as the buffers, so that its shape stays the same.
  bool pads_rows = false;           // The rows of a batch end together, after padding. Otherwise they start together.
  // Past this many tokens the model takes other rotary tables, as Phi-3 does. It goes by the width of the mask.
  std::optional<int64_t> short_context;
  bool reads_many_at_first = true;  // A run may read several tokens into an empty cache.
  bool reads_many_later = true;     // It may also add several to others.
  // A token's result depends on the others in its run, by more than a last bit. Such a model neither drafts nor
  // batches.
  bool mixes_tokens = false;
  bool can_draft = true;
  bool can_batch = true;
  bool misnames_lengths = false;  // It gives one name to the new tokens' extent and to the cache's or the mask's.
};

}  // namespace fractile
