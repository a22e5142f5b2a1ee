#pragma once

#include "kernels/copy/cast.hpp"

// The vector arithmetic of CachedAttention.
namespace fractile::kernels {

inline constexpr int64_t kMostTileRows = 48;
// The keys of one step of the running softmax.
inline constexpr int64_t kCacheBlockKeys = 96;

// Queries that share a key head, and the keys that they are to take in.
struct CacheTile {
  int64_t rows;
  int64_t head_size;
  int64_t value_size;
  float scale;
  float softcap;
  bool is_step;          // Its few rows may take another path than those of a prompt, which rounds otherwise.
  const float* queries;  // [rows, head_size]

  // Dense rows, of float32 unless there is a cast that widens them from float16.
  const std::byte* keys;
  const std::byte* values;
  const ElementCast* widen;
  int64_t key_count;

  // A row sees the keys in [first_seen, end_seen). Neither bound falls from row to row.
  int64_t first_seen[kMostTileRows];
  int64_t end_seen[kMostTileRows];
  bool has_bias;
  const float* bias[kMostTileRows];
};

// A softmax in progress, for each row of a tile: its largest score, and the sums of its weights and of its weighted
// values, with each weight taken relative to that score.
struct PartialSoftmax {
  PartialSoftmax(float* memory, int64_t rows) : peaks(memory), totals(peaks + rows), sums(totals + rows) {}
  static int64_t floats(int64_t rows, int64_t value_size) { return rows * (2 + value_size); }

  float* peaks;
  float* totals;
  float* sums;  // [rows, value_size]
};

struct Rotation {
  const float* cosines;
  const float* sines;
  int64_t pairs;  // 0 to copy.
  bool is_interleaved;
};

struct CacheRoutines {
  void (*attend)(const CacheTile& tile, const PartialSoftmax& result, float* scratch);
  int64_t (*scratch_floats)(int64_t head_size, int64_t value_size);
  void (*rotate)(const float* head, int64_t size, const Rotation& rotation, float* to);
  // to = factor * from, plus what `to` holds if `adds`.
  void (*scale)(const float* from, int64_t size, float factor, bool adds, float* to);
  int64_t tile_rows;  // At most.
};

// Those of the active instruction set.
CacheRoutines cache_routines();

}  // namespace fractile::kernels
