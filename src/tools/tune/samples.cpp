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
  if (const auto [known, is_new] = index_of_checksum_.try_emplace(checksum, size()); !is_new) {
    ++entries_[known->second].copies;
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

SampleIndices Samples::with_repeats(const SampleIndices& distinct) const {
  SampleIndices all;
  for (const size_t index : distinct) all.insert(all.end(), entries_[index].copies, index);
  return all;
}

SampleIndices Samples::shuffled() const {
  SampleIndices order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return entries_[index].checksum; });
  return order;
}

// The range of their sizes is cut into equal ratios, so that a few large ones are not lost among many small ones. Each
// part sends the sample that is nearest to its mean.
Mix Samples::mix_of_shapes(const SampleIndices& among, size_t count) const {
  const auto size_of = [&](size_t index) { return entries_[index].elements + 1; };
  const double least = size_of(std::ranges::min(among, {}, size_of));
  const double range = std::log(size_of(std::ranges::max(among, {}, size_of)) / least) + 1e-9;
  std::map<int, SampleIndices> parts;
  for (const size_t index : among)
    parts[static_cast<int>(static_cast<double>(count) * std::log(size_of(index) / least) / range)].push_back(index);
  Mix mix;
  for (const auto& [number, part] : parts) {
    double mean = 0;
    for (const size_t index : part) mean += size_of(index) / static_cast<double>(part.size());
    mix.push_back({std::ranges::min(part, {}, [&](size_t index) { return std::abs(size_of(index) - mean); }),
                   static_cast<double>(part.size()) / static_cast<double>(among.size())});
  }
  return mix;
}

}  // namespace fractile
