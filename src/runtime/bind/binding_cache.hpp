#pragma once

#include "runtime/bind/binding.hpp"
#include "runtime/shared_arguments.hpp"

namespace fractile {

// What selects a binding.
struct BindingKey {
  std::vector<int64_t> numbers;  // The inputs' extents, and then the short lists of integers that decide shapes.
  std::string rest;              // Their ranks, and any other contents that decide shapes.
};

// A binding, and how far a run's length is below the greatest that it serves.
struct BindingAt {
  std::shared_ptr<const Binding> binding;
  int64_t shortfall = 0;
};

// The bindings that each of a program's segments used last. Any thread may call it.
class BindingCache {
 public:
  static constexpr size_t kBindingsPerSegment = 64;

  BindingCache(size_t segment_count, Threads threads) : segments_(segment_count), threads_(threads) {}

  // If `may_serve_range`, inputs that differ from earlier ones by one increment get a binding for a range of lengths.
  // No input that is `shared` with an output grows in that range, since then it could not be updated in place.
  // Allocates nothing if it has a binding and `key`, which is scratch memory, has been used for it before.
  BindingAt get(const Plan& plan, const Segment& segment, std::span<const Data> values, bool may_serve_range,
                BindingKey& key, std::span<const SharedArguments::Candidate> shared = {});
  void clear();

 private:
  using Direction = std::vector<int64_t>;  // For each number of a key, 1 if it follows the length and otherwise 0.

  struct Entry {
    BindingKey key;       // At the least length.
    Direction direction;  // Empty for an exact binding.
    int64_t span = 0;
    std::shared_ptr<const Binding> binding;

    std::optional<int64_t> shortfall_of(const BindingKey& wanted) const;
  };
  // A direction for which no range was found. Other extents may allow one, so it is tried again, ever more rarely.
  struct Refusal {
    Direction direction;
    size_t wait = 0;  // In new shapes.
    size_t waited = 0;
  };
  struct Known {
    std::vector<Entry> entries;  // The latest first.
    std::vector<Refusal> refusals;

    Direction direction_to_try(const BindingKey& key);
    void note_attempt(const Direction& direction, bool has_succeeded);
  };

  std::vector<Known> segments_;
  Threads threads_;
};

}  // namespace fractile
