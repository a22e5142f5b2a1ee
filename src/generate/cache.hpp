#pragma once

#include "generate/decoder_form.hpp"

namespace fractile {

// The keys and values of the tokens that a decoder has read, for one text in each row.
class Cache {
 public:
  // `longest` is the longest text that copy_row() will bring.
  explicit Cache(const DecoderForm& form, size_t rows = 1, int64_t longest = 0);

  size_t rows() const { return lengths_.size(); }
  int64_t length(size_t row = 0) const { return lengths_[row]; }
  // The tensors' extent along their axis of tokens, where a row's tokens start on it, and where the last ones end.
  int64_t width() const { return width_; }
  int64_t start(size_t row) const { return form_.pads_rows ? end_ - lengths_[row] : 0; }
  int64_t end() const;
  const Tensor& tensor(size_t state) const { return tensors_[state]; }

  // Makes room in buffers for that many tokens in each row. Room costs no memory until it is written.
  void reserve(int64_t tokens);
  // Forgets all but the first tokens of its one row.
  void truncate(int64_t length);
  // Takes the one row of `source`.
  void copy_row(size_t row, const Cache& source);
  // The last row takes its place.
  void remove_row(size_t row);
  // After a run that read `count` tokens in each row.
  void advance(int64_t count, std::span<Data> outputs);

 private:
  Tensor allocate_state(size_t state, int64_t width) const;
  void reallocate(int64_t width);

  const DecoderForm& form_;
  std::vector<int64_t> lengths_;
  int64_t width_;
  int64_t end_;                  // Of padded rows.
  std::vector<Tensor> tensors_;  // By state.
};

}  // namespace fractile
