#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "base/platform/threads.hpp"

namespace fractile::kernels {

// Decision trees as a model states them. Each node comes after its children, which it may share with other nodes.
struct Trees {
  // In the order of ONNX's numbers for them.
  enum class Test : std::int32_t { kLessOrEqual, kLess, kGreaterOrEqual, kGreater, kEqual, kNotEqual, kMember, kLeaf };
  enum class Aggregate { kAverage, kSum, kMin, kMax };

  // Neither has padding, so their bytes identify them.
  struct Node {
    Test test = Test::kLeaf;
    std::int32_t is_true_if_missing = 0;
    std::int64_t feature = 0;
    double threshold = 0;
    std::array<std::uint32_t, 2> children{};  // For false and for true.
    std::uint32_t first = 0;                  // In `members`, or for a leaf in `votes`.
    std::uint32_t count = 0;
  };
  struct Vote {
    std::int64_t target;
    double weight;
  };

  std::vector<Node> nodes;
  std::vector<std::uint32_t> roots;
  std::vector<double> members;
  std::vector<Vote> votes;
  std::vector<double> bases;  // Added to the result of each target.
  Aggregate aggregate = Aggregate::kSum;
};

// Sums or averages trees, in their order, for rows of T (float or double). Every threshold must be a T.
//
// A walk through one tree mispredicts a branch at every other level. Here a step is four loads and an addition, without
// a branch, and eight walks take their steps in turn, so that none waits for its loads. To that end each feature
// becomes an integer key that sorts as it does, and each test becomes one or more of "is the key above this bound?".
template <class T>
class Forest {
 public:
  explicit Forest(const Trees& trees);

  double row_ns() const;
  std::size_t workspace_bytes(std::int64_t rows, Threads threads) const;
  // From x[rows, features] to y[rows, targets].
  void run(const T* x, std::int64_t rows, std::int64_t features, T* y, Threads threads, void* workspace) const;

 private:
  using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  class Packer;

  // A feature as keys. It has two if some tests send a missing value below their bound and some above.
  struct Column {
    std::int64_t feature;
    Word missing_key;
  };
  struct Tree {
    Word root;
    std::uint32_t least_depth;
    std::uint32_t depth;
    std::int64_t target;  // If leaves hold weights.
  };
  struct Vote {
    std::uint32_t target;
    bool is_last;  // Of its leaf.
    T weight;
  };

  std::int64_t block_rows(std::int64_t rows, Threads threads) const;
  std::size_t block_bytes(std::int64_t rows) const;
  void add_leaf(std::size_t leaf, const Tree& tree, T* sums) const;
  void run_block(const T* x, std::int64_t rows, std::int64_t features, T* y, std::byte* workspace) const;

  // Two siblings take eight words: their bounds, their columns, the places of their children, and their payloads.
  std::vector<Word> words_;
  std::vector<Column> columns_;
  std::vector<Tree> trees_;
  // Empty if each tree votes for one target, and a payload is a weight. Otherwise a payload is the place of a first
  // vote.
  std::vector<Vote> votes_;
  std::vector<T> bases_;
  T divisor_;
};

}  // namespace fractile::kernels
