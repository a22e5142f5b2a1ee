#include <algorithm>

#include "ops/indexing/sort_keys.hpp"
#include "ops/pieces.hpp"
#include "ops/registry.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

// Finds the best k elements of a line. Once it holds k, only an element that beats the worst of them is looked at.
template <class T>
class Selection {
 public:
  using Key = SortKey<T>;
  // Up to this many are kept in order as they come. More are thinned out whenever their room is full.
  static constexpr int64_t kMostInserted = 32;

  Selection(int64_t extent, int64_t k, bool largest) : extent_(extent), k_(k), largest_(largest) {}

  int64_t room() const { return k_ <= kMostInserted ? k_ : 4 * k_ >= extent_ ? extent_ : 2 * k_; }
  // With the spare ones that sorting needs.
  int64_t ranks_needed() const { return std::max(room(), 2 * k_); }

  // Leaves them at the start of `ranks`, best first.
  void select(const T* x, Rank<Key>* ranks) const {
    const int64_t most = room();
    int64_t held = most;
    for (int64_t i = 0; i < held; ++i) ranks[i] = rank(x, i);
    const auto thin = [&] {
      if (held > k_) std::nth_element(ranks, ranks + k_ - 1, ranks + held);
      held = k_;
    };
    const bool inserts = k_ <= kMostInserted;
    inserts ? std::sort(ranks, ranks + k_) : thin();
    for (int64_t i = most; (i = next_rival(x, i, x[index_of(ranks[k_ - 1])])) < extent_; ++i) {
      const Rank<Key> rival = rank(x, i);
      if (rival > ranks[k_ - 1]) continue;
      if (inserts) {
        int64_t place = k_ - 1;
        for (; place > 0 && ranks[place - 1] > rival; --place) ranks[place] = ranks[place - 1];
        ranks[place] = rival;
      } else {
        ranks[held++] = rival;
        if (held == most) thin();
      }
    }
    if (inserts) return;
    thin();
    sort_ranks(std::span(ranks, k_), ranks + k_);
  }

 private:
  Rank<Key> rank(const T* x, int64_t i) const { return rank_of<Key>(largest_ ? ~key_of(x[i]) : key_of(x[i]), i); }

  int64_t next_rival(const T* x, int64_t i, T worst) const {
    return largest_ ? find(x, i, [=](T value) { return !(value <= worst); })
                    : find(x, i, [=](T value) { return !(value >= worst); });
  }

  // Whole blocks are tested at once, which the compiler does with vectors.
  template <class Test>
  int64_t find(const T* x, int64_t i, Test passes) const {
    constexpr int64_t kBlock = 16;
    for (; i + kBlock <= extent_; i += kBlock) {
      if constexpr (sizeof(T) == 8) {
        for (int64_t j = i; j < i + kBlock; ++j) {
          if (passes(x[j])) return j;
        }
      } else {
        std::conditional_t<sizeof(T) == 4, int, T> count = 0;
#pragma GCC unroll 1
        for (int64_t j = 0; j < kBlock; ++j) count += passes(x[i + j]) ? 1 : 0;
        if (count != 0) break;
      }
    }
    while (i < extent_ && !passes(x[i])) ++i;
    return i;
  }

  int64_t extent_;
  int64_t k_;
  bool largest_;
};

// Inputs: data, k. Of equal elements, the earlier comes first.
struct TopK : Named<"TopK", Threaded> {
  int64_t axis = -1;
  bool largest = true;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .max_outputs = 2, .shape_inputs = 0b10}; }
  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit("largest", largest);
    visit.ignore("sorted");  // Without it any order will do.
  }

  void infer(Inference& facts) const override {
    facts.set_dtype(1, DType::kInt64);
    require_element_count(facts, 1, 1);
    const std::optional<Dims> known = known_integers(facts, 1);
    const Dim k = known ? known->front() : Dim::unknown();
    Dims shape = facts.shape(0);
    Dim& extent = shape[resolve_axis(axis, shape.size())];
    if (k.is_constant() && (k.value() < 0 || (extent.is_constant() && k.value() > extent.value()))) {
      throw invalid_model("k must lie in [0, {}], but is {}", extent, k);
    }
    extent = k;
    facts.set(0, facts.dtype(0), shape);
    facts.set(1, DType::kInt64, shape);
  }

  void evaluate(Evaluation& tensors, Threads threads) const override {
    const TensorView& x = tensors.input(0);
    if (tensors.output(0).size() == 0) return;
    const size_t along = resolve_axis(axis, x.rank());
    if (x.shape[along] > UINT32_MAX)
      throw unsupported("an axis of {} elements is past the limit of {}", x.shape[along], UINT32_MAX);
    const AxisSplit split(x.shape, along);
    const int64_t k = tensors.output(0).shape[along];
    threads = Threads(static_cast<int>(std::min<int64_t>(threads.count(), split.outer * split.inner)));
    with_own_type(x.dtype, [&]<class T>(T) {
      const Selection<T> selection(split.extent, k, largest);
      const PerWorker<Rank<SortKey<T>>> ranks(tensors, threads, selection.ranks_needed());
      for_each_line(tensors, threads, split, {dtype_of<T>(), dtype_of<T>(), DType::kInt64}, [&](const Line& line) {
        auto* best = ranks[line.worker].data();
        selection.select(line.x<T>(), best);
        for (int64_t i = 0; i < k; ++i) line.y<T>()[i] = line.x<T>()[index_of(best[i])];
        if (line.y<int64_t>(1) != nullptr)
          std::transform(best, best + k, line.y<int64_t>(1), index_of<Rank<SortKey<T>>>);
      });
    });
  }
};

}  // namespace

void register_top_k_ops(OpRegistry& registry) { registry.add<TopK>(); }

}  // namespace fractile
