#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/layout.hpp"
#include "base/platform/threads.hpp"
#include "fractile/device.hpp"
#include "ir/evaluation.hpp"
#include "ir/graph.hpp"

namespace fractile {

// Where and how a value is held. Its dtype may differ from the one that the model gives it.
struct Storage {
  DType dtype = DType::kUndefined;
  Layout layout;
  Device* device = nullptr;  // Null for the host.
  Encoding encoding;         // If it has one, `dtype` is that of the codes.

  size_t size_bytes(const Shape& logical) const;
  friend bool operator==(const Storage& a, const Storage& b) = default;
};

Storage encoded_storage(const Encoding& encoding, const Layout& layout = {});
std::string to_string(const Storage& storage);  // "f16 NC1HWC0 @" and the device's name

// Whether a kernel can read a plain tensor through these strides (in elements, never negative).
using StrideRule = bool (*)(const Shape& shape, const Shape& strides);
bool any_strides(const Shape& shape, const Shape& strides);
bool contiguous_rows(const Shape& shape, const Shape& strides);

// One input or output of a signature. Outputs are always dense.
struct Port : Storage {
  StrideRule accepts = is_dense;  // A view that it does not accept is copied.
  // For a constant input that Kernel::pack() rearranges. Kernels that pack alike give the same name, and share it.
  std::string packing;
  bool is_read = true;  // False if the kernel needs only its shape, or took its contents when it was offered.
};

// One input or output at concrete shapes. The dtype of an absent input is kUndefined.
struct Operand : Storage {
  Shape shape;    // Logical, whatever the layout.
  Shape strides;  // Of a plain layout, in elements.
  // The plain host contents of a shape input (see Traits), and of some other constants.
  const void* constant = nullptr;
  // For an input in a device's memory: how far past a multiple of kAlignment it starts, as a view may.
  size_t misalignment_bytes = 0;

  explicit operator bool() const { return dtype != DType::kUndefined; }
};

// The shapes of operands, and the contents of those that are known, in the form that an operator takes.
std::vector<TensorView> views_of(std::span<const Operand> operands);

struct BindArguments {
  std::span<const Operand> inputs;
  std::span<const Operand> outputs;
  Threads threads;
  // Empty unless the task is wanted for a range of lengths. The operands above are then the largest, and these are the
  // smallest. One axis of an operand grows at most. A kernel that can serve the range sets Task::run_at.
  std::span<const Operand> least_inputs;

  bool has(size_t input) const { return input < inputs.size() && inputs[input]; }
  bool is_range() const { return !least_inputs.empty(); }
};

// The addresses of one run. They are aligned to their elements only, except the workspace (kAlignment).
struct Launch {
  void* const* inputs;  // Null for an absent input, and one that is not read.
  void* const* outputs;
  void* workspace;
  Scratch* scratch;
  std::uint64_t seed;
  Stream* stream;         // The one that this runs on, or null for the caller's thread.
  int64_t shortfall = 0;  // How far the run's length is below the greatest that its binding serves.

  template <class T>
  const T* input(size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <class T>
  T* output(size_t index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
};

// States that an input may lie inside an output, in the same memory. The planner then saves a buffer where that is
// safe, and a caller may give one tensor as both, so the task must work whether or not they share memory.
struct Overlap {
  size_t input;
  size_t output = 0;
  size_t offset_bytes = 0;
  // False if the output holds the input unchanged, as a concatenation does. Later tasks may then still read the input.
  bool is_overwritten = true;
};

// The overlaps of a task that can write output 0 over any of these inputs that has the output's shape and storage.
std::vector<Overlap> overwriting(const BindArguments& arguments, const std::vector<size_t>& inputs);

// A kernel fixed to concrete shapes. It is immutable: concurrent runs share it. It allocates nothing.
struct Task {
  std::function<void(const Launch&)> run;
  size_t workspace_bytes = 0;
  std::vector<Overlap> overlaps;
  // For a range of lengths, it is called in the place of `run`, with the operands of the launch. Its result must be
  // that of a task bound to those operands, and its workspace must do for all of them.
  std::function<void(const Launch&, const BindArguments&)> run_at;
  // Empty unless a library has refused the work. It then says what runs instead, and the library's reason.
  std::string fallback;
};

// Hands out the parts of a task's workspace.
class Workspace {
 public:
  // Gives the offset of a new part, which is aligned as the workspace is.
  size_t reserve(size_t bytes);
  size_t reserve(DType dtype, const Shape& shape) { return reserve(checked_bytes(shape, size_of(dtype))); }
  size_t bytes() const { return bytes_; }
  static void* at(void* workspace, size_t offset) { return static_cast<std::byte*>(workspace) + offset; }

 private:
  size_t bytes_ = 0;
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  // Picks tiles and threads. Not called if every output is empty.
  virtual Task bind(const BindArguments& arguments) const = 0;

  // For an input whose port names a packing. `weights` is in the port's encoding and may be unaligned; `packed` is
  // aligned and zeroed.
  virtual size_t packed_bytes(size_t input) const = 0;
  virtual void pack(size_t input, const EncodedWeight& weights, void* packed) const = 0;
};

// A kernel that binds with a function. It packs weights as `packer` does, and has none to pack without one.
std::shared_ptr<const Kernel> make_kernel(std::function<Task(const BindArguments&)> bind,
                                          std::shared_ptr<const Kernel> packer = nullptr);

// One way to compute a node.
struct Signature {
  enum class Kind {
    kKernel,
    kView,   // No kernel: Op::view() on plain layouts, and a strided copy where a reader needs one.
    kAlias,  // No kernel: output 0 has the very bytes of input 0, as a Transpose between two layouts may.
  };

  std::string name;          // "conv.winograd"
  std::vector<Port> inputs;  // One for each of the node's, absent ones too.
  std::vector<Port> outputs;
  double cost_ns = 0;  // On one thread, at typical shapes.
  std::shared_ptr<const Kernel> kernel;
  Kind kind = Kind::kKernel;
  std::string note;                           // For `explain`, such as "narrowed to float16".
  Precision precision = Precision::kFloat32;  // What the kernel computes in.
  bool is_reference = false;                  // Its arithmetic is that of Op::reference().
  std::string_view provider = "runtime";      // The name of the provider that offered it, if one did.
};

}  // namespace fractile
