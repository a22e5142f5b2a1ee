#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "ir/attributes.hpp"
#include "ir/evaluation.hpp"
#include "ir/inference.hpp"

namespace fractile {

class Builder;
class Value;
using Values = std::vector<Value*>;

// What passes, targets and tools ask of an operator, so that none of them keeps a list of operators.
struct Traits {
  static constexpr size_t kAny = ~size_t{0};
  enum class Kind {
    kPlain,      // infer() and reference(). At concrete input shapes, infer() gives concrete output shapes.
    kView,       // infer() and view(): the outputs are elements of input 0. See ViewOp.
    kShapeOnly,  // Plain, but it reads only its inputs' shapes, and infer() gives its contents with set_values().
    kDynamic,    // Runs between segments and allocates its outputs: data-dependent shapes, sequences, control flow.
    kComposite,  // decompose() alone. It is replaced as it is added to a graph.
    kFused,      // infer() and decompose(). It is taken apart if no provider has a kernel for it.
  };
  // Which elements of the inputs an element of the result comes from.
  enum class Form {
    kOther,
    kElementwise,  // Those at the same place, with NumPy's broadcasting.
    kAlongAxes,    // Those on a line along some axes, as in a reduction or a softmax.
    kPerChannel,   // Those of the same channel of an image, as in a pool.
    kProduct,      // A sum of products of floats, as in a matrix product or a convolution.
    kRecurrence,   // Those of all earlier steps of a sequence.
    kMovement,     // It is one of them, unchanged: the operator selects or joins whole slices.
  };

  // The first `min_inputs` inputs are required. Later ones may be absent.
  size_t min_inputs = 1;
  size_t max_inputs = 1;
  size_t max_outputs = 1;
  // Bit i is set if the contents of input i decide an output's shape. When a run is bound, infer() can read them.
  unsigned shape_inputs = 0;
  Kind kind = Kind::kPlain;
  bool is_random = false;  // Never folded or merged.

  Form form = Form::kOther;
  bool has_wide_range = false;     // Its results or its sums easily leave the range of float16.
  bool keeps_masks = false;        // A hugely negative element, which masks a score, stays so. All movement does this.
  unsigned score_inputs = 0;       // Bit i is set if a hugely negative element of input i is such a mask.
  bool ignores_zero_sign = false;  // Nothing that follows it can tell whether an input held 0 or -0.
  unsigned zero_sign_inputs = 0;   // Bit i is set if -0 in input i can give another number than 0 does.
  // Whether an input or output may hold strings. All movement may, and all operators that are not plain or fused.
  bool takes_strings = false;
  bool takes_maps = false;

  static bool has_bit(unsigned inputs, size_t index) { return index < 32 && ((inputs >> index) & 1U) != 0; }
  bool is_shape_input(size_t index) const { return has_bit(shape_inputs, index); }
};

// Where a view's elements lie relative to its source, in elements.
struct Strided {
  Shape strides;
  int64_t offset = 0;
};

// An operator says what a node computes; a kernel says how. It is immutable once it is in a graph.
class Op {
 public:
  virtual ~Op() = default;

  // ONNX's name, led by its domain unless that is ai.onnx. Fractile's own operators are in the domain "fractile".
  virtual std::string_view name() const = 0;
  virtual Traits traits() const { return {}; }
  virtual void attributes(AttributeVisitor& /*visit*/) {}

  // The shape and type rule, and the one place that checks attributes, dtypes and shapes. It runs on symbolic
  // shapes at compile time and again on concrete ones when a run is bound, so reference() may trust its inputs' types.
  virtual void infer(Inference& facts) const;
  // Plain loops: the fallback, the oracle for kernels, and the constant folder.
  virtual void reference(Evaluation& tensors) const;
  // Output `slot` as a view of input 0, which has the given strides; nothing if only a dense input allows one.
  // Of the tensors, only shapes and the contents of shape inputs may be read.
  virtual std::optional<Strided> view(const Shape& input_strides, const Evaluation& tensors, size_t slot) const;
  // The same computation from simpler operators. `inputs` may hold nulls for absent ones.
  virtual Values decompose(Builder& builder, const Values& inputs, size_t output_count) const;
  // Floating-point operations at the given shapes, for operators that do far more than one per element.
  virtual double flops(const Evaluation& /*shapes*/) const { return 0; }
};

using OpPtr = std::shared_ptr<const Op>;

// A string literal as the argument of a template.
template <size_t kSize>
struct OpName {
  constexpr OpName(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text); }
  char text[kSize];
};

// A base that names an operator: struct TopK : Named<"TopK">.
template <OpName kText, class Base = Op>
struct Named : Base {
  static constexpr std::string_view kName = kText.text;
  std::string_view name() const override { return kName; }
};

// All of an operator's attributes, defaults included.
Attributes attributes_of(const Op& op);
// Throws for an attribute that the operator does not know.
void set_attributes(Op& op, Attributes attributes);

}  // namespace fractile
