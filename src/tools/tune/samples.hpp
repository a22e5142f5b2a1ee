#pragma once

#include <memory>
#include <unordered_map>

#include "base/io/spool.hpp"
#include "fractile/fractile.hpp"

namespace fractile {

using SampleIndices = std::vector<size_t>;

struct Delegate {
  size_t sample;
  double weight;  // The share of the samples that it stands for.
};
using Mix = std::vector<Delegate>;

bool is_label(std::string_view name);
// Gives a sample's right answer, if it has one, and leaves it among the arrays only if it is an input too.
Data take_label(const Session& session, NamedData& arrays);

// The distinct samples. Their arrays lie on the disk, and copies share them.
class Samples {
 public:
  // One whose inputs it has seen only adds to the weight of the first, or it might be both fitted and held out.
  void add(const std::string& name, const NamedData& inputs, const Data& label);

  size_t size() const { return entries_.size(); }
  size_t repeats() const { return repeats_; }
  const std::string& name(size_t index) const { return entries_[index].name; }
  NamedData inputs(size_t index) const { return (*inputs_)[index]; }
  Data label(size_t index) const { return (*labels_)[index].at(""); }
  std::string description() const;
  // Each of them as often as it was given.
  SampleIndices with_repeats(const SampleIndices& distinct) const;

  // In a random order that depends only on their contents.
  SampleIndices shuffled() const;
  // At most `count` of those samples, whose weighted times stand for the mean time of all.
  Mix mix_of_shapes(const SampleIndices& among, size_t count) const;

 private:
  struct Entry {
    std::string name;
    std::uint64_t checksum;
    double elements;
    size_t copies = 1;
  };

  std::shared_ptr<Spool> inputs_ = std::make_shared<Spool>();
  std::shared_ptr<Spool> labels_ = std::make_shared<Spool>();
  std::vector<Entry> entries_;
  std::unordered_map<std::uint64_t, size_t> index_of_checksum_;
  size_t repeats_ = 0;
};

}  // namespace fractile
