#include "tools/compare/pairs.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace fractile {
namespace {

constexpr int kMostRounds = 6;

class Pairs {
 public:
  Pairs(const WatchedRun& subject, Matches& matches, OpenReference open_reference)
      : run_(subject),
        survey_(*subject.survey),
        tensors_(survey_.tensors),
        partners_(matches.partners),
        is_guessed_(matches.is_guessed),
        open_reference_(open_reference),
        rows_(tensors_.size()) {}

  PairRows measure(bool with_metrics) {
    drop_dequantized_copies();
    for (const TensorRow& row : measure_errors(run_, *open_reference_(), with_metrics).rows)
      rows_[survey_.by_name.at(row.id.name)] = row;
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (!rows_[i]) drop(i);
    }
    drop_early_stages();
    drop_healed();
    isolate();
    for (int round = 0; round < kMostRounds && (drop_harmful() || drop_bad_guesses()); ++round) isolate();
    return std::move(rows_);
  }

 private:
  void drop(size_t index) {
    partners_[index].reset();
    rows_[index].reset();
  }

  // Their rows would only repeat those of their codes.
  void drop_dequantized_copies() {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const Surveyed& tensor = tensors_[i];
      if (tensor.op != "DequantizeLinear" || tensor.is_result || tensor.inputs.size() != 1) continue;
      if (partners_[tensor.inputs[0]] && tensor.sketch.distance_to(tensors_[tensor.inputs[0]].sketch) == 0) drop(i);
    }
  }

  double error_at(size_t index) const {
    const std::optional<TensorRow>& row = rows_[index];
    return row ? row->difference.error : 0;
  }

  double added_at(size_t index) const {
    const std::optional<TensorRow>& row = rows_[index];
    return row ? row->added_error : 0;
  }

  // The nearest pairs that a tensor comes from, without those that must be kept.
  std::vector<size_t> pairs_before(size_t index) const {
    std::vector<size_t> found;
    survey_.walk_back(index, [&](size_t earlier) {
      if (rows_[earlier] && !tensors_[earlier].is_result) found.push_back(earlier);
      return !rows_[earlier];
    });
    return found;
  }

  // The reference does in one node what the subject does in several, such as a product and its Relu.
  void drop_early_stages() {
    for (size_t i = tensors_.size(); i-- > 0;) {
      if (!rows_[i]) continue;
      const double margin = tensors_[i].codes ? 2 : 1.01;  // Rounding may happen to undo a little of the error.
      for (const size_t earlier : pairs_before(i)) {
        if (partners_[earlier] == partners_[i] && error_at(earlier) > margin * error_at(i) + kRoundingError)
          drop(earlier);
      }
    }
  }

  // A difference that leaves no trace in the next pairs is none: the two tensors hold different things, as when a
  // scale has moved to another node.
  void drop_healed() {
    constexpr double kTrace = kRoundingError / 10;
    std::vector<double> seen(tensors_.size());  // The worst error at each tensor, or at the next pairs if it has none.
    for (size_t i = tensors_.size(); i-- > 0;) {
      double after = tensors_[i].is_result ? HUGE_VAL : 0;
      for (const size_t reader : tensors_[i].readers) after = std::max(after, seen[reader]);
      const double high = 5 * after + kRoundingError;
      if (error_at(i) > high) {
        double before = 0;
        survey_.walk_back(i, [&](size_t earlier) {
          if (error_at(earlier) <= high) before = std::max(before, error_at(earlier));
          return !rows_[earlier] || error_at(earlier) > high;
        });
        if (after <= 2 * before + kTrace) drop(i);
      }
      // Equal indices or truth values do not show that the numbers behind them are equal.
      seen[i] = !rows_[i] ? after : tensors_[i].is_real() ? error_at(i) : HUGE_VAL;
    }
  }

  void isolate() {
    std::map<std::string, double> added = measure_added(run_, *open_reference_());
    for (std::optional<TensorRow>& row : rows_) {
      if (row) row->added_error = added[row->id.name];
    }
  }

  // If the reference's tensors make a node worse than the subject's own did, they are not what it reads.
  bool drop_harmful() {
    std::set<size_t> harmful;
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (!tensors_[i].is_real() || added_at(i) <= 2 * error_at(i) + kRoundingError) continue;
      survey_.walk_back(i, [&](size_t earlier) {
        const bool is_false = error_at(earlier) > 1.5 * error_at(i) + kRoundingError && !tensors_[earlier].is_result;
        if (is_false) harmful.insert(earlier);
        return is_false || !rows_[earlier];
      });
    }
    for (const size_t index : harmful) drop(index);
    return !harmful.empty();
  }

  // What most products add, which is their rounding if one of the models is quantised.
  double usual_error() const {
    std::vector<double> errors;
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (rows_[i] && (tensors_[i].work == Work::kProduct || tensors_[i].codes)) errors.push_back(added_at(i));
    }
    std::ranges::sort(errors);
    return errors.empty() ? 0 : errors[(errors.size() - 1) / 2];
  }

  // A false pair seems to add an error, and so does the next, which undoes it. Two such faults in a row are less
  // likely than a bad guess, and dropping a true pair only makes the next row cover more nodes.
  bool drop_bad_guesses() {
    const double unusual = 2.5 * usual_error() + kRoundingError;
    bool has_dropped = false;
    for (size_t i = rows_.size(); i-- > 0;) {
      if (added_at(i) <= unusual) continue;
      for (const size_t earlier : pairs_before(i)) {
        if (!is_guessed_[earlier] || added_at(earlier) <= unusual) continue;
        drop(earlier);
        has_dropped = true;
      }
    }
    return has_dropped;
  }

  const WatchedRun& run_;
  const ModelSurvey& survey_;
  const std::vector<Surveyed>& tensors_;
  Partners& partners_;
  const std::vector<bool>& is_guessed_;
  OpenReference open_reference_;
  PairRows rows_;
};

}  // namespace

PairRows measure_pairs(const WatchedRun& subject, Matches& matches, OpenReference open_reference, bool with_metrics) {
  return Pairs(subject, matches, open_reference).measure(with_metrics);
}

}  // namespace fractile
