#include "tools/compare/interfaces.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/data.hpp"
#include "base/spelling.hpp"
#include "tools/compare/difference.hpp"

namespace fractile {
namespace {

// Pairs what is still single, the cheapest pair first. Nothing is paired at an infinite cost.
class Pairing {
 public:
  Pairing(const std::vector<ValueInfo>& subject, const std::vector<ValueInfo>& reference) {
    for (const ValueInfo& info : subject) subject_.push_back(&info);
    for (const ValueInfo& info : reference) reference_.push_back(&info);
    add([](const ValueInfo& a, const ValueInfo& b) { return a.name == b.name ? 0 : HUGE_VAL; });
  }

  void add(FunctionRef<double(const ValueInfo&, const ValueInfo&)> cost_of) {
    std::vector<std::tuple<double, size_t, size_t>> costs;
    for (size_t i = 0; i < subject_.size(); ++i) {
      for (size_t j = 0; j < reference_.size(); ++j) {
        if (const double cost = cost_of(*subject_[i], *reference_[j]); cost < HUGE_VAL) costs.emplace_back(cost, i, j);
      }
    }
    std::ranges::sort(costs);
    for (const auto& [cost, i, j] : costs) {
      if (subject_[i] == nullptr || reference_[j] == nullptr) continue;
      pairs.emplace_back(std::exchange(subject_[i], nullptr)->name, std::exchange(reference_[j], nullptr)->name);
    }
    std::erase(subject_, nullptr);
    std::erase(reference_, nullptr);
  }

  NamePairs pairs;

 private:
  std::vector<const ValueInfo*> subject_;
  std::vector<const ValueInfo*> reference_;
};

bool could_be_alike(const ValueInfo& a, const ValueInfo& b) {
  const auto fit = [](const Dimension& x, const Dimension& y) {
    return x.extent < 0 || y.extent < 0 || x.extent == y.extent;
  };
  return is_float(a.dtype) == is_float(b.dtype) && (a.dtype == DType::kString) == (b.dtype == DType::kString) &&
         (!a.shape || !b.shape || std::ranges::equal(*a.shape, *b.shape, fit));
}

std::vector<int64_t> long_axes(const Tensor& tensor) {
  std::vector<int64_t> extents(tensor.shape().begin(), tensor.shape().end());
  std::erase(extents, 1);
  return extents;
}

Tensor meaning_of(const Tensor& tensor, const Outputs& outputs, const std::string& name) {
  const auto found = outputs.survey.by_output.find(name);
  if (found == outputs.survey.by_output.end()) return tensor;
  const std::optional<Codes>& codes = outputs.survey.tensors[found->second].codes;
  return codes ? codes->decode(tensor) : tensor;
}

// Nothing if their forms differ.
std::optional<double> error_of(const Outputs& subject, const std::string& name, const Outputs& reference,
                               const std::string& reference_name) {
  const std::span<const Tensor> got = tensors_in(subject.values.at(name));
  const std::span<const Tensor> expected = tensors_in(reference.values.at(reference_name));
  if (got.size() != expected.size()) return std::nullopt;
  double worst = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (long_axes(got[i]) != long_axes(expected[i])) return std::nullopt;
    const Tensor wanted = meaning_of(expected[i], reference, reference_name);
    const Tensor given = reshaped(meaning_of(got[i], subject, name), wanted.shape());
    const double error = difference_of(view_of(given), view_of(wanted)).error;
    worst = std::max(worst, error > 0 && !is_float(wanted.dtype()) ? HUGE_VAL : error);
  }
  return worst;
}

}  // namespace

NamePairs pair_inputs(const std::vector<ValueInfo>& subject, const std::vector<ValueInfo>& reference) {
  Pairing pairing(subject, reference);
  pairing.add([](const ValueInfo& a, const ValueInfo& b) {
    if (!could_be_alike(a, b)) return HUGE_VAL;
    const std::string x = plain_word(a.name);
    const std::string y = plain_word(b.name);
    const auto [shorter, longer] = std::minmax({x.size(), y.size()});
    const bool holds = shorter > 2 && (x.find(y) != std::string::npos || y.find(x) != std::string::npos);
    return holds ? 1 - static_cast<double>(shorter) / static_cast<double>(longer) : 1;
  });
  return pairing.pairs;
}

NamePairs pair_outputs(const Outputs& subject, const Outputs& reference) {
  Pairing pairing(subject.order, reference.order);
  pairing.add([&](const ValueInfo& a, const ValueInfo& b) {
    const std::optional<double> error = error_of(subject, a.name, reference, b.name);
    return error ? std::min(*error, 1.0) : HUGE_VAL;
  });
  // An output of the wrong shape is a difference, unless one model simply gives more than the other.
  if (pairing.pairs.empty() || subject.order.size() == reference.order.size())
    pairing.add([](const ValueInfo&, const ValueInfo&) { return 0.0; });
  return pairing.pairs;
}

double output_error(const Outputs& subject, const Outputs& reference, const NamePairs& pairs) {
  double worst = 0;
  for (const auto& [name, other] : pairs)
    worst = std::max(worst, error_of(subject, name, reference, other).value_or(HUGE_VAL));
  return worst;
}

std::vector<std::string> pairing_notes(std::string_view kind, const std::vector<ValueInfo>& subject,
                                       const std::vector<ValueInfo>& reference, const NamePairs& pairs) {
  std::vector<std::string> notes;
  for (const auto& [name, other] : pairs) {
    if (name != other) notes.push_back(text("{} \"{}\" is taken for the reference's \"{}\"", kind, name, other));
  }
  for (const ValueInfo& info : subject) {
    if (std::ranges::count(pairs, info.name, &NamePairs::value_type::first) == 0)
      notes.push_back(text("the reference has no {} like \"{}\"", kind, info.name));
  }
  for (const ValueInfo& info : reference) {
    if (std::ranges::count(pairs, info.name, &NamePairs::value_type::second) == 0)
      notes.push_back(text("only the reference has the {} \"{}\"", kind, info.name));
  }
  return notes;
}

}  // namespace fractile
