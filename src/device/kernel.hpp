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

  explicit operator bool() const { return dtype != DType::kUndefined; }
};

struct BindArguments {
  std::span<const Operand> inputs;
  std::span<const Operand> outputs;
  Threads threads;

  bool has(size_t input) const { return input < inputs.size() && inputs[input]; }
};

// The addresses of one run. They are aligned to their elements only, except the workspace (kAlignment).
struct Launch {
  void* const* inputs;  // Null for an absent input, and one that is not read.
  void* const* outputs;
  void* workspace;
  Scratch* scratch;
  std::uint64_t seed;
  Stream* stream;  // The one that this runs on, or null for the caller's thread.

  template <class T>
  const T* input(size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <class T>
  T* output(size_t index = 0) const {
    return static_cast<T*>(outputs[index]);
  }
};

// A kernel fixed to concrete shapes. It is immutable: concurrent runs share it. It allocates nothing.
struct Task {
  std::function<void(const Launch&)> run;
  size_t workspace_bytes = 0;
  // For a concatenation: the byte offset in output 0 at which each input lies whole. The planner may have the input
  // produced right there, and `run` must then skip it.
  std::vector<size_t> input_offsets;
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
  virtual size_t packed_bytes(size_t input) const;
  virtual void pack(size_t input, const EncodedWeight& weights, void* packed) const;
};

// A kernel that has no weights to pack.
std::shared_ptr<const Kernel> make_kernel(std::function<Task(const BindArguments&)> bind);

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
  // Bit i is set if output 0 may overwrite input i when both have the same shape and storage.
  unsigned in_place = 0;
  Kind kind = Kind::kKernel;
  std::string note;                           // For `explain`, such as "narrowed to float16".
  Precision precision = Precision::kFloat32;  // What the kernel computes in.
  bool is_reference = false;                  // Its arithmetic is that of Op::reference().
  std::string_view provider = "runtime";      // The name of the provider that offered it, if one did.
};

}  // namespace fractile
