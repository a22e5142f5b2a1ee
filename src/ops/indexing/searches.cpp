// NonZero, Compress and Unique: the lengths of their results depend on what they find.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/copy/cast.hpp"
#include "kernels/copy/gather.hpp"
#include "ops/indexing/addressing.hpp"
#include "ops/indexing/sort_keys.hpp"
#include "ops/pieces.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

// The elements of a tensor that are not zero, a block at a time.
class NonZeros {
 public:
  explicit NonZeros(const TensorView& tensor)
      : tensor_(tensor),
        to_flags_(tensor.dtype == DType::kBool ? DType::kUInt8 : tensor.dtype, DType::kBool, Overflow::kInfinity) {}

  int64_t count() const {
    int64_t total = 0;
    for_each_block([&](int64_t, const std::uint8_t* flags, int64_t length) {
      total += std::accumulate(flags, flags + length, std::uint16_t{0}, std::plus<std::uint16_t>());
    });
    return total;
  }

  void for_each(FunctionRef<void(std::span<const int64_t> positions)> visit) const {
    for_each_block([&](int64_t first, const std::uint8_t* flags, int64_t length) {
      std::array<int64_t, kBlock> positions;
      size_t found = 0;
      for (int64_t word = 0; word < length; word += kWord) {
        std::uint64_t bits;
        std::memcpy(&bits, flags + word, kWord);
        if (bits == 0) continue;
        // Without a branch, which could not be predicted.
        for (int64_t i = word; i < word + kWord; found += flags[i++]) positions[found] = first + i;
      }
      if (found > 0) visit({positions.data(), found});
    });
  }

 private:
  static constexpr int64_t kBlock = 1024;
  static constexpr int64_t kWord = 8;

  // The flags are 0 or 1, and are padded with zeros to whole words.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    std::array<std::uint8_t, kBlock> flags;
    for (int64_t first = 0, size = tensor_.size(); first < size; first += kBlock) {
      const int64_t length = std::min(kBlock, size - first);
      std::fill_n(flags.data() + length, round_up(length, kWord) - length, 0);
      to_flags_.run(tensor_.bytes() + first * size_of(tensor_.dtype), reinterpret_cast<std::byte*>(flags.data()),
                    length);
      visit(first, flags.data(), length);
    }
  }

  const TensorView& tensor_;
  kernels::ElementCast to_flags_;
};

// The base of the operators whose outputs' lengths depend on the contents of their inputs.
struct Search : Op {
  static void require_tensors(const Inference& facts) {
    for (size_t i = 0; i < facts.input_count(); ++i) {
      if (!facts.fact(i).is_tensor()) throw invalid_model("input {} must be a tensor, but is {}", i, facts.fact(i));
    }
  }

  // Empty for an output that the node lacks.
  static std::span<int64_t> integers(Evaluation& tensors, size_t output, const Shape& shape) {
    if (output < tensors.output_count()) tensors.allocate(output, DType::kInt64, shape);
    return tensors.write<int64_t>(output);
  }
};

struct NonZero : Named<"NonZero", Search> {
  Traits traits() const override { return {.kind = Traits::Kind::kDynamic}; }

  void infer(Inference& facts) const override {
    require_tensors(facts);
    const std::optional<Dims>& shape = facts.fact(0).shape;
    facts.set(0, DType::kInt64, {shape ? std::ssize(*shape) : Dim::unknown(2), Dim::unknown()});
  }

  void reference(Evaluation& tensors) const override {
    const Shape& shape = tensors.input(0).shape;
    const NonZeros found(tensors.input(0));
    const int64_t count = found.count();
    const std::span<int64_t> y = integers(tensors, 0, {std::ssize(shape), count});
    if (y.empty()) return;
    const Shape strides = dense_strides(shape);
    int64_t done = 0;
    found.for_each([&](std::span<const int64_t> positions) {
      // Each axis takes its coordinate out of the positions, and leaves the rest in the place of the last axis.
      int64_t* rest = &y[(shape.size() - 1) * count + done];
      std::ranges::copy(positions, rest);
      for (size_t axis = 0; axis + 1 < shape.size(); ++axis)
        divide(rest, std::ssize(positions), strides[axis], &y[axis * count + done]);
      done += std::ssize(positions);
    });
  }

  // Neighbours mostly share their quotient, or have the next.
  static void divide(int64_t* rest, int64_t count, int64_t divisor, int64_t* quotients) {
    for (int64_t i = 0, quotient = 0, base = 0; i < count; ++i) {
      if (static_cast<std::uint64_t>(rest[i] - base) >= static_cast<std::uint64_t>(divisor)) {
        quotient = rest[i] / divisor;
        base = quotient * divisor;
      }
      quotients[i] = quotient;
      rest[i] -= base;
    }
  }
};

// Keeps some slices of input 0 along an axis, or some of its elements if there is no axis.
struct SliceSearch : Search {
  std::optional<int64_t> axis;

  void attributes(AttributeVisitor& visit) override { visit("axis", axis); }

  Dims kept_shape(const Inference& facts, const Dim& count) const {
    if (!axis) return {count};
    Dims shape = facts.shape(0);
    shape[resolve_axis(*axis, shape.size())] = count;
    return shape;
  }

  std::pair<TensorView, size_t> data_and_axis(const Evaluation& tensors) const {
    const TensorView& x = tensors.input(0);
    if (axis) return {x, resolve_axis(*axis, x.rank())};
    return {{x.dtype, {x.size()}, x.data}, 0};
  }

  const TensorView& allocate_kept(Evaluation& tensors, int64_t count) const {
    auto [x, along] = data_and_axis(tensors);
    x.shape[along] = count;
    return tensors.allocate(0, x.dtype, x.shape);
  }
};

// Inputs: data, condition.
struct Compress : Named<"Compress", SliceSearch> {
  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .kind = Traits::Kind::kDynamic}; }

  void infer(Inference& facts) const override {
    require_tensors(facts);
    require_dtype(facts, 1, DType::kBool);
    facts.shape_of_rank(1, 1);
    facts.set(0, facts.dtype(0), kept_shape(facts, Dim::unknown()));
  }

  void reference(Evaluation& tensors) const override {
    const auto [data, along] = data_and_axis(tensors);
    const std::byte* x = data.bytes();
    const AxisSplit split(data.shape, along);
    const NonZeros kept(tensors.input(1));
    const int64_t count = kept.count();
    std::byte* y = allocate_kept(tensors, count).bytes();
    const auto bytes = static_cast<int64_t>(split.inner * size_of(data.dtype));
    kept.for_each([&](std::span<const int64_t> slices) {
      if (slices.back() >= split.extent)
        throw invalid_argument("the condition selects slice {} of {}", slices.back(), split.extent);
      for (int64_t outer = 0; bytes > 0 && outer < split.outer; ++outer)
        kernels::gather_cells(x + outer * split.extent * bytes, slices.data(), std::ssize(slices), bytes,
                              y + outer * count * bytes);
      if (split.outer > 0) y += slices.size() * bytes;
    });
  }
};

// For each string of input 0, a uint64 that sorts as it does.
const void* places_in_order(Evaluation& tensors) {
  const std::span<const StringRef> strings = strings_in(tensors.input(0));
  const auto sorted = tensors.scratch<std::string_view>(std::ssize(strings));
  const auto places = tensors.scratch<std::uint64_t>(std::ssize(strings));
  std::copy(strings.begin(), strings.end(), sorted.begin());
  std::sort(sorted.begin(), sorted.end());
  for (size_t i = 0; i < places.size(); ++i)
    places[i] = std::lower_bound(sorted.begin(), sorted.end(), std::string_view(strings[i])) - sorted.begin();
  return places.data();
}

// Groups equal slices in a hash table, so that memory grows only with the distinct ones.
class DistinctSlices {
 public:
  struct Group {
    std::uint64_t hash;  // That of a single element identifies it.
    int64_t first;
    int64_t count;
  };

  DistinctSlices(Evaluation& tensors, const AxisSplit& split) : split_(split), seed_(tensors.seed()) {
    const bool has_strings = tensors.input(0).dtype == DType::kString;
    with_own_type(has_strings ? DType::kUInt64 : tensors.input(0).dtype, [&]<class T>(T) {
      elements_ = has_strings ? places_in_order(tensors) : tensors.read<T>(0).data();
      key_at_ = [](const void* all, int64_t i) -> std::uint64_t { return key_of(static_cast<const T*>(all)[i]); };
    });
  }

  const std::vector<Group>& groups() const { return groups_; }

  // Gives the slice's group. Groups are numbered as they first occur.
  int64_t add(int64_t slice) {
    if (2 * groups_.size() >= table_.size()) grow();
    const bool is_element = split_.outer * split_.inner == 1;
    const std::uint64_t hash = hash_of(slice);
    size_t at = hash & (table_.size() - 1);
    for (; table_[at] != kEmpty; at = (at + 1) & (table_.size() - 1)) {
      Group& group = groups_[table_[at]];
      if (group.hash != hash || (!is_element && std::is_neq(compare(group.first, slice)))) continue;
      ++group.count;
      return table_[at];
    }
    groups_.push_back({hash, slice, 1});
    return table_[at] = std::ssize(groups_) - 1;
  }

  // The groups in ascending order of value.
  std::vector<int64_t> sorted() const {
    const bool is_empty = split_.outer * split_.inner == 0;
    std::vector<WideRank> ranks(2 * groups_.size());
    std::vector<int64_t> order(groups_.size());
    for (size_t i = 0; i < order.size(); ++i)
      ranks[i] = rank_of(is_empty ? 0 : key(groups_[i].first, 0, 0), static_cast<int64_t>(i));
    sort_ranks(std::span(ranks).first(order.size()), ranks.data() + order.size());
    // Slices that start alike are then put in order by the rest.
    for (size_t start = 0, i = 0; i < order.size(); ++i) {
      order[i] = index_of(ranks[i]);
      if (i + 1 < order.size() && (ranks[i] ^ ranks[i + 1]) >> 64 == 0) continue;
      std::sort(order.begin() + std::exchange(start, i + 1), order.begin() + i + 1,
                [&](int64_t a, int64_t b) { return std::is_lt(compare(groups_[a].first, groups_[b].first)); });
    }
    return order;
  }

 private:
  static constexpr int64_t kEmpty = -1;

  std::uint64_t key(int64_t slice, int64_t outer, int64_t inner) const {
    return key_at_(elements_, (outer * split_.extent + slice) * split_.inner + inner);
  }

  // Each step is a bijection. The seed keeps an input from being made to collide.
  std::uint64_t hash_of(int64_t slice) const {
    std::uint64_t hash = seed_;
    for (int64_t outer = 0; split_.inner > 0 && outer < split_.outer; ++outer) {
      for (int64_t inner = 0; inner < split_.inner; ++inner) {
        hash ^= key(slice, outer, inner);
        hash = (hash ^ hash >> 32) * 0xBF58476D1CE4E5B9;
        hash = (hash ^ hash >> 29) * 0x94D049BB133111EB;
        hash ^= hash >> 32;
      }
    }
    return hash;
  }

  std::strong_ordering compare(int64_t a, int64_t b) const {
    for (int64_t outer = 0; split_.inner > 0 && outer < split_.outer; ++outer) {
      for (int64_t inner = 0; inner < split_.inner; ++inner) {
        if (const auto order = key(a, outer, inner) <=> key(b, outer, inner); std::is_neq(order)) return order;
      }
    }
    return std::strong_ordering::equal;
  }

  void grow() {
    table_.assign(std::max<size_t>(2 * table_.size(), 1024), kEmpty);
    for (int64_t group = 0; group < std::ssize(groups_); ++group) {
      size_t at = groups_[group].hash & (table_.size() - 1);
      while (table_[at] != kEmpty) at = (at + 1) & (table_.size() - 1);
      table_[at] = group;
    }
  }

  AxisSplit split_;
  std::uint64_t seed_;
  const void* elements_ = nullptr;
  std::uint64_t (*key_at_)(const void* elements, int64_t index) = nullptr;
  std::vector<Group> groups_;
  std::vector<int64_t> table_;
};

// Outputs: the distinct slices, where each first occurs, which of them each input slice is, and how often each occurs.
struct Unique : Named<"Unique", SliceSearch> {
  bool sorted = true;

  Traits traits() const override { return {.max_outputs = 4, .kind = Traits::Kind::kDynamic}; }
  void attributes(AttributeVisitor& visit) override {
    SliceSearch::attributes(visit);
    visit("sorted", sorted);
  }

  void infer(Inference& facts) const override {
    require_tensors(facts);
    const Dim count = Dim::unknown();
    for (size_t output : {1, 2, 3}) facts.set(output, DType::kInt64, {output == 2 ? Dim::unknown() : count});
    facts.set(0, facts.dtype(0), kept_shape(facts, count));
  }

  void reference(Evaluation& tensors) const override {
    const auto [x, along] = data_and_axis(tensors);
    const AxisSplit split(x.shape, along);
    const std::span<int64_t> inverse = integers(tensors, 2, {split.extent});
    DistinctSlices distinct(tensors, split);
    for (int64_t slice = 0; slice < split.extent; ++slice) {
      const int64_t group = distinct.add(slice);
      if (!inverse.empty()) inverse[slice] = group;
    }
    const int64_t count = std::ssize(distinct.groups());
    const std::vector<int64_t> order = sorted ? distinct.sorted() : std::vector<int64_t>();
    const std::span<int64_t> firsts =
        tensors.output_count() > 1 ? integers(tensors, 1, {count}) : tensors.scratch<int64_t>(count);
    const std::span<int64_t> counts = integers(tensors, 3, {count});
    const std::span<int64_t> places = tensors.scratch<int64_t>(count);
    for (int64_t place = 0; place < count; ++place) {
      const int64_t group = sorted ? order[place] : place;
      places[group] = place;
      firsts[place] = distinct.groups()[group].first;
      if (!counts.empty()) counts[place] = distinct.groups()[group].count;
    }
    for (int64_t& group : inverse) group = places[group];
    gather_along(x, along, {DType::kInt64, {count}, firsts.data()}, allocate_kept(tensors, count).data, Threads());
  }
};

}  // namespace

void register_searches_ops(OpRegistry& registry) { registry.add<NonZero, Compress, Unique>(); }

}  // namespace fractile
