// Scalar code: a gather of eight lanes takes longer than eight loads on most processors.
#include "kernels/ml/forest.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <span>

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "base/shape.hpp"

namespace fractile::kernels {
namespace {

constexpr int64_t kWalks = 8;
// Where the fields of a node lie after its place.
constexpr size_t kBound = 0;
constexpr size_t kColumn = 2;
constexpr size_t kChildren = 4;
constexpr size_t kPayload = 6;
constexpr size_t kPairWords = 8;

// Each tree is fetched once for a block of rows, whose keys should stay in the caches meanwhile.
constexpr int64_t kMostBlockRows = 128;
constexpr int64_t kMostBlockBytes = 256 << 10;
// To ask whether all walks have ended costs about two steps, as the answer is hard to predict.
constexpr std::uint32_t kUncheckedSteps = 8;
constexpr double kStepNs = 0.5;

// No key is above it, so a walk stays at a leaf, which is its own first child.
template <class Word>
constexpr Word kHighest = std::numeric_limits<Word>::max();

// Of a number, it lies strictly between 0 and kHighest.
template <class Word, class T>
Word key_of(T value) {
  constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
  const Word bits = std::bit_cast<Word>(value);
  const Word negative = Word{0} - (bits >> (8 * sizeof(Word) - 1));
  return kSign + (((bits & ~kSign) ^ negative) - negative);
}

// Takes each walk to a leaf. Walk i reads the keys of row i * kRowStep.
template <size_t kRowStep, class Word>
[[gnu::always_inline]] inline void walk(const Word* words, const Word* keys, std::uint32_t least_depth,
                                        std::uint32_t depth, std::array<size_t, kWalks>& places) {
  const auto step = [&]() __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kWalks; ++i) {
      const Word* node = words + places[i];
      size_t next = node[kChildren];
      next += (keys + i * kRowStep)[node[kColumn]] > node[kBound] ? 1 : 0;
      asm("" : "+r"(next));  // Keeps the compiler from moving the places into vectors.
      places[i] = next;
    }
  };
  const std::uint32_t unchecked = std::max(least_depth, kUncheckedSteps);
  if (depth <= unchecked + 2) {
    for (std::uint32_t level = 0; level < depth; ++level) step();
    return;
  }
  for (std::uint32_t level = 0; level < unchecked; ++level) step();
  while (true) {
    Word bounds = kHighest<Word>;
#pragma GCC unroll 8
    for (const size_t place : places) bounds &= words[place + kBound];
    if (bounds == kHighest<Word>) return;
    step();
    step();
  }
}

}  // namespace

template <class T>
class Forest<T>::Packer {
 public:
  Packer(const Trees& trees, Forest& forest) : source_(trees), forest_(forest) {}

  void pack() {
    const std::vector<int64_t> targets = only_targets();
    has_votes_ = std::ranges::any_of(source_.roots, [&](size_t root) { return targets[root] == kSeveral; });
    column_of(0, 0);  // Leaves read it.
    packed_.reserve(source_.nodes.size());
    for (const Trees::Node& node : source_.nodes)
      packed_.push_back(node.test == Trees::Test::kLeaf ? leaf(node) : branch(node));
    for (const size_t root : source_.roots) {
      const Packed& top = packed_[root];
      forest_.trees_.push_back({place(top, top), top.least_depth, top.depth, std::max<int64_t>(targets[root], 0)});
    }
    forest_.words_.shrink_to_fit();
  }

 private:
  static constexpr int64_t kNone = -1;
  static constexpr int64_t kSeveral = -2;

  // A node that has no place yet. Each of its parents gets a copy.
  struct Packed {
    Word bound = kHighest<Word>;
    Word column = 0;
    Word children = 0;
    Word payload = 0;
    std::uint32_t least_depth = 0;
    std::uint32_t depth = 0;
  };
  // The keys above those of the range before, up to `bound`.
  struct Range {
    Word bound;
    const Packed* child;
  };

  std::span<const Trees::Vote> votes_of(const Trees::Node& leaf) const {
    return std::span(source_.votes).subspan(leaf.first, leaf.count);
  }

  // For each node, the one target that its leaves vote for, once each.
  std::vector<int64_t> only_targets() const {
    std::vector<int64_t> targets;
    for (const Trees::Node& node : source_.nodes) {
      if (node.test == Trees::Test::kLeaf) {
        targets.push_back(node.count == 0 ? kNone : node.count == 1 ? votes_of(node)[0].target : kSeveral);
        continue;
      }
      const int64_t a = targets[node.children[0]];
      const int64_t b = targets[node.children[1]];
      targets.push_back(a == kNone ? b : b == kNone || a == b ? a : kSeveral);
    }
    return targets;
  }

  Packed leaf(const Trees::Node& node) {
    if (!has_votes_)
      return {.payload = std::bit_cast<Word>(static_cast<T>(node.count > 0 ? votes_of(node)[0].weight : 0))};
    std::vector<Vote>& votes = forest_.votes_;
    const size_t first = votes.size();
    for (const auto& [target, weight] : votes_of(node)) {
      if (weight != 0) votes.push_back({static_cast<std::uint32_t>(target), false, static_cast<T>(weight)});
    }
    if (votes.size() == first) votes.push_back({});
    votes.back().is_last = true;
    return {.payload = static_cast<Word>(first)};
  }

  Packed branch(const Trees::Node& node) {
    using enum Trees::Test;
    const Packed* if_false = &packed_[node.children[0]];
    const Packed* if_true = &packed_[node.children[1]];
    const Packed* if_missing = node.is_true_if_missing != 0 || node.test == kNotEqual ? if_true : if_false;
    if (node.test == kMember)
      return membership(node.feature, std::span(source_.members).subspan(node.first, node.count), if_true, if_false,
                        if_missing);
    if (node.test == kNotEqual) return membership(node.feature, {&node.threshold, 1}, if_false, if_true, if_missing);
    if (node.test == kEqual || std::isnan(node.threshold))
      return membership(node.feature, {&node.threshold, 1}, if_true, if_false, if_missing);
    const bool is_true_below = node.test == kLessOrEqual || node.test == kLess;
    const bool is_equal_above = node.test == kLess || node.test == kGreaterOrEqual;
    const std::array<Range, 2> ranges{
        {{key_of<Word>(static_cast<T>(node.threshold)) - (is_equal_above ? 1 : 0), is_true_below ? if_true : if_false},
         {kHighest<Word>, is_true_below ? if_false : if_true}}};
    return search(column_of(node.feature, if_missing == ranges[0].child ? 0 : kHighest<Word>), ranges);
  }

  Packed membership(int64_t feature, std::span<const double> members, const Packed* inside, const Packed* outside,
                    const Packed* if_missing) {
    std::vector<Word> keys;
    for (const double member : members) {
      if (!std::isnan(member)) keys.push_back(key_of<Word>(static_cast<T>(member)));
    }
    std::ranges::sort(keys);
    std::vector<Range> ranges;
    if (if_missing != outside) ranges.push_back({0, if_missing});
    for (const Word key : keys) ranges.insert(ranges.end(), {{key - 1, outside}, {key, inside}});
    ranges.push_back({kHighest<Word>, outside});
    return search(column_of(feature, 0), ranges);
  }

  Packed search(Word column, std::span<const Range> ranges) {
    if (ranges.size() == 1) return *ranges[0].child;
    const size_t half = ranges.size() / 2;
    const Packed below = search(column, ranges.first(half));
    const Packed above = search(column, ranges.subspan(half));
    return {ranges[half - 1].bound,
            column,
            place(below, above),
            0,
            1 + std::min(below.least_depth, above.least_depth),
            1 + std::max(below.depth, above.depth)};
  }

  Word place(const Packed& below, const Packed& above) {
    std::vector<Word>& words = forest_.words_;
    if (words.size() > kHighest<Word> - kPairWords) throw unsupported("its trees have too many nodes");
    const auto first = static_cast<Word>(words.size());
    words.insert(words.end(),
                 {below.bound, above.bound, below.column, above.column, below.depth == 0 ? first : below.children,
                  above.depth == 0 ? first + 1 : above.children, below.payload, above.payload});
    return first;
  }

  // The keys of eight rows lie side by side.
  Word column_of(int64_t feature, Word missing_key) {
    const auto [found, is_new] = columns_.try_emplace({feature, missing_key}, columns_.size());
    if (is_new) forest_.columns_.push_back({feature, missing_key});
    return static_cast<Word>(found->second * kWalks);
  }

  const Trees& source_;
  Forest& forest_;
  bool has_votes_ = false;
  std::vector<Packed> packed_;  // By node.
  std::map<std::pair<int64_t, Word>, size_t> columns_;
};

template <class T>
Forest<T>::Forest(const Trees& trees)
    : bases_(trees.bases.begin(), trees.bases.end()),
      divisor_(trees.aggregate == Trees::Aggregate::kAverage ? static_cast<T>(trees.roots.size()) : 1) {
  Packer(trees, *this).pack();
}

template <class T>
double Forest<T>::row_ns() const {
  auto steps = static_cast<double>(2 * columns_.size() + bases_.size());
  for (const Tree& tree : trees_) steps += 1 + std::min(tree.depth, 2 * kUncheckedSteps);
  return kStepNs * steps;
}

template <class T>
size_t Forest<T>::block_bytes(int64_t rows) const {
  return round_up(round_up(rows, kWalks) * std::ssize(columns_) * int64_t{sizeof(Word)}, kAlignment);
}

template <class T>
int64_t Forest<T>::block_rows(int64_t rows, Threads threads) const {
  const int64_t fitting = kMostBlockBytes / static_cast<int64_t>(block_bytes(kWalks)) * kWalks;
  return std::clamp(std::min(fitting, round_up(ceil_div(rows, threads.count()), kWalks)), kWalks, kMostBlockRows);
}

template <class T>
size_t Forest<T>::workspace_bytes(int64_t rows, Threads threads) const {
  return threads.count() * block_bytes(block_rows(rows, threads));
}

template <class T>
[[gnu::always_inline]] inline void Forest<T>::add_leaf(size_t leaf, const Tree& tree, T* sums) const {
  const Word payload = words_[leaf + kPayload];
  if (votes_.empty()) {
    sums[tree.target] += std::bit_cast<T>(payload);
    return;
  }
  for (const Vote* vote = &votes_[payload];; ++vote) {
    sums[vote->target] += vote->weight;
    if (vote->is_last) return;
  }
}

template <class T>
void Forest<T>::run_block(const T* x, int64_t rows, int64_t features, T* y, std::byte* workspace) const {
  const int64_t columns = std::ssize(columns_);
  const int64_t targets = std::ssize(bases_);
  const auto keys_of = [&](int64_t row) {
    return reinterpret_cast<Word*>(workspace) + (row - row % kWalks) * columns + row % kWalks;
  };
  for (int64_t row = 0; row < rows; ++row) {
    Word* keys = keys_of(row);
    for (const auto& [feature, missing_key] : columns_) {
      const T value = x[row * features + feature];
      const Word missing = Word{0} - (std::isnan(value) ? 1 : 0);
      *keys = (key_of<Word>(value) & ~missing) | (missing_key & missing);
      keys += kWalks;
    }
  }
  std::fill_n(y, rows * targets, 0);

  // Eight rows walk one tree, and each row that is left walks eight trees.
  const int64_t grouped = rows - rows % kWalks;
  std::array<size_t, kWalks> places{};
  for (size_t index = 0; grouped > 0 && index < trees_.size(); ++index) {
    const Tree tree = trees_[index];
    for (int64_t row = 0; row < grouped; row += kWalks) {
      places.fill(tree.root);
      walk<1>(words_.data(), keys_of(row), tree.least_depth, tree.depth, places);
#pragma GCC unroll 8
      for (int64_t i = 0; i < kWalks; ++i) add_leaf(places[i], tree, y + (row + i) * targets);
    }
  }
  for (size_t first = 0; grouped < rows && first < trees_.size(); first += kWalks) {
    const auto some = std::span(trees_).subspan(first, std::min<size_t>(kWalks, trees_.size() - first));
    const std::uint32_t depth = std::ranges::max(some, {}, &Tree::depth).depth;
    for (int64_t row = grouped; row < rows; ++row) {
#pragma GCC unroll 8
      for (size_t i = 0; i < kWalks; ++i) places[i] = some[std::min(i, some.size() - 1)].root;
      walk<0>(words_.data(), keys_of(row), 0, depth, places);
#pragma GCC unroll 8
      for (size_t i = 0; i < kWalks; ++i) {
        if (i < some.size()) add_leaf(places[i], some[i], y + row * targets);
      }
    }
  }
  for (T* sum = y; sum != y + rows * targets;) {
    for (const T base : bases_) {
      *sum = *sum / divisor_ + base;
      ++sum;
    }
  }
}

template <class T>
void Forest<T>::run(const T* x, int64_t rows, int64_t features, T* y, Threads threads, void* workspace) const {
  const int64_t block = block_rows(rows, threads);
  threads.run(ceil_div(rows, block), [&](int64_t task, int worker) {
    const int64_t first = task * block;
    run_block(x + first * features, std::min(block, rows - first), features, y + first * std::ssize(bases_),
              static_cast<std::byte*>(workspace) + worker * block_bytes(block));
  });
}

template class Forest<float>;
template class Forest<double>;

}  // namespace fractile::kernels
