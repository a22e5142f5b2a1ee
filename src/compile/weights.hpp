#pragma once

#include <map>

#include "compile/constant_ids.hpp"
#include "compile/plan.hpp"

namespace fractile {

// A plain host constant below this size stays a tensor of its own.
inline constexpr size_t kLeastStoredBytes = 1024;

namespace kernels {
class SecondMoments;
}

// A constant as a kernel packs it: as the model or its plan has it, or else rounded to the encoding. The moments of a
// matrix's inputs let int4 round with error feedback.
EncodedWeight encoded_weight(const Value& value, const Encoding& encoding,
                             const kernels::SecondMoments* inputs = nullptr);

// Runs jobs on weights, the largest first: their temporaries then come while little else is resident, and the threads
// finish together. If one throws, it starts no more, and passes that on.
void run_largest_first(Threads threads, size_t count, FunctionRef<size_t(size_t job)> size_of,
                       FunctionRef<void(size_t job)> run);

// Collects the constants that plans need, each in each storage once, and then makes them all.
class WeightStore {
 public:
  explicit WeightStore(ConstantIds ids = ConstantIds()) : ids_(std::move(ids)) {}

  // Has `slot`, which must not move afterwards, point at `value` in its storage or packing. A packing is that of
  // `kernel` for its input `input`.
  void request(const Value& value, Slot& slot, std::shared_ptr<const Kernel> kernel, size_t input);
  // Whether a constant has been requested in the form that `port` wants.
  bool holds(const Value& value, const Port& port);
  void for_each(FunctionRef<void(const Value&, const Encoding&, std::span<Slot* const>)> visit) const;

  // Evaluates, converts and packs the weights in parallel, uploads the accelerator's, and points the slots at them. If
  // it may borrow, a large weight that needs none of that stays where it is.
  Weights make(Threads threads, Device* device, bool may_borrow = false) const;

 private:
  struct Entry {
    const Value* value;
    Storage storage;
    std::shared_ptr<const Kernel> packer;
    size_t input;
    size_t offset_bytes;
    size_t bytes;
    std::vector<Slot*> slots;
  };

  using Key = std::pair<size_t, std::string>;

  Key key_of(const Value& value, const Storage& storage, const std::string& packing);
  Weights install(Weights made, Device* device) const;
  static bool can_borrow(const Entry& entry);
  static void fill(const Entry& entry, std::byte* destination);

  ConstantIds ids_;
  std::vector<Entry> entries_;
  std::map<Key, size_t> entry_of_;
  Weights sizes_;
};

}  // namespace fractile
