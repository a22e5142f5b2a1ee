#include "kernels/attention/cached.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {
namespace {

constexpr int64_t kTasksPerThread = 4;
// A split of fewer keys would spend much of its time on starting and on joining the others.
constexpr int64_t kLeastSplitKeys = 32;
constexpr int64_t kLeastSplitKeysPerRow = 4;
constexpr int64_t kUpdateTaskRows = 256;
constexpr int64_t kLeadTokens = 8;

size_t aligned(size_t bytes) { return round_up(static_cast<int64_t>(bytes), kAlignment); }
int64_t aligned_floats(int64_t floats) { return round_up(floats, kAlignment / sizeof(float)); }

double row_pair_ns(const CachedAttentionProblem& p) {
  return static_cast<double>((p.head_size + p.value_size) * size_of(p.cache_dtype)) * Machine::kMemoryNsPerByte;
}

// The heads of consecutive tokens lie far apart, which defeats the hardware's prefetcher.
void fetch(const float* head, int64_t size) {
  for (int64_t i = 0; i < size; i += kLineFloats) __builtin_prefetch(head + i, 0, 2);
  asm volatile("");  // GCC would drop a call that does nothing else.
}

// One sample's step. Positions count all its tokens, whether or not the cache still holds them.
struct Step {
  int64_t start;         // The position of the first query.
  int64_t length;        // The position after the last key that counts.
  int64_t kept;          // The position after the last one that is taken from the past.
  int64_t written;       // The position after the last one that is stored.
  int64_t past_base;     // The position of row 0 of the past,
  int64_t present_base;  // of the present,
  int64_t staged_base;   // and of the workspace's copy, which is made if the present drops keys that a query needs.
  bool is_staged;

  int64_t oldest() const { return is_staged ? staged_base : present_base; }  // That a query can read.
};

// The keys or the values of one head.
struct Side {
  const std::byte* past;
  std::byte* present;
  std::byte* staged;
  const float* fresh;
  int64_t fresh_stride;
  int64_t size;
  int64_t row_bytes;
  bool is_key;
};

}  // namespace

class CachedAttention::Run {
 public:
  Run(const CachedAttention& kernel, const CachedAttentionOperands& operands, void* workspace)
      : kernel_(kernel),
        p_(kernel.problem_),
        io_(operands),
        workspace_(static_cast<std::byte*>(workspace)),
        group_(p_.heads / p_.kv_heads) {}

  void check(int64_t sample) const {
    const int64_t start = start_of(sample);
    const int64_t length = length_of(sample);
    const auto is_moderate = [](int64_t position) { return std::abs(static_cast<double>(position)) < 1e15; };
    if (!is_moderate(start) || !is_moderate(length) || !fits(step_of(sample))) {
      throw invalid_argument("{} tokens cannot follow token {} to make {} in a cache that goes from {} to {} tokens",
                             p_.new_keys, start, length, io_.past_capacity, capacity());
    }
    if (io_.bias != nullptr && io_.bias_columns < step_of(sample).length) {
      throw invalid_argument("the attention bias has {} columns for {} keys", io_.bias_columns, length);
    }
    for (int64_t token = 0; p_.rotary_pairs > 0 && token < p_.queries; ++token) {
      const int64_t position = position_of(sample, token);
      if (position < 0 || position >= io_.angle_rows) {
        throw invalid_argument("position {} is out of range for rotary tables of {} rows", position, io_.angle_rows);
      }
    }
  }

  void update_cache() const {
    if (io_.present_key == nullptr) return;
    const bool is_in_place = io_.present_key == io_.past_key && io_.present_value == io_.past_value;
    const int64_t rows = is_in_place ? p_.new_keys : io_.present_capacity;
    const int64_t heads = p_.batch * p_.kv_heads;
    const Threads threads = kernel_.threads_.for_work(2 * static_cast<double>(heads * rows) * row_pair_ns(p_));
    // The rows of a sliding cache move onto each other, so one task takes them all.
    const int64_t parts = p_.slides ? 1 : std::max<int64_t>(ceil_div(rows, kUpdateTaskRows), 1);
    threads.run(heads * parts, [&](int64_t task, int worker) {
      for (const bool is_key : {true, false}) update(task / parts, is_key, task % parts, parts, worker);
    });
  }

  void attend() const {
    int64_t most_keys = 0;
    for (int64_t sample = 0; sample < p_.batch; ++sample) most_keys = std::max(most_keys, step_of(sample).length);
    if (p_.window > 0) most_keys = std::min(most_keys, p_.window + p_.queries);
    const Threads threads = kernel_.threads_.for_work(estimate_ns(p_, most_keys));
    const int64_t splits = splits_for(most_keys);
    if (splits > 1) std::fill_n(counters(), kernel_.units_, 0);
    threads.run(kernel_.units_ * splits,
                [&](int64_t task, int worker) { attend_split(task / splits, task % splits, splits, worker); });
  }

 private:
  // What suits a lone step over that many keys. It never falls as they grow.
  int64_t splits_for(int64_t keys) const {
    CachedAttentionProblem lone = p_;
    lone.batch = lone.queries = 1;
    if (kernel_.most_splits_ == 1 || kernel_.threads_.for_work(estimate_ns(lone, keys)).count() == 1) return 1;
    const int64_t least_keys = std::max(kLeastSplitKeys, kLeastSplitKeysPerRow * kernel_.tile_rows_);
    const int64_t splits = std::clamp<int64_t>(keys / least_keys, 1, kernel_.most_splits_);
    return splits > kernel_.split_step_ ? splits - splits % kernel_.split_step_ : splits;
  }

  int64_t capacity() const { return io_.present_key != nullptr ? io_.present_capacity : io_.past_capacity; }
  int64_t start_of(int64_t sample) const { return io_.starts != nullptr ? io_.starts[sample] : io_.past_capacity; }
  int64_t length_of(int64_t sample) const {
    return io_.lengths != nullptr ? io_.lengths[sample] : io_.past_capacity + p_.new_keys;
  }
  int64_t position_of(int64_t sample, int64_t token) const {
    return io_.positions != nullptr ? io_.positions[sample * p_.queries + token] : start_of(sample) + token;
  }

  // A full cache drops as many of its oldest rows as the window can spare, all at once.
  int64_t base_of(int64_t length) const {
    if (!p_.slides || length <= capacity()) return 0;
    return round_up(length - capacity(), capacity() - p_.window + 1);
  }

  Step step_of(int64_t sample) const {
    Step step{.start = start_of(sample), .length = length_of(sample)};
    if (io_.present_key == nullptr && !p_.slides) step.length = std::clamp<int64_t>(step.length, 0, capacity());
    step.kept = p_.new_keys > 0 ? step.start : step.length;
    step.written = p_.slides ? step.length : step.kept + p_.new_keys;
    step.past_base = base_of(step.kept);
    step.present_base = base_of(step.length);
    step.staged_base = std::max<int64_t>(step.start - p_.window + 1, 0);
    step.is_staged = p_.slides && p_.new_keys > 1 && step.present_base > step.staged_base;
    return step;
  }

  bool fits(const Step& step) const {
    return step.kept >= 0 && step.kept <= step.length && step.length <= step.kept + p_.new_keys &&
           step.kept - step.past_base <= io_.past_capacity && step.written - step.present_base <= capacity();
  }

  float* worker_floats(int worker) const {
    return reinterpret_cast<float*>(workspace_) + worker * kernel_.worker_floats_;
  }
  int* counters() const { return reinterpret_cast<int*>(workspace_ + kernel_.counters_offset_); }

  Rotation rotation_of(int64_t sample, int64_t token) const {
    const int64_t offset = p_.rotary_pairs > 0 ? position_of(sample, token) * p_.rotary_pairs : 0;
    return {io_.cosines + offset, io_.sines + offset, p_.rotary_pairs, p_.is_interleaved};
  }

  // `head` counts through the key heads of each sample.
  Side side_of(int64_t head, bool is_key) const {
    const int64_t element_bytes = size_of(p_.cache_dtype);
    const int64_t size = is_key ? p_.head_size : p_.value_size;
    const int64_t row_bytes = size * element_bytes;
    const int64_t staged_elements = head * (p_.head_size + p_.value_size) + (is_key ? 0 : p_.head_size);
    const HeadStrides& strides = is_key ? p_.key : p_.value;
    Side side{.past = static_cast<const std::byte*>(is_key ? io_.past_key : io_.past_value),
              .present = static_cast<std::byte*>(is_key ? io_.present_key : io_.present_value),
              .staged = workspace_ + kernel_.staged_offset_ + staged_elements * kernel_.staged_rows_ * element_bytes,
              .fresh = is_key ? io_.key : io_.value,
              .fresh_stride = strides.row,
              .size = size,
              .row_bytes = row_bytes,
              .is_key = is_key};
    if (side.past != nullptr) side.past += head * io_.past_capacity * row_bytes;
    if (side.present != nullptr) side.present += head * io_.present_capacity * row_bytes;
    if (p_.new_keys > 0) side.fresh += head / p_.kv_heads * strides.batch + head % p_.kv_heads * strides.head;
    return side;
  }

  // Writes the rows of positions [first, end) to `to`, from the past and from the new tokens.
  void write_rows(const Side& side, int64_t sample, const Step& step, int64_t first, int64_t end, std::byte* to,
                  int worker) const {
    if (const int64_t old = std::min(end, step.kept) - first; old > 0) {
      const std::byte* from = side.past + (first - step.past_base) * side.row_bytes;
      if (from != to) std::memmove(to, from, old * side.row_bytes);
    }
    for (int64_t position = std::max(first, step.kept); position < end; ++position) {
      const int64_t token = position - step.kept;
      std::byte* row = to + (position - first) * side.row_bytes;
      if (position + kLeadTokens < end) fetch(side.fresh + (token + kLeadTokens) * side.fresh_stride, side.size);
      const bool narrows = !kernel_.narrow_.is_identity();
      float* floats = narrows ? worker_floats(worker) : reinterpret_cast<float*>(row);
      kernel_.routines_.rotate(side.fresh + token * side.fresh_stride, side.size,
                               side.is_key ? rotation_of(sample, token) : Rotation{}, floats);
      if (narrows) kernel_.narrow_.run(reinterpret_cast<const std::byte*>(floats), row, side.size);
    }
  }

  void update(int64_t head, bool is_key, int64_t part, int64_t parts, int worker) const {
    const int64_t sample = head / p_.kv_heads;
    const Step step = step_of(sample);
    const Side side = side_of(head, is_key);
    if (step.is_staged) write_rows(side, sample, step, step.staged_base, step.length, side.staged, worker);
    // In place, the rows that stay where they are and those past the end are left alone.
    const bool is_in_place = side.present == side.past;
    const int64_t base = step.present_base;
    const int64_t from = is_in_place && step.past_base == base ? step.kept : base;
    const int64_t count = (is_in_place ? step.written : base + io_.present_capacity) - from;
    const int64_t first = from + count * part / parts;
    const int64_t end = from + count * (part + 1) / parts;
    const int64_t middle = std::clamp(step.written, first, end);
    write_rows(side, sample, step, first, middle, side.present + (first - base) * side.row_bytes, worker);
    std::fill_n(side.present + (middle - base) * side.row_bytes, (end - middle) * side.row_bytes, std::byte{0});
  }

  // Where one row of a key head comes from.
  struct Query {
    int64_t sample;
    int64_t token;
    int64_t head;
    int64_t first_seen;
    int64_t end_seen;
  };

  Query first_query(int64_t head, int64_t row, const Step& step) const {
    return seeing({head / p_.kv_heads, row / group_, head % p_.kv_heads * group_ + row % group_}, step);
  }

  Query seeing(Query query, const Step& step) const {
    const int64_t after = step.start + query.token + 1;
    const int64_t oldest = step.oldest();
    query.end_seen = std::clamp(p_.is_causal ? after : step.length, oldest, step.length);
    query.first_seen = std::clamp(p_.window > 0 ? after - p_.window : 0, oldest, query.end_seen);
    return query;
  }

  // Calls visit(r, query) for `count` rows of a key head.
  template <class Visit>
  void for_rows(int64_t head, int64_t first_row, int64_t count, const Step& step, const Visit& visit) const {
    Query query = first_query(head, first_row, step);
    const int64_t first_head = head % p_.kv_heads * group_;
    for (int64_t r = 0; r < count; ++r) {
      visit(r, query);
      if (++query.head == first_head + group_) query = seeing({query.sample, query.token + 1, first_head}, step);
    }
  }

  const float* query_of(const Query& query) const {
    return io_.query + query.sample * p_.query.batch + query.head * p_.query.head + query.token * p_.query.row;
  }
  float* output_of(const Query& query) const {
    return io_.output + ((query.sample * p_.queries + query.token) * p_.heads + query.head) * p_.value_size;
  }
  const float* bias_of(const Query& query) const {
    const HeadStrides& strides = io_.bias_strides;
    return io_.bias + query.sample * strides.batch + query.head * strides.head + query.token * strides.row;
  }

  void attend_split(int64_t unit, int64_t split, int64_t most_splits, int worker) const {
    const int64_t head = unit / kernel_.tiles_;
    // The last tokens see the most keys, and short tasks at the end balance the threads.
    const int64_t index = kernel_.tiles_ - 1 - unit % kernel_.tiles_;
    const int64_t row_in_band = index % kernel_.band_tiles_ * kernel_.tile_rows_;
    const int64_t first_row = index / kernel_.band_tiles_ * kernel_.band_rows_ + row_in_band;
    const int64_t rows = std::min(kernel_.tile_rows_, kernel_.band_rows_ - row_in_band);
    const Step step = step_of(head / p_.kv_heads);
    int64_t lowest = first_query(head, first_row, step).first_seen;
    // A prompt's blocks of keys start at the same positions for every tile.
    if (!kernel_.is_step_) lowest = std::max(lowest - lowest % kCacheBlockKeys, step.oldest());
    const int64_t count = first_query(head, first_row + rows - 1, step).end_seen - lowest;
    const int64_t splits = std::min(splits_for(count), most_splits);
    if (split >= splits) return;
    const int64_t first_key = lowest + count * split / splits;

    float* own_partial = worker_floats(worker);
    float* queries = own_partial + kernel_.partial_floats_;
    float* scratch = queries + aligned_floats(kernel_.tile_rows_ * p_.head_size);
    const auto rows_from = [&](bool is_key) {
      const Side side = side_of(head, is_key);
      if (step.is_staged)
        return static_cast<const std::byte*>(side.staged) + (first_key - step.staged_base) * side.row_bytes;
      return (side.present != nullptr ? side.present : side.past) + (first_key - step.present_base) * side.row_bytes;
    };
    CacheTile tile;  // NOLINT(cppcoreguidelines-pro-type-member-init): rows that it lacks are never read.
    tile.rows = rows;
    tile.head_size = p_.head_size;
    tile.value_size = p_.value_size;
    tile.scale = p_.scale;
    tile.softcap = p_.softcap;
    tile.is_step = kernel_.is_step_;
    tile.queries = queries;
    tile.keys = rows_from(true);
    tile.values = rows_from(false);
    tile.widen = kernel_.widen_.is_identity() ? nullptr : &kernel_.widen_;
    tile.key_count = lowest + count * (split + 1) / splits - first_key;
    tile.has_bias = io_.bias != nullptr;
    for_rows(head, first_row, rows, step, [&](int64_t r, const Query& q) {
      kernel_.routines_.rotate(query_of(q), p_.head_size, rotation_of(q.sample, q.token), queries + r * p_.head_size);
      tile.first_seen[r] = q.first_seen - first_key;
      tile.end_seen[r] = q.end_seen - first_key;
      if (tile.has_bias) tile.bias[r] = bias_of(q) + first_key;
    });

    if (first_row > 0) {
      // This thread is likely to take the tile before this one next.
      for_rows(head, first_row - kernel_.tile_rows_, kernel_.tile_rows_, step, [&](int64_t /*r*/, const Query& q) {
        fetch(query_of(q), p_.head_size);
        fetch(output_of(q), p_.value_size);
      });
    }

    float* shared = reinterpret_cast<float*>(workspace_ + kernel_.partials_offset_);
    float* partials = splits == 1 ? own_partial : shared + unit * most_splits * kernel_.partial_floats_;
    kernel_.routines_.attend(tile, partial_of(partials, split), scratch);
    // Whichever split ends last joins them all, in their own order.
    if (splits > 1 && std::atomic_ref(counters()[unit]).fetch_add(1, std::memory_order_acq_rel) != splits - 1) return;
    for_rows(head, first_row, rows, step, [&](int64_t r, const Query& q) { join(partials, splits, r, q); });
  }

  PartialSoftmax partial_of(float* partials, int64_t split) const {
    return {partials + split * kernel_.partial_floats_, aligned_floats(kernel_.tile_rows_)};
  }

  bool is_hidden_by_bias(const Query& query) const {
    return io_.bias != nullptr && std::all_of(bias_of(query) + query.first_seen, bias_of(query) + query.end_seen,
                                              [](float bias) { return bias == -INFINITY; });
  }

  void join(float* partials, int64_t splits, int64_t r, const Query& query) const {
    const float sink = io_.sinks != nullptr ? io_.sinks[query.head] : -INFINITY;
    float peak = sink;
    for (int64_t s = 0; s < splits; ++s) peak = std::max(peak, partial_of(partials, s).peaks[r]);
    const auto weight = [&](float score) { return score == peak ? 1 : std::exp(score - peak); };
    float total = sink == -INFINITY ? 0 : weight(sink);
    for (int64_t s = 0; s < splits; ++s) {
      const PartialSoftmax partial = partial_of(partials, s);
      total += weight(partial.peaks[r]) * partial.totals[r];
    }
    float* output = output_of(query);
    if (!(total > 0)) {
      std::fill_n(output, p_.value_size, total == 0 || is_hidden_by_bias(query) ? 0 : NAN);
      return;
    }
    for (int64_t s = 0; s < splits; ++s) {
      const PartialSoftmax partial = partial_of(partials, s);
      kernel_.routines_.scale(partial.sums + r * p_.value_size, p_.value_size, weight(partial.peaks[r]) / total, s > 0,
                              output);
    }
  }

  const CachedAttention& kernel_;
  const CachedAttentionProblem& p_;
  const CachedAttentionOperands& io_;
  std::byte* workspace_;
  int64_t group_;  // Query heads for each key head.
};

CachedAttention::CachedAttention(const CachedAttentionProblem& problem, Threads threads)
    : problem_(problem),
      threads_(threads),
      routines_(cache_routines()),
      narrow_(DType::kFloat32, problem.cache_dtype, Overflow::kInfinity),
      widen_(problem.cache_dtype, DType::kFloat32, Overflow::kInfinity) {
  const CachedAttentionProblem& p = problem_;
  FRACTILE_ASSERT(p.kv_heads > 0 && p.heads % p.kv_heads == 0 && (!p.slides || p.window > 0));
  is_step_ = p.queries <= kMostStepQueries;
  band_rows_ = (is_step_ ? 1 : p.queries) * (p.heads / p.kv_heads);
  band_tiles_ = ceil_div(band_rows_, routines_.tile_rows);
  tile_rows_ = band_tiles_ <= 1 ? band_rows_ : round_up(ceil_div(band_rows_, band_tiles_), float_lanes());
  tiles_ = (is_step_ ? p.queries : 1) * band_tiles_;
  units_ = p.batch * p.kv_heads * tiles_;
  const int64_t lone_units = p.kv_heads * band_tiles_;
  split_step_ = threads.count() / std::gcd<int64_t>(lone_units, threads.count());
  const int64_t wanted_splits = ceil_div(kTasksPerThread * threads.count(), std::max<int64_t>(lone_units, 1));
  most_splits_ = !is_step_ || threads.count() == 1 || wanted_splits == 1 ? 1
                 : split_step_ <= 2 * wanted_splits                      ? round_up(wanted_splits, split_step_)
                                                                         : wanted_splits;

  partial_floats_ = aligned_floats(PartialSoftmax::floats(aligned_floats(tile_rows_), p.value_size));
  worker_floats_ = partial_floats_ + aligned_floats(tile_rows_ * p.head_size) +
                   aligned_floats(routines_.scratch_floats(p.head_size, p.value_size));
  staged_rows_ = p.slides && p.new_keys > 1 ? p.window + p.new_keys : 0;
  const int64_t split_units = most_splits_ > 1 ? units_ : 0;
  partials_offset_ = checked_bytes({threads.count(), worker_floats_}, sizeof(float));
  counters_offset_ = partials_offset_ + checked_bytes({split_units, most_splits_, partial_floats_}, sizeof(float));
  staged_offset_ = counters_offset_ + aligned(split_units * sizeof(int));
  workspace_bytes_ = staged_offset_ + checked_bytes({p.batch, p.kv_heads, staged_rows_, p.head_size + p.value_size},
                                                    size_of(p.cache_dtype));
}

double CachedAttention::estimate_ns(const CachedAttentionProblem& p, int64_t keys) {
  const auto seen = static_cast<double>(p.is_causal ? std::max<int64_t>(keys - p.queries / 2, 1) : keys);
  const double products = static_cast<double>(p.head_size + p.value_size) + cost::kScoreOperations;
  const double arithmetic_ns =
      static_cast<double>(p.heads * p.queries) * seen * products / float_lanes() * operation_ns();
  const double memory_ns = static_cast<double>(p.kv_heads) * static_cast<double>(keys) * row_pair_ns(p);
  return static_cast<double>(p.batch) * overlapped_ns(arithmetic_ns, memory_ns);
}

void CachedAttention::run(const CachedAttentionOperands& operands, void* workspace) const {
  const Run run(*this, operands, workspace);
  for (int64_t sample = 0; sample < problem_.batch; ++sample) run.check(sample);
  run.update_cache();
  run.attend();
}

}  // namespace fractile::kernels
