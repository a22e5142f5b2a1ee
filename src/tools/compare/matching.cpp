#include "tools/compare/matching.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <set>
#include <tuple>
#include <utility>

namespace fractile {
namespace {

// These are distances between sketches.
constexpr double kEqual = 1e-4;       // Below it, two tensors differ only by how their sums were ordered.
constexpr double kClose = 0.1;        // A pair this close is very likely to be at the same place in both graphs.
constexpr double kSimilar = 0.5;      // Values alone make a pair up to this.
constexpr double kUnrelated = 0.7;    // From here on, values say nothing about which candidate is right.
constexpr int64_t kLeastTelling = 8;  // Elements. Fewer may be similar by chance.
constexpr size_t kMostSearched = 256;

// The hints that two tensors are the same, by how much each is trusted.
constexpr int kSamePlace = 3;
constexpr int kSameName = 2;
constexpr int kSameNode = 2;
constexpr int kNearby = 1;

// Where a tensor of the subject lies in the reference: after the partners of the tensors that it comes from.
struct Anchor {
  std::optional<size_t> latest;
  std::optional<size_t> close;  // The latest of a close pair, in case `latest` is false.
  int unpaired = 0;             // The nodes since `latest`.
  bool is_lost = false;         // The values of that pair are unrelated, so those that follow will be too.
};

struct Candidate {
  int name_hints = 0;
  int place_hints = 0;
  int depth = std::numeric_limits<int>::max();
};

using NameIndex = std::multimap<std::string_view, size_t>;

// The operator that does a node's work, whether on floats or on codes.
std::string_view float_op(const Surveyed& tensor) {
  constexpr std::string_view kOnCodes = "QLinear";
  return std::string_view(tensor.main_op).substr(tensor.main_op.starts_with(kOnCodes) ? kOnCodes.size() : 0);
}

class Matcher {
 public:
  Matcher(const ModelSurvey& subject, const ModelSurvey& reference, Partners known)
      : subject_(subject.tensors),
        reference_(reference.tensors),
        partners_(std::move(known)),
        is_guessed_(subject_.size()),
        anchors_(subject_.size()),
        taken_(reference_.size()) {
    for (size_t i = 0; i < reference_.size(); ++i) {
      for (const std::string_view stem : stems_of(reference_[i].name)) by_name_.emplace(stem, i);
      for (const std::string_view stem : stems_of(reference_[i].node)) by_node_.emplace(stem, i);
      if (reference_[i].inputs.empty()) roots_.push_back(i);
    }
  }

  Matches match() {
    for (size_t i = 0; i < subject_.size(); ++i) match_forwards(i);
    for (size_t i = subject_.size(); i-- > 0;) match_inputs(i);
    return {std::move(partners_), std::move(is_guessed_)};
  }

 private:
  static bool is_alike(const Surveyed& a, const Surveyed& b) {
    return a.is_real() == b.is_real() && a.times == b.times && (!a.is_input() || b.is_input());
  }

  static bool is_same_step(const Surveyed& a, const Surveyed& b) {
    return a.op == b.op && a.main_op == b.main_op && a.inputs.size() == b.inputs.size();
  }

  // Whether it is the same step on the same tensors.
  bool is_same_place(const Surveyed& tensor, size_t index) const {
    const Surveyed& other = reference_[index];
    return !taken_[index] && is_same_step(tensor, other) && std::ranges::all_of(tensor.inputs, [&](size_t input) {
      return partners_[input] && std::ranges::count(other.inputs, *partners_[input]) > 0;
    });
  }

  void match_forwards(size_t index) {
    const Surveyed& tensor = subject_[index];
    Anchor& anchor = anchors_[index];
    for (const size_t input : tensor.inputs) {
      const Anchor& before = anchors_[input];
      if (before.latest > anchor.latest || (before.latest == anchor.latest && before.unpaired < anchor.unpaired))
        anchor = {before.latest, anchor.close, before.unpaired, before.is_lost};
      anchor.close = std::max(anchor.close, before.close);
    }
    std::optional<size_t>& partner = partners_[index];
    if (!partner) {
      std::map<size_t, Candidate> candidates = candidates_for(tensor, anchor);
      partner = best_of(tensor, candidates);
      is_guessed_[index] = !partner || candidates[*partner].name_hints + candidates[*partner].place_hints <= kNearby;
    }
    if (!partner) {
      ++anchor.unpaired;
      return;
    }
    const double gap = distance(tensor, reference_[*partner]);
    anchor = {partner, gap < kClose ? partner : anchor.close, 0, gap >= kUnrelated};
    taken_[*partner] = std::min(taken_[*partner].value_or(gap), gap);
  }

  // The inputs of two nodes that do the same are the same too. That finds a node that only the subject has.
  void match_inputs(size_t index) {
    const std::optional<size_t> partner = partners_[index];
    if (!partner) return;
    const Surveyed& tensor = subject_[index];
    const Surveyed& other = reference_[*partner];
    if (!is_same_step(tensor, other)) return;
    for (size_t i = 0; i < tensor.inputs.size(); ++i) {
      const Surveyed& a = subject_[tensor.inputs[i]];
      const Surveyed& b = reference_[other.inputs[i]];
      std::optional<size_t>& guess = partners_[tensor.inputs[i]];
      if (!is_guessed_[tensor.inputs[i]] || !is_alike(a, b) || a.shape != b.shape) continue;
      if (guess &&
          (std::ranges::count(other.inputs, *guess) > 0 || distance(a, b) > 2 * distance(a, reference_[*guess])))
        continue;
      guess = other.inputs[i];
    }
  }

  // The tensors that follow an anchor, nearest first, with the number of nodes that lead to each.
  std::map<size_t, int> search_from(std::optional<size_t> anchor) const {
    std::map<size_t, int> depths;
    std::deque<size_t> waiting;
    const auto reach = [&](size_t index, int depth) {
      if (depths.size() < kMostSearched && depths.emplace(index, depth).second) waiting.push_back(index);
    };
    for (const size_t start : anchor ? std::vector{*anchor} : roots_)
      reach(start, reference_[start].is_input() || anchor ? 0 : 1);
    for (; !waiting.empty(); waiting.pop_front()) {
      for (const size_t reader : reference_[waiting.front()].readers) reach(reader, depths[waiting.front()] + 1);
    }
    return depths;
  }

  std::map<size_t, Candidate> candidates_for(const Surveyed& tensor, const Anchor& anchor) const {
    constexpr int kMostNearby = 4;
    std::map<size_t, Candidate> candidates;
    if (anchor.close != anchor.latest) {
      for (const auto& [index, depth] : search_from(anchor.close)) candidates.try_emplace(index);
    }
    std::vector<size_t> in_place;
    for (const auto& [index, depth] : search_from(anchor.latest)) {
      Candidate& candidate = candidates[index];
      candidate.depth = depth;
      if (depth == 1 && is_same_place(tensor, index)) {
        in_place.push_back(index);
      } else if (depth > 0 && depth + anchor.unpaired <= kMostNearby && !anchor.is_lost && !taken_[index]) {
        candidate.place_hints = reference_[index].op == tensor.op ? kNearby : 0;
      }
    }
    // Without values, nothing tells apart several nodes in one place, such as the projections of an attention.
    if (in_place.size() == 1 || !anchor.is_lost) {
      for (const size_t index : in_place) candidates[index].place_hints = kSamePlace;
    }
    for (const size_t index : named(by_name_, tensor.name)) candidates[index].name_hints += kSameName;
    for (const size_t index : named(by_node_, tensor.node)) {
      if (reference_[index].op == tensor.op || float_op(reference_[index]) == float_op(tensor))
        candidates[index].name_hints += kSameNode;
    }
    pass_hints_on(tensor, candidates);
    return candidates;
  }

  // A quantiser drops a Relu or a Clip, and lets the range of the codes do its work. Names then point to the tensor
  // before the one that is meant: the codes keep the name of the product, or the product takes that of the Relu.
  void pass_hints_on(const Surveyed& tensor, std::map<size_t, Candidate>& candidates) const {
    const auto is_activation = [](const Surveyed& each) { return each.op == "Relu" || each.op == "Clip"; };
    const auto cuts_off = [](const Surveyed& each) { return each.codes && !each.codes->has_negatives(); };
    for (auto& [index, candidate] : candidates) {
      const Surveyed& other = reference_[index];
      if (other.readers.size() != 1 || candidate.name_hints == 0 || is_activation(other) || other.codes) continue;
      const Surveyed& reader = reference_[other.readers[0]];
      if ((cuts_off(tensor) && is_activation(reader)) || (is_activation(tensor) && cuts_off(reader))) {
        candidates[other.readers[0]].name_hints += std::exchange(candidate.name_hints, 0);
        candidate.place_hints = 0;
      }
    }
  }

  static std::set<size_t> named(const NameIndex& index, std::string_view name) {
    std::set<size_t> found;
    for (const std::string_view stem : stems_of(name)) {
      for (auto [entry, end] = index.equal_range(stem); entry != end; ++entry) found.insert(entry->second);
    }
    return found;
  }

  static double distance(const Surveyed& a, const Surveyed& b) {
    const bool fits = a.shape.product() == b.shape.product();
    return std::clamp(fits ? distance_between(a, b) : kUnrelated, kEqual, kUnrelated);
  }

  // Values decide, but a candidate without a hint must be twice as near as one with, and more hints break a near tie.
  std::optional<size_t> best_of(const Surveyed& tensor, const std::map<size_t, Candidate>& candidates) const {
    const bool has_namesake = std::ranges::any_of(candidates, [&](const auto& entry) {
      return entry.second.name_hints > 0 && is_alike(tensor, reference_[entry.first]);
    });
    std::optional<size_t> best;
    std::tuple<double, bool, bool, int> lowest;
    for (const auto& [index, candidate] : candidates) {
      const Surveyed& other = reference_[index];
      const int hints = candidate.name_hints + candidate.place_hints;
      const bool is_same_size = tensor.shape.product() == other.shape.product();
      if (!is_alike(tensor, other) || (!is_same_size && hints < kSamePlace)) continue;
      const double gap = distance(tensor, other);
      if (hints == 0) {
        if (gap > (tensor.is_real() ? kSimilar : kEqual) || (tensor.shape.product() < kLeastTelling && gap > kEqual))
          continue;
        // Another tensor may stand for it already. This one must then be nearer, or a copy that no name speaks against.
        const double rival = taken_[index].value_or(HUGE_VAL);
        const bool is_copy = gap <= rival * 1.01 || (tensor.codes && gap <= rival + kClose);
        if (gap > rival / 2 && (has_namesake || !is_copy)) continue;
      }
      const std::tuple cost{gap * (hints > 0 ? 0.5 - 0.02 * hints : 1), tensor.shape != other.shape,
                            tensor.op != other.op, candidate.depth};
      if (!best || cost < lowest) std::tie(best, lowest) = std::tie(index, cost);
    }
    return best;
  }

  const std::vector<Surveyed>& subject_;
  const std::vector<Surveyed>& reference_;
  Partners partners_;
  std::vector<bool> is_guessed_;
  std::vector<Anchor> anchors_;
  std::vector<std::optional<double>> taken_;  // By tensor of the reference: the distance of its nearest partner.
  NameIndex by_name_;
  NameIndex by_node_;
  std::vector<size_t> roots_;
};

}  // namespace

Matches match_tensors(const ModelSurvey& subject, const ModelSurvey& reference, Partners known) {
  return Matcher(subject, reference, std::move(known)).match();
}

std::vector<std::string_view> stems_of(std::string_view name) {
  // What ONNX Runtime's quantisers, its optimiser and its float16 converter append to a name starts with these.
  constexpr std::string_view kMarks[] = {
      "_QuantizeLinear", "_DequantizeLinear", "_quant",       "_MatMul_quant",   "_Q4", "_Q8", "_matmul_Q", "_nchwc",
      "_token_",         "_cast_to_",         "_output_cast", "/MatMulAddFusion"};
  constexpr std::string_view kFused = "fused ";
  std::vector<std::string_view> stems;
  if (!name.empty()) stems.push_back(name);
  if (name.starts_with(kFused)) stems.push_back(name = name.substr(kFused.size()));
  for (const std::string_view mark : kMarks) {
    if (const size_t at = name.rfind(mark); at != std::string_view::npos && at > 0) stems.push_back(name.substr(0, at));
  }
  return stems;
}

}  // namespace fractile
