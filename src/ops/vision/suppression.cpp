#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/indexing/sort_keys.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// The width that every supported processor has.
using Floats = float __attribute__((vector_size(16)));
constexpr size_t kLanes = sizeof(Floats) / sizeof(float);

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

// The boxes that have been chosen, side by side in vectors. The lanes after the last box hold empty ones.
class ChosenBoxes {
 public:
  explicit ChosenBoxes(float most_overlap) : most_overlap_(most_overlap) {}

  int64_t size() const { return static_cast<int64_t>(size_); }

  void clear() {
    groups_.clear();
    size_ = 0;
  }

  void add(const Box& box) {
    if (size_ % kLanes == 0) groups_.emplace_back();
    const size_t lane = size_++ % kLanes;
    for (size_t axis : {0, 1}) {
      groups_.back().low[axis][lane] = box.low[axis];
      groups_.back().high[axis][lane] = box.high[axis];
    }
    groups_.back().area[lane] = box.area();
  }

  // Whether its intersection over union with any of them is too large.
  bool suppress(const Box& box) const {
    const Floats zero{};
    for (const Group& group : groups_) {
      Floats shared = zero + 1;
      for (size_t axis : {0, 1}) {
        const Floats high = group.high[axis] < box.high[axis] ? group.high[axis] : zero + box.high[axis];
        const Floats low = group.low[axis] > box.low[axis] ? group.low[axis] : zero + box.low[axis];
        shared *= high - low > zero ? high - low : zero;
      }
      const auto is_shared = shared > zero;
      const auto suppresses = (is_shared ? shared / (box.area() + group.area - shared) : zero) > most_overlap_;
      std::array<std::uint64_t, 2> halves;
      std::memcpy(halves.data(), &suppresses, sizeof(halves));
      if ((halves[0] | halves[1]) != 0) return true;
    }
    return false;
  }

 private:
  struct Group {
    Floats low[2];
    Floats high[2];
    Floats area;
  };

  float most_overlap_;
  std::vector<Group> groups_;
  size_t size_ = 0;
};

// Chooses boxes by falling score, and drops each that overlaps a chosen one too much. Gives rows of batch, class, box.
struct NonMaxSuppression : Named<"NonMaxSuppression"> {
  enum Input : size_t { kBoxes, kScores, kMostPerClass, kIouThreshold, kScoreThreshold };
  bool center_point_box = false;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 5, .kind = Traits::Kind::kDynamic}; }
  void attributes(AttributeVisitor& visit) override { visit("center_point_box", center_point_box); }

  static void require_shapes(const Dims& boxes, const Dims& scores) {
    if (boxes.size() != 3 || scores.size() != 3 || differ(boxes[0], scores[0]) || differ(boxes[1], scores[2]) ||
        differ(boxes[2], 4)) {
      throw invalid_model("boxes must be [N,boxes,4] and scores [N,classes,boxes], but are {} and {}", boxes, scores);
    }
  }

  void infer(Inference& facts) const override {
    for (size_t input : {kBoxes, kScores, kIouThreshold, kScoreThreshold}) require_float(facts, input);
    require_integer(facts, kMostPerClass);
    require_shapes(facts.shape_of_rank(kBoxes, 3), facts.shape_of_rank(kScores, 3));
    facts.set(0, DType::kInt64, {Dim::unknown(), 3});
  }

  Box box_at(const float* numbers) const {
    Box box;
    for (size_t axis : {0, 1}) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      box.low[axis] = center_point_box ? a - b / 2 : std::min(a, b);
      box.high[axis] = center_point_box ? a + b / 2 : std::max(a, b);
    }
    return box;
  }

  // An empty tensor counts as absent.
  template <class T>
  static T setting(const Evaluation& tensors, size_t input, T absent) {
    return tensors.has(input) && tensors.input(input).size() > 0 ? tensors.scalar<T>(input) : absent;
  }

  // The ranks of the scores that are at least `least`, best first once sorted. Most blocks have none.
  static void find_candidates(std::span<const float> scores, float least, std::vector<std::uint64_t>& ranks) {
    constexpr size_t kBlock = 16;
    ranks.clear();
    for (size_t first = 0; first < scores.size(); first += kBlock) {
      if (first + kBlock <= scores.size()) {
        int passing = 0;
#pragma GCC unroll 1
        for (size_t i = 0; i < kBlock; ++i) passing += scores[first + i] >= least ? 1 : 0;
        if (passing == 0) continue;
      }
      std::array<size_t, kBlock> boxes;
      size_t count = 0;
      for (size_t box = first; box < std::min(first + kBlock, scores.size()); count += scores[box++] >= least ? 1 : 0)
        boxes[count] = box;
      for (size_t box : std::span(boxes).first(count))
        ranks.push_back(rank_of(~key_of(scores[box]), static_cast<int64_t>(box)));
    }
  }

  void reference(Evaluation& tensors) const override {
    const Shape& shape = tensors.input(kScores).shape;
    require_shapes(to_dims(tensors.input(kBoxes).shape), to_dims(shape));
    if (shape[2] > UINT32_MAX) throw unsupported("{} boxes are past the limit of {}", shape[2], UINT32_MAX);
    const auto boxes = tensors.read<float>(kBoxes);
    const auto scores = tensors.read<float>(kScores);
    const auto most = setting<int64_t>(tensors, kMostPerClass, 0);
    const auto threshold = setting<float>(tensors, kScoreThreshold, NAN);
    const float least = std::isnan(threshold)   ? -INFINITY
                        : threshold == INFINITY ? NAN
                                                : std::nextafter(threshold, INFINITY);
    ChosenBoxes chosen(setting<float>(tensors, kIouThreshold, 0));
    std::vector<std::uint64_t> ranks;
    std::vector<std::uint64_t> spare;
    std::vector<int64_t> rows;
    for (int64_t list = 0; most > 0 && !scores.empty() && list < shape[0] * shape[1]; ++list) {
      const int64_t image = list / shape[1];
      find_candidates(scores.subspan(list * shape[2], shape[2]), least, ranks);
      chosen.clear();
      // Few candidates may be needed, so they are sorted in batches that grow.
      for (int64_t next = 0, sorted = 0; next < std::ssize(ranks) && chosen.size() < most; ++next) {
        if (next == sorted) {
          const int64_t wanted = 4 * (next + std::min(most, shape[2]));
          sorted = 2 * wanted < std::ssize(ranks) ? wanted : std::ssize(ranks);
          std::nth_element(ranks.begin() + next, ranks.begin() + sorted, ranks.end());
          spare.resize(sorted - next);
          sort_ranks(std::span(ranks).subspan(next, sorted - next), spare.data());
        }
        const int64_t index = index_of(ranks[next]);
        const Box box = box_at(&boxes[(image * shape[2] + index) * 4]);
        if (chosen.suppress(box)) continue;
        chosen.add(box);
        rows.insert(rows.end(), {image, list % shape[1], index});
      }
    }
    tensors.allocate(0, DType::kInt64, {std::ssize(rows) / 3, 3});
    std::ranges::copy(rows, tensors.write<int64_t>(0).begin());
  }
};

}  // namespace

void register_suppression_ops(OpRegistry& registry) { registry.add<NonMaxSuppression>(); }

}  // namespace fractile
