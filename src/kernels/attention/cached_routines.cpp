#include "kernels/attention/cached_routines.hpp"

#define HWY_TARGET_INCLUDE "kernels/attention/cached_routines.cpp"
#include "kernels/cpu/each_target-inl.hpp"

#include "kernels/attention/lanes-inl.hpp"
#include "kernels/attention/stream-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

static_assert(kTileQueries <= kMostTileRows);
static_assert(kBlockKeys == kCacheBlockKeys && kBlockKeys % kLanes == 0 && kBlockKeys % kRows == 0);

int64_t scratch_floats(int64_t head_size, int64_t value_size) {
  return kTileQueries * (kBlockKeys + 1 + round_up(value_size, kRows) + head_size) +
         kBlockKeys * std::max(head_size, value_size);
}

// Some of a tile's keys or values, as the cache holds them.
struct Rows {
  Rows(const CacheTile& tile, const std::byte* all, int64_t row_size, int64_t first)
      : widen(tile.widen),
        size(row_size),
        row_bytes(size * static_cast<int64_t>(widen != nullptr ? sizeof(Half) : sizeof(float))),
        count(std::clamp<int64_t>(tile.key_count - first, 0, kBlockKeys)),
        data(all + std::min(first, tile.key_count) * row_bytes) {}

  // Where they lie, or else widened into `spare`.
  Matrix as_floats(float* spare) const {
    if (widen != nullptr) widen->run(data, reinterpret_cast<std::byte*>(spare), count * size);
    return {widen != nullptr ? spare : reinterpret_cast<const float*>(data), count, size, size, 1};
  }
  // Their bytes, for fetching.
  Matrix as_lines() const {
    return {reinterpret_cast<const float*>(data), count * row_bytes / kLineBytes, kLineFloats, kLineFloats, 1};
  }

  const ElementCast* widen;
  int64_t size;
  int64_t row_bytes;
  int64_t count;
  const std::byte* data;
};

Rows keys_of(const CacheTile& tile, int64_t first) { return {tile, tile.keys, tile.head_size, first}; }
Rows values_of(const CacheTile& tile, int64_t first) { return {tile, tile.values, tile.value_size, first}; }

HWY_FLATTEN HWY_NOINLINE void cap(float* scores, int64_t size, float softcap) {
  for_vectors(size, [&](int64_t i, Part part) HWY_ATTR {
    part.write(hn::Mul(tanh(hn::Mul(part.read(scores + i), splat(1 / softcap))), splat(softcap)), scores + i);
  });
}

HWY_FLATTEN void scale(const float* from, int64_t size, float factor, bool adds, float* to) {
  for_vectors(size, [&](int64_t i, Part part) HWY_ATTR {
    part.write(hn::MulAdd(part.read(from + i), splat(factor), adds ? part.read(to + i) : zeros()), to + i);
  });
}

// Turns one row's scores for the keys from `first` on into weights, and brings its earlier sums to the new peak.
HWY_FLATTEN HWY_NOINLINE void weigh_row(const CacheTile& tile, int64_t r, int64_t first, int64_t count, float* scores,
                                        const PartialSoftmax& result) {
  if (tile.softcap > 0) cap(scores, count, tile.softcap);
  if (tile.has_bias) scale(tile.bias[r] + first, count, 1, true, scores);
  const int64_t begin = std::clamp<int64_t>(tile.first_seen[r] - first, 0, count);
  const int64_t end = std::clamp<int64_t>(tile.end_seen[r] - first, 0, count);
  const int64_t padded = round_up(count, kLanes);
  std::fill(scores, scores + begin, -kInfinity);
  std::fill(scores + end, scores + padded, -kInfinity);
  const float old_peak = result.peaks[r];
  const float peak = std::max(old_peak, fold_row<AnyMaximum>(scores, padded));
  if (peak != old_peak && first > 0) {
    const float keep = hn::GetLane(exp_below_zero(splat(old_peak - peak)));
    float* sums = result.sums + r * tile.value_size;
    scale(sums, tile.value_size, keep, false, sums);
    result.totals[r] *= keep;
  }
  result.peaks[r] = peak;
  result.totals[r] += exponentiate_row(scores, scores, padded, peak == -kInfinity ? 0 : peak);
}

// A few rows, at the speed at which the cache can be read.
void attend_streaming(const CacheTile& tile, const PartialSoftmax& result, float* scratch) {
  float* scores = scratch;
  float* spare = scores + kTileQueries * kBlockKeys;
  fill(result.sums, tile.rows * tile.value_size, 0);
  const auto with_block = [&](const Rows& rows, const Rows& next, const auto& body) HWY_ATTR {
    const std::byte* ahead = next.count > 0 ? next.data : rows.data;
    if constexpr (kReadsHalves) {
      if (rows.widen != nullptr && rows.size % kLanes == 0) {
        return body(Block<Half>{reinterpret_cast<const Half*>(rows.data), rows.count, rows.size, ahead});
      }
    }
    body(Block<float>{rows.as_floats(spare).data, rows.count, rows.size, ahead});
  };
  for (int64_t first = 0; first < tile.key_count; first += kBlockKeys) {
    const Rows values = values_of(tile, first);
    with_block(keys_of(tile, first), values, [&](const auto& block) HWY_ATTR {
      score_keys(block, tile.queries, tile.rows, tile.scale, scores, kBlockKeys);
    });
    for (int64_t r = 0; r < tile.rows; ++r) weigh_row(tile, r, first, values.count, scores + r * kBlockKeys, result);
    with_block(values, keys_of(tile, first + kBlockKeys),
               [&](const auto& block) HWY_ATTR { add_values(block, scores, kBlockKeys, tile.rows, result.sums); });
  }
}

HWY_FLATTEN HWY_NOINLINE void add_bias_to_lanes(const CacheTile& tile, int64_t first, int64_t count, float* scores,
                                                int64_t width) {
  for (int64_t lane = 0; lane < width; lane += kLanes) {
    for_vectors(count, [&](int64_t k, Part part) HWY_ATTR {
      Floats square[kLanes];
      FRACTILE_UNROLL
      for (int r = 0; r < kLanes; ++r) square[r] = part.read(tile.bias[std::min(lane + r, tile.rows - 1)] + first + k);
      transpose_square(square);
      FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) {
        float* to = scores + (k + i) * width + lane;
        store(hn::Add(load(to), square[i]), to);
      }
    });
  }
}

// Gives a score of -Inf where a row does not see a key. Those that every row sees are passed over.
HWY_NOINLINE void hide_from_lanes(const CacheTile& tile, int64_t first, int64_t count, float* scores, int64_t width) {
  const auto within = [&](int64_t key) { return std::clamp<int64_t>(key - first, 0, count); };
  const int64_t shared_first = within(tile.first_seen[tile.rows - 1]);
  const int64_t shared_end = std::max(shared_first, within(tile.end_seen[0]));
  if (shared_end - shared_first == count) return;
  float begins[kTileQueries] = {};
  float ends[kTileQueries] = {};
  for (int64_t r = 0; r < tile.rows; ++r) {
    begins[r] = static_cast<float>(within(tile.first_seen[r]));
    ends[r] = static_cast<float>(within(tile.end_seen[r]));
  }
  for (const auto& [from, to] : {std::pair<int64_t, int64_t>(0, shared_first), {shared_end, count}}) {
    for (int64_t k = from; k < to; ++k) {
      const Floats key = splat(static_cast<float>(k));
      for (int64_t lane = 0; lane < width; lane += kLanes) {
        float* at = scores + k * width + lane;
        const auto is_seen = hn::And(hn::Le(load(begins + lane), key), hn::Lt(key, load(ends + lane)));
        store(hn::IfThenElse(is_seen, load(at), splat(-kInfinity)), at);
      }
    }
  }
}

HWY_FLATTEN HWY_NOINLINE void lanes_to_rows(const float* from, int64_t width, int64_t rows, int64_t size, float* to) {
  for (int64_t lane = 0; lane < width; lane += kLanes) {
    for_vectors(size, [&](int64_t c, Part part) HWY_ATTR {
      Floats square[kLanes];
      FRACTILE_UNROLL
      for (int i = 0; i < kLanes; ++i) square[i] = i < part.count ? load(from + (c + i) * width + lane) : zeros();
      transpose_square(square);
      FRACTILE_UNROLL for (int r = 0; r < kLanes; ++r) {
        if (lane + r < rows) part.write(square[r], to + (lane + r) * size + c);
      }
    });
  }
}

// Many rows, at the speed of a matrix product. Everything is held transposed, with a query in each lane.
void attend_in_lanes(const CacheTile& tile, const PartialSoftmax& result, float* scratch) {
  const int64_t width = round_up(tile.rows, kLanes);
  float* scores = scratch;
  float* keep = scores + kBlockKeys * width;
  float* sums = keep + width;
  float* queries = sums + round_up(tile.value_size, kRows) * width;
  float* spare = queries + tile.head_size * width;
  rows_to_lanes({tile.queries, tile.rows, tile.head_size, tile.head_size, 1}, tile.scale, queries, width);
  const auto product = width == kLanes ? multiply<1> : width == 2 * kLanes ? multiply<2> : multiply<kMaxVectors>;
  for (int64_t first = 0; first < tile.key_count; first += kBlockKeys) {
    const Rows values = values_of(tile, first);
    const int64_t count = values.count;
    product(keys_of(tile, first).as_floats(spare), queries, nullptr, scores, values.as_lines());
    if (tile.softcap > 0) cap(scores, count * width, tile.softcap);
    if (tile.has_bias) add_bias_to_lanes(tile, first, count, scores, width);
    hide_from_lanes(tile, first, count, scores, width);
    // Weights are summed in fours, and a row's sum must not depend on where the tile's keys end.
    const int64_t padded = round_up(count, 4);
    fill(scores + count * width, (padded - count) * width, -kInfinity);
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      weigh_lanes(scores + lane, padded, width, result.peaks + lane, result.totals + lane, keep + lane);
    }
    product(values.as_floats(spare).transposed(), scores, first > 0 ? keep : nullptr, sums,
            keys_of(tile, first + kBlockKeys).as_lines());
  }
  lanes_to_rows(sums, width, tile.rows, tile.value_size, result.sums);
}

void attend(const CacheTile& tile, const PartialSoftmax& result, float* scratch) {
  fill(result.peaks, round_up(tile.rows, kLanes), -kInfinity);
  fill(result.totals, round_up(tile.rows, kLanes), 0);
  const bool streams = (tile.is_step && tile.rows <= kMostStreamedQueries) || tile.key_count == 0;
  streams ? attend_streaming(tile, result, scratch) : attend_in_lanes(tile, result, scratch);
}

HWY_FLATTEN void rotate(const float* head, int64_t size, const Rotation& rotation, float* to) {
  const auto [cosines, sines, pairs, is_interleaved] = rotation;
  if (is_interleaved) {
    for (int64_t i = 0; i < pairs; ++i) {
      const float x = head[2 * i];
      const float y = head[2 * i + 1];
      to[2 * i] = x * cosines[i] - y * sines[i];
      to[2 * i + 1] = x * sines[i] + y * cosines[i];
    }
  } else {
    for_vectors(pairs, [&](int64_t i, Part part) HWY_ATTR {
      const Floats x = part.read(head + i);
      const Floats y = part.read(head + rotation.pairs + i);
      const Floats cosine = part.read(rotation.cosines + i);
      const Floats sine = part.read(rotation.sines + i);
      part.write(hn::Sub(hn::Mul(x, cosine), hn::Mul(y, sine)), to + i);
      part.write(hn::Add(hn::Mul(x, sine), hn::Mul(y, cosine)), to + rotation.pairs + i);
    });
  }
  const int64_t turned = 2 * pairs;
  for_vectors(size - turned,
              [&](int64_t i, Part part) HWY_ATTR { part.write(part.read(head + turned + i), to + turned + i); });
}

}  // namespace

CacheRoutines target_cache_routines() { return {attend, scratch_floats, rotate, scale, kTileQueries}; }

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

CacheRoutines cache_routines() { return FRACTILE_DISPATCH(target_cache_routines)(); }

}  // namespace fractile::kernels
#endif
