#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/strings.hpp"
#include "base/tensor.hpp"

namespace fractile {

// Temporary memory for reference evaluations. It grows to the largest need, and then allocates no more.
class Scratch {
 public:
  void* take(size_t bytes);
  // Ends the life of all that was taken.
  void reset();

  StringPool strings;  // Those that evaluations make. They outlive reset(), since the outputs refer to them.

 private:
  std::shared_ptr<std::byte> block_;
  std::vector<std::shared_ptr<std::byte>> overflow_;
  size_t capacity_bytes_ = 0;
  size_t used_bytes_ = 0;
};

// What the runtime lends to a dynamic operator.
struct DynamicIo {
  std::span<const Data> inputs;
  std::span<Data> outputs;

  virtual ~DynamicIo() = default;
  // Runs one of the node's sub-graphs. Throws if the run has been cancelled.
  virtual std::vector<Data> call(size_t subgraph, std::span<const Data> arguments) = 0;
};

// The dense host tensors of one reference evaluation. Outputs are allocated and uninitialised, and never overlap
// inputs.
class Evaluation {
 public:
  // Of shapes alone, for Op::view() and Op::flops().
  Evaluation(std::span<const TensorView> inputs, std::span<TensorView> outputs) : inputs_(inputs), outputs_(outputs) {}
  Evaluation(std::span<const TensorView> inputs, std::span<TensorView> outputs, Scratch& scratch, std::uint64_t seed,
             DynamicIo* dynamic = nullptr)
      : inputs_(inputs), outputs_(outputs), scratch_(&scratch), seed_(seed), dynamic_(dynamic) {}

  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return outputs_.size(); }
  bool has(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  const TensorView& input(size_t index) const { return inputs_[index]; }
  const TensorView& output(size_t index) const { return outputs_[index]; }

  // The elements as T, whatever their dtype, so that an evaluation is written once: in double, or in int64_t for
  // integers. An absent input or output gives an empty span. What write() gives is converted afterwards.
  template <class T>
  std::span<const T> read(size_t index) {
    if (!has(index)) return {};
    return {static_cast<const T*>(read_as(index, dtype_of<T>())), static_cast<size_t>(input(index).size())};
  }
  template <class T>
  std::span<T> write(size_t index) {
    if (index >= outputs_.size()) return {};
    return {static_cast<T*>(write_as(index, dtype_of<T>())), static_cast<size_t>(output(index).size())};
  }
  // Element `position` of an input, or `absent`. Throws if there is no such element.
  template <class T>
  T scalar(size_t index, T absent = T(), int64_t position = 0) const {
    if (has(index)) read_element(index, position, dtype_of<T>(), &absent);
    return absent;
  }
  // Uninitialised. Use it in place of std::vector: a run at a known shape must not allocate.
  template <class T>
  std::span<T> scratch(int64_t count) {
    return {static_cast<T*>(scratch_->take(checked_bytes({count}, sizeof(T)))), static_cast<size_t>(count)};
  }
  // For an element of an output: `first` and then `second`, in memory that lasts until the run ends.
  StringRef new_string(std::string_view first, std::string_view second = {}) {
    return scratch_->strings.add(first, second);
  }
  // Differs from node to node and from run to run, and follows from the session's seed.
  std::uint64_t seed() const { return seed_; }

  // For dynamic operators: inputs that may be sequences or absent, and outputs whose shapes only they know.
  DynamicIo& dynamic() const { return *dynamic_; }
  const TensorView& allocate(size_t index, DType dtype, const Shape& shape);

  // Converts what write() gave into the outputs, and resets the scratch memory.
  void finish();

 private:
  struct PendingWrite {
    size_t index;
    DType dtype;
    const void* data;
    const PendingWrite* next;
  };

  const void* read_as(size_t index, DType dtype);
  void* write_as(size_t index, DType dtype);
  void read_element(size_t index, int64_t position, DType dtype, void* element) const;

  std::span<const TensorView> inputs_;
  std::span<TensorView> outputs_;
  Scratch* scratch_ = nullptr;
  std::uint64_t seed_ = 0;
  DynamicIo* dynamic_ = nullptr;
  const PendingWrite* pending_ = nullptr;
};

}  // namespace fractile
