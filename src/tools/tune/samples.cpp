#include "tools/tune/samples.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/data.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"

namespace fractile {

bool is_label(std::string_view name) { return same_word(name, "label") || same_word(name, "labels"); }

Data take_label(const Session& session, NamedData& arrays) {
  const auto found = std::ranges::find_if(arrays, [](const auto& array) { return is_label(array.first); });
  if (found == arrays.end()) return {};
  Data label = found->second;
  if (std::ranges::count(session.inputs(), found->first, &ValueInfo::name) == 0 &&
      std::ranges::count(session.overridable_inputs(), found->first, &ValueInfo::name) == 0)
    arrays.erase(found);
  return label;
}

void Samples::add(const std::string& name, const NamedData& inputs, const Data& label) {
  const std::uint64_t checksum = checksum_of(inputs);
  if (!checksums_.insert(checksum).second) {
    ++repeats_;
    return;
  }
  Entry& entry = entries_.emplace_back(Entry{name, checksum, 0});
  for (const auto& [input, data] : inputs) {
    for (const Tensor& tensor : tensors_in(data)) entry.elements += static_cast<double>(tensor.size());
  }
  inputs_->push_back(inputs);
  labels_->push_back({{"", label}});
}

std::string Samples::description() const {
  return size() == 1 ? name(0) : text("{} samples, from {} to {}", size(), name(0), name(size() - 1));
}

SampleIndices Samples::shuffled() const {
  SampleIndices order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return entries_[index].checksum; });
  return order;
}

// They are sorted by size and cut into equal groups. Each group sends the sample that is nearest to its mean.
SampleIndices Samples::mix_of_shapes(SampleIndices among, size_t count) const {
  const auto elements = [&](size_t index) { return entries_[index].elements; };
  std::ranges::stable_sort(among, {}, elements);
  if (elements(among.front()) == elements(among.back())) return {among.front()};
  // Groups of unequal sizes would weigh some samples more than others, which matters when the groups are small.
  if (among.size() <= 2 * count) return among;
  SampleIndices mix;
  for (size_t i = 0; i < count; ++i) {
    const size_t first = i * among.size() / count;
    const auto group = std::span(among).subspan(first, (i + 1) * among.size() / count - first);
    double mean = 0;
    for (const size_t index : group) mean += elements(index) / static_cast<double>(group.size());
    mix.push_back(std::ranges::min(group, {}, [&](size_t index) { return std::abs(elements(index) - mean); }));
  }
  return mix;
}

}  // namespace fractile
